"""Lowers ONNX's operators for a KV cache of fixed capacity: TensorScatter, and Attention with `nonpad_kv_seqlen`.

Any other Attention, and one that `CachedAttention` cannot express, runs as ONNX's function.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir

from compiler.dtypes import FLOAT32, INT32, INT64, compute_dtype
from compiler.graph.graph import Value
from compiler.graph.primitives import CachedAttention
from compiler.importer.builder import Builder, normalise_axis, require, require_choice
from compiler.importer.kv_cache import attend_to_cache, join_heads, overflow_problem, write_cache, zero_past_lengths
from compiler.importer.operators.gathers import check_bounds
from compiler.importer.registry import Lowered, operator

LENGTHS = 6  # the position of `nonpad_kv_seqlen` among Attention's inputs


@operator("TensorScatter")
def tensor_scatter(
    b: Builder, cache: Value, update: Value, starts: Value | None = None, /, *, axis: int = -2, mode: str = "linear"
) -> Value:
    require_choice("mode", mode, ("linear", "circular"))
    axis = normalise_axis(axis, cache.rank)
    require(axis > 0, "it cannot write along the batch")
    before, capacity, after = cache.shape[:axis], cache.shape[axis], cache.shape[axis + 1 :]
    fits = update.rank == cache.rank and (update.shape[:axis], update.shape[axis + 1 :]) == (before, after)
    require(fits and update.shape[axis] <= capacity, f"its update {update.shape} does not fit its cache {cache.shape}")
    if not update.size:
        return cache
    starts, count = starts or Value.of(np.zeros(before[:1], INT64)), update.shape[axis]
    if mode == "linear":
        check_bounds(b, starts, 0, capacity - count, overflow_problem(capacity))
        writes = [starts]
    else:  # the first write drops what runs past the end, and the second puts just that at the start
        check_bounds(b, starts, 0, 2**63 - 1)
        writes = [b.map(lambda start: start - start / capacity * capacity, starts)]
        writes += [b.map(lambda start: start - capacity, writes[0])] if count > 1 else []
    result, rows = (
        b.reshape(x, (before[0], math.prod(before[1:]), x.shape[axis], math.prod(after))) for x in (cache, update)
    )
    for each in writes:
        result = write_cache(b, result, rows, each)
    if (whole := b.reshape(result, cache.shape)) is not result:
        result.parts = [whole]
    return whole


def attention_over_cache(
    b: Builder, node: onnx_ir.Node, inputs: Sequence[Lowered | None], attributes: Mapping[str, onnx_ir.Attr]
) -> Value | None:
    """Return the node's output, if it is an Attention with lengths that needs nothing beyond `CachedAttention`."""
    lengths, tensors = _checked_lengths(b, node, inputs), [x for x in inputs[:LENGTHS] if isinstance(x, Value)]
    if not lengths or len(tensors) != 3 or _has_other_outputs(node):
        return None
    given = {name: attribute.value for name, attribute in attributes.items()}
    rank, ahead = tensors[0].rank, 0 if given.get("is_causal") else given.get("right_window_size", -1)
    are_plain = all(x.size and x.rank == rank and compute_dtype(x.dtype) == FLOAT32 for x in tensors)
    if not are_plain or rank not in (3, 4) or tensors[1].shape != tensors[2].shape or ahead not in (-1, 0):
        return None
    if given.get("softmax_precision", onnx_ir.DataType.FLOAT) != onnx_ir.DataType.FLOAT or given.get("softcap", 0) < 0:
        return None
    if rank == 3:
        counts = (given.get(name, 0) for name in ("q_num_heads", "kv_num_heads", "kv_num_heads"))
        tensors = [_heads_first(b, x, count) for x, count in zip(tensors, counts, strict=True)]
    queries, keys, values = tensors
    tokens, depth = queries.shape[2:]
    window = max(given.get("left_window_size", -1) + 1, 0)
    op = CachedAttention(given.get("scale", 1 / math.sqrt(depth)), ahead == 0, window, given.get("softcap", 0.0))
    starts = b.map(lambda length: length.cast(INT32) - tokens, lengths)
    mix = attend_to_cache(b, op, queries, keys, values, starts, lengths)
    return mix if rank == 4 else join_heads(b, mix)


def without_padding(b: Builder, node: onnx_ir.Node, inputs: list[Lowered | None]) -> list[Lowered | None]:
    """Zero an Attention's keys and values past its lengths, since ONNX's function would let a NaN there through.

    They stay as they are if the node has more outputs, which would show them.
    """
    if not (lengths := _checked_lengths(b, node, inputs)) or _has_other_outputs(node):
        return inputs
    cleared = (zero_past_lengths(b, x, lengths) if isinstance(x, Value) else x for x in inputs[1:3])
    return [inputs[0], *cleared, *inputs[3:]]


def _checked_lengths(b: Builder, node: onnx_ir.Node, inputs: Sequence[Lowered | None]) -> Value | None:
    if node.domain or node.op_type != "Attention" or len(inputs) <= LENGTHS:
        return None
    keys, lengths = inputs[1], inputs[LENGTHS]
    if not (isinstance(keys, Value) and isinstance(lengths, Value)):
        return None
    fits = keys.rank in (3, 4) and lengths.shape == keys.shape[:1]
    require(fits, f"its nonpad_kv_seqlen {lengths.shape} does not fit its keys {keys.shape}")
    require(not any(inputs[4:LENGTHS]), "it has both a past and nonpad_kv_seqlen")
    check_bounds(b, lengths, 0, keys.shape[-2], overflow_problem(keys.shape[-2]))
    return lengths


def _has_other_outputs(node: onnx_ir.Node) -> bool:
    return any(output.uses() or output.is_graph_output() for output in node.outputs[1:])


def _heads_first(b: Builder, x: Value, count: int) -> Value:
    require(count > 0 and x.shape[2] % count == 0, f"its input {x.shape} cannot have {count} heads")
    return b.move(b.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), 2, 1)
