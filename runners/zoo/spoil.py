"""Damages one layer of a model, to measure what a wrong kernel would do to the outputs."""

from pathlib import Path

import onnx
from onnx import numpy_helper

_SPOILED_SHARE = 8  # one weight in this many


def weighted_layers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The convolutions and matrix products that have weights, in the order they run."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [
        node for node in model.graph.node if node.op_type in ("Conv", "Gemm", "MatMul") and node.input[1] in weights
    ]


def spoil_layer(source: Path, depth: float, destination: Path) -> str:
    """Write a copy in which one layer has lost the last eighth of its weights, as if a kernel skipped a tile.

    `depth` picks the layer, from 0 for the first to 1 for the last. Returns its name.
    """
    model = onnx.load(source)
    layers = weighted_layers(model)
    layer = layers[round(depth * (len(layers) - 1))]
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == layer.input[1])
    values = numpy_helper.to_array(tensor).copy()
    values.flat[-values.size // _SPOILED_SHARE :] = 0
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    onnx.save(model, destination)
    return layer.name
