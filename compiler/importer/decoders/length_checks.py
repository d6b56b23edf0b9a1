"""Refuses a decoder that takes the number of tokens from a shape, since on a fixed cache no shape follows them."""

import numpy as np
import onnx_ir

from compiler.graph.graph import Graph, Node, Value
from compiler.graph.primitives import CachedAttention, Gather
from compiler.importer.decoders.signature import IN_PLACE_OPERATOR, Signature
from compiler.runtime.decoder import MASK

LENGTH_INPUTS = (3, 4, 6)  # GroupQueryAttention's past_key, past_value and total_sequence_length
PROBLEM = (
    "The model's node {!r} depends on the length of the mask or of the past, so it cannot run on a cache of fixed "
    "capacity. Such a model needs its positions as the input 'position_ids', and one rotary table for all lengths"
)


def check_lengths_come_from_mask(graph: onnx_ir.Graph, signature: Signature, capacity: int) -> None:
    """Check that only the mask's sum tells a file that writes in place how many tokens there are."""
    sized = {signature.inputs[name]: "" for name in (MASK, *signature.presents) if name in signature.inputs}
    masks = {signature.inputs.get(MASK)}
    for node in graph.all_nodes():
        is_attention = node.op_type == IN_PLACE_OPERATOR
        read = [x for i, x in enumerate(node.inputs) if x in sized and not (is_attention and i in LENGTH_INPUTS)]
        if not read or (node.op_type == "ReduceSum" and read[0] in masks) or _is_never_exceeded(node, masks, capacity):
            continue
        if node.op_type == "Cast" and read[0] in masks:
            masks.update(node.outputs)
        if is_attention or node.graph is not graph or any(value.is_graph_output() for value in node.outputs):
            raise NotImplementedError(PROBLEM.format(sized[read[0]] or node.name))
        sized |= dict.fromkeys(node.outputs, sized[read[0]] or node.name or node.op_type)
    if MASK not in signature.inputs:
        raise NotImplementedError(f"The model has no input {MASK!r}, to tell how much of its cache is filled")


def _is_never_exceeded(node: onnx_ir.Node, masks: set[onnx_ir.Value | None], capacity: int) -> bool:
    """Whether the node asks if the mask is longer than any sequence here, as LongRoPE does to choose its tables."""
    if node.op_type != "Greater" or len(node.inputs) != 2:
        return False
    size, limit = node.inputs
    for operator in ("Gather", "Shape"):
        size = source.inputs[0] if size and (source := size.producer()) and source.op_type == operator else None
    if not (size and size in masks and limit and (known := onnx_ir.convenience.get_const_tensor(limit)) is not None):
        return False
    if (longest := int(known.numpy().min(initial=capacity))) < capacity:
        raise ValueError(f"the model's node {node.name!r} changes course past {longest:,} tokens. Lower the capacity")
    return True


def check_same_at_any_length(longest: Graph, shortest: Graph) -> None:
    """Check that a growing cache's length left no trace in the graph, by comparing the graphs for two lengths."""
    ours, theirs = ([node for node in each.nodes if not node.output.bounds_check] for each in (longest, shortest))
    for position, node in enumerate(ours):
        if position >= len(theirs) or not _is_same(node, theirs[position]):
            raise NotImplementedError(PROBLEM.format(min(node.origins).name))


def _is_same(long: Node, short: Node) -> bool:
    if isinstance(long.op, CachedAttention) and isinstance(short.op, CachedAttention):  # a window shows only in `long`
        return (long.op.scale, long.op.softcap) == (short.op.scale, short.op.softcap)
    if long.op != short.op or len(long.inputs) != len(short.inputs):
        return False
    first = long.inputs[0]
    if long.op == Gather(0) and first.data is not None:  # older exporters cut a rotary table to the length
        first = Value.of(first.data[: short.inputs[0].shape[0]])
    return all(map(_has_same_data, [first, *long.inputs[1:]], short.inputs))


def _has_same_data(a: Value, b: Value) -> bool:
    if a.data is None or b.data is None:
        return a.data is b.data and a.shape == b.shape
    return np.array_equal(a.data, b.data) or a.data.tobytes() == b.data.tobytes()  # the latter for NaNs
