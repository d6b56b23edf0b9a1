"""Plants faults in a copy of a model, to measure what a wrong kernel would do to the outputs.

Each takes a `depth` that picks the node, from 0 for the first to 1 for the last. A copy shares the model's external
data, and keeps its nodes' and values' names.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

_ZEROED_ONE_IN = 8
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "GRU", "LSTM", "MatMul", "MatMulNBits")
_SCALES, _LAST_POSITIONS = 2, 5  # among the inputs of MatMulNBits and of GroupQueryAttention


def weighted_layers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The convolutions, matrix products and recurrences that have weights, in the order they run."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [node for node in model.graph.node if node.op_type in _LAYERS and node.input[1] in weights]


def node_at(model: onnx.ModelProto, op_type: str, depth: float) -> onnx.NodeProto:
    return _pick([node for node in model.graph.node if node.op_type == op_type], depth)


@contextmanager
def with_corrupted_layer(source: Path, depth: float) -> Iterator[Path]:
    """A copy in which one layer has lost the last eighth of its weights, as if a kernel skipped a tile."""
    model = onnx.load(source, load_external_data=False)
    layer = _pick(weighted_layers(model), depth)
    with _editing(model, layer.input[_SCALES if layer.op_type == "MatMulNBits" else 1], source) as values:
        values.flat[-values.size // _ZEROED_ONE_IN :] = 0
    yield from _saved_beside(source, model)


@contextmanager
def with_wrong_scale(source: Path, depth: float) -> Iterator[Path]:
    """Yield a copy in which one MatMulNBits scales its last block of inputs as the one before, as if by a bad index."""
    model = onnx.load(source, load_external_data=False)
    with _editing(model, node_at(model, "MatMulNBits", depth).input[_SCALES], source) as scales:
        scales[:, -1] = scales[:, -2]
    yield from _saved_beside(source, model)


@contextmanager
def with_wrong_position(source: Path, depth: float) -> Iterator[Path]:
    """Yield a copy in which one GroupQueryAttention puts its new token one position early, over the last cached one."""
    model = onnx.load(source, load_external_data=False)
    node = node_at(model, "GroupQueryAttention", depth)
    right, node.input[_LAST_POSITIONS] = node.input[_LAST_POSITIONS], "wrong_positions"
    model.graph.initializer.append(numpy_helper.from_array(np.array(1, np.int32), "wrong_by"))
    shift = helper.make_node("Sub", [right, "wrong_by"], ["wrong_positions"], "wrong_positions")
    model.graph.node.insert(list(model.graph.node).index(node), shift)
    yield from _saved_beside(source, model)


def _pick(nodes: Sequence[onnx.NodeProto], depth: float) -> onnx.NodeProto:
    return nodes[round(depth * (len(nodes) - 1))]


@contextmanager
def _editing(model: onnx.ModelProto, name: str, source: Path) -> Iterator[np.ndarray]:
    """Yield an initializer's values, and then put them back in the model."""
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    values = numpy_helper.to_array(tensor, str(source.parent)).copy()
    yield values
    tensor.CopyFrom(numpy_helper.from_array(values, name))


def _saved_beside(source: Path, model: onnx.ModelProto) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile(dir=source.parent, prefix="corrupted-", suffix=".onnx") as file:
        onnx.save(model, file.name)
        yield Path(file.name)
