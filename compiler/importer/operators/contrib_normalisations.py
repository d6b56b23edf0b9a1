"""Lowers onnxruntime's normalisations, which take in the residual or the embeddings before them.

The means and deviations that they can return for training are refused.
"""

import math
from collections.abc import Sequence

import numpy as np

from compiler.dtypes import INT32
from compiler.graph.formula import Term
from compiler.graph.graph import Value
from compiler.importer.builder import Builder, iota, require, require_choice
from compiler.importer.operators.activations import sigmoid
from compiler.importer.operators.gathers import check_bounds
from compiler.importer.operators.normalisations import Moments, layer_normalization, rms_normalization
from compiler.importer.operators.quantised import dequantised
from compiler.importer.registry import MICROSOFT, operator


def _sum(b: Builder, x: Value, *others: Value | None) -> Value:
    total = b.map(lambda first, *rest: sum(rest, first), x, *(other for other in others if other))
    require(total.shape == x.shape, f"what it adds does not fit the shape {x.shape}")
    return total


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    b: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    /,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    total = _sum(b, x, skip, bias)
    return [layer_normalization(b, total, gamma, beta, epsilon=epsilon)[0], None, None, total]


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_normalization(
    b: Builder, x: Value, skip: Value, gamma: Value, bias: Value | None = None, /, *, epsilon: float = 1e-12
) -> list[Value | None]:
    total = _sum(b, x, skip, bias)
    return [rms_normalization(b, total, gamma, epsilon=epsilon), None, None, total]


def _look_up(b: Builder, tables: Sequence[Value | None], indices: Sequence[Value | None]) -> list[Value]:
    """Return the embeddings of the words, the positions and, if there are any, the segments."""
    words, positions, segments = indices
    assert words
    require(words.rank == 2, f"its ids {words.shape} are not a matrix")
    require(bool(segments) == bool(tables[2]), "it needs both segment ids and their embeddings, or neither")
    found = []
    for table, ids in zip(tables, (words, positions or iota(words.shape, 1), segments), strict=True):
        if table and ids:
            require(table.rank == 2, f"its embeddings {table.shape} are not a matrix")
            check_bounds(b, ids, 0, table.shape[0] - 1)
            found.append(b.gather(table, ids, 0))
    return found


def _lengths(b: Builder, mask: Value | None, ids: Value) -> Value:
    """Count the ones in each row of a mask. Without a mask, onnxruntime gives zeros."""
    if not mask:
        return Value.of(np.zeros(ids.shape[0], INT32))
    require(mask.shape == ids.shape, f"its mask {mask.shape} does not fit its ids {ids.shape}")
    return b.reduce(lambda flag: flag.apply("eq", 1).cast(INT32).reduce("add"), mask, axes=[1], dtype=INT32)


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    b: Builder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    /,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # concerns shape inference alone
) -> list[Value]:
    total = _sum(b, *_look_up(b, (words, positions, segments), (ids, position_ids, segment_ids)))
    return [layer_normalization(b, total, gamma, beta, epsilon=epsilon)[0], _lengths(b, mask, ids), total]


@operator("QEmbedLayerNormalization", domain=MICROSOFT)
def quantised_embed_layer_normalization(
    b: Builder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    /,
    *parameters: Value | None,
    epsilon: float = 1e-12,
) -> list[Value]:
    """The `parameters` are the scales of the three tables, gamma and beta, and then their zero points."""
    require(len(parameters) == 10, "it needs five scales and five zero points")

    def restored(x: Value, position: int) -> Value:
        scale, zero = parameters[position::5]
        if not (scale and zero and scale.size == zero.size == 1):
            raise ValueError("it needs one scale and one zero point for each tensor")
        return dequantised(b, x, scale, zero)

    rows = _look_up(b, (words, positions, segments), (ids, None, segment_ids))
    total = _sum(b, *(restored(x, position) for position, x in enumerate(rows)))
    return [
        layer_normalization(b, total, restored(gamma, 3), restored(beta, 4), epsilon=epsilon)[0],
        _lengths(b, mask, ids),
    ]


@operator("GroupNorm", domain=MICROSOFT)
def group_norm(
    b: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    /,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    """Normalise groups of channels. With `activation`, SiLU follows."""
    require_choice("activation", activation, (0, 1))
    require(x.rank == 4 and groups > 0, f"it cannot normalise the shape {x.shape} in {groups} groups")
    image = b.move(x, 3, 1) if channels_last else x
    batch, channels, *space = image.shape
    grouped = b.reshape(image, (batch, groups, channels // groups, math.prod(space)))
    normalise = Moments(grouped.shape, (2, 3), epsilon).normalise

    def function(x: Term, gamma: Term, beta: Term) -> Term:
        y = normalise(x, gamma.cast(x.dtype), beta.cast(x.dtype))
        return y * sigmoid(y) if activation else y

    parameters = (b.reshape(each, (*grouped.shape[1:3], 1)) for each in (gamma, beta))
    result = b.reshape(b.map(function, grouped, *parameters, axes=(2, 3)), image.shape)
    return b.move(result, 1, 3) if channels_last else result


@operator("SkipGroupNorm", domain=MICROSOFT)
def skip_group_norm(
    b: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    skip: Value,
    bias: Value | None = None,
    /,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Value]:
    if not channels_last:
        raise NotImplementedError("channels_last=0")
    total = _sum(b, x, b.reshape(skip, (skip.shape[0], 1, 1, skip.shape[1])) if skip.rank == 2 else skip, bias)
    return [group_norm(b, total, gamma, beta, activation=activation, groups=groups, epsilon=epsilon), total]
