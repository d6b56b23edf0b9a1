"""Lowers onnxruntime's rotary position embedding (RoPE). ONNX's own operator of that name runs as its definition."""

import numpy as np

from compiler.dtypes import INT64
from compiler.graph.graph import Value
from compiler.importer.builder import Builder, iota, require
from compiler.importer.operators.gathers import check_bounds
from compiler.importer.registry import MICROSOFT, operator


def rotate(b: Builder, x: Value, positions: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Rotate pairs of each head's first values by the angles of its token's position, and keep the rest.

    `x` is [batch, tokens, heads, depth], `positions` is [batch or 1, tokens], and the tables are [positions, pairs]. A
    pair is two neighbours if `interleaved`, and otherwise one value from each half. A position outside the tables is an
    error.
    """
    batch, tokens, heads, depth = x.shape
    fits = cos.rank == 2 and cos.shape == sin.shape and 0 < 2 * cos.shape[1] <= depth
    require(fits, f"its tables {cos.shape} and {sin.shape} do not fit heads of {depth} values")
    require(positions.shape in ((batch, tokens), (1, tokens)), f"its positions {positions.shape} do not fit its input")
    count, pairs = cos.shape
    check_bounds(b, positions, 0, count - 1)
    axis, split, spread = (4, (pairs, 2), (pairs, 1)) if interleaved else (3, (2, pairs), (1, pairs))
    paired = b.reshape(b.slice(x, {3: range(2 * pairs)}), (batch, tokens, heads, *split))
    partners = b.slice(paired, {axis: range(1, -1, -1)})  # a view, so the whole rotation is one kernel
    signs = b.along(Value.of(np.array([-1, 1], x.dtype)), axis, paired)
    angles = (b.reshape(b.gather(table, positions, 0), (*positions.shape, 1, *spread)) for table in (cos, sin))
    turned = b.map(lambda x, partner, sign, cos, sin: x * cos + partner * sign * sin, paired, partners, signs, *angles)
    rest = b.slice(x, {3: range(2 * pairs, depth)})
    return b.concat([b.reshape(turned, (batch, tokens, heads, 2 * pairs)), rest], 3)


@operator("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    b: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    /,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
) -> Value:
    """Rotate [batch, tokens, hidden] or [batch, heads, tokens, depth]. A single position is the first token's."""
    if is_packed_batching or scale != 1:
        raise NotImplementedError("packed batches" if is_packed_batching else "a scale other than 1")
    require(x.rank in (3, 4) and cos.rank == 2 and cos.size, f"its input {x.shape} or table {cos.shape} is misshapen")
    require(num_heads > 0 or not rotary_embedding_dim, "it has rotary_embedding_dim without num_heads")
    width = 2 * cos.shape[1]
    if x.rank == 4:
        heads = b.move(x, 1, 2)
    else:
        count = num_heads or max(x.shape[2] // width, 1)
        heads = b.reshape(x, (*x.shape[:2], count, x.shape[2] // count))
    fits = width == (rotary_embedding_dim or heads.shape[3]) and num_heads in (0, heads.shape[2])
    require(fits, f"its table {cos.shape} does not fit its input {x.shape} and its attributes")
    if positions.shape in ((), (1,)):
        positions = b.map(lambda first, step: first.cast(INT64) + step, positions, iota(heads.shape[:2], 1))
        positions = b.reshape(positions, (1, heads.shape[1]))
    turned = rotate(b, heads, positions, cos, sin, interleaved == 1)
    return b.move(turned, 2, 1) if x.rank == 4 else b.reshape(turned, x.shape)
