"""Gives `position_ids` to a decoder that has none, and counts its positions up from the length of its past instead."""

import numpy as np
import onnx_ir

from compiler.importer.decoders.signature import LENGTH_AXIS, PAST
from compiler.runtime.decoder import POSITIONS

INT64 = onnx_ir.DataType.INT64
SIZE_READERS = ("Cast", "Gather", "Identity", "Reshape", "Shape", "Slice", "Squeeze")


def add_position_input(graph: onnx_ir.Graph) -> None:
    """Turn each Range that starts at a past's size into `Range - past length + first position`.

    The two lengths are equal, so the result is too. Constant folding then leaves only the position, which is an input.
    """
    ranges = {node: past for node in graph.all_nodes() if node.op_type == "Range" and (past := _past_behind(node))}
    if not ranges or any(value.name == POSITIONS for value in graph.inputs):
        return
    graph.inputs.append(positions := onnx_ir.Value(name=POSITIONS, type=onnx_ir.TensorType(INT64)))
    for node, past in ranges.items():
        _shift(node, past, positions)


def _past_behind(counter: onnx_ir.Node) -> onnx_ir.Value | None:
    value = counter.inputs[0]
    while value and (node := value.producer()):
        if node.op_type not in SIZE_READERS or node.attributes.get_int("to", INT64) != INT64:
            return None
        value = node.inputs[0]
    return value if value and PAST.fullmatch(value.name or "") else None


def _shift(counter: onnx_ir.Node, past: onnx_ir.Value, positions: onnx_ir.Value) -> None:
    nodes: list[onnx_ir.Node] = []
    counted, readers = counter.outputs[0], [*counter.outputs[0].uses()]

    def emit(operator: str, *inputs: onnx_ir.Value, **attributes: onnx_ir.TensorProtocol) -> onnx_ir.Value:
        nodes.append(onnx_ir.node(operator, inputs, attributes, name=counter.name))
        return nodes[-1].outputs[0]

    def pick(table: onnx_ir.Value, index: int) -> onnx_ir.Value:
        return emit("Gather", table, emit("Constant", value=onnx_ir.tensor(np.array(index, np.int64))))

    steps = emit("Sub", counted, pick(emit("Shape", past), LENGTH_AXIS))
    shifted = emit("Add", steps, pick(pick(positions, 0), 0))
    counter.append(nodes)
    for reader, place in readers:
        reader.replace_input_with(place, shifted)
