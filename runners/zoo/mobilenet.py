"""MobileNet, as tf2onnx converts TensorFlow-Slim's: channels-last input, SAME padding, Clip for relu6."""

import numpy as np
import onnx

from runners.zoo.convolution import (
    Features,
    batch_norm,
    classifier_weights,
    convolve,
    dense_filters,
    depthwise_filters,
    rectified,
)
from runners.zoo.graph import Graph

_ROOT = "MobilenetV1"
_CLASSES = 1001  # ImageNet's, and "background"
# Each separable block's output channels and stride.
_BLOCKS = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]
_MEAN, _STD = 2.0, 1.8  # in front of relu6: mostly linear, yet both of its bounds are reached


def mobilenet_v1() -> onnx.ModelProto:
    graph = Graph("mobilenet_v1", output_suffix=":0")
    bounds = graph.constant("relu6/min", 0.0), graph.constant("relu6/max", 6.0)
    image = graph.input("input:0", [224, 224, 3])
    scope = f"{_ROOT}/Conv2d_0"
    x = Features(graph.op(scope, "Transpose", image, perm=[0, 3, 1, 2]), channels=3)
    x = _layer(graph, scope, x, dense_filters(scope, 3, 32, kernel=3), 2, bounds)
    for index, (channels, stride) in enumerate(_BLOCKS, start=1):
        scope = f"{_ROOT}/Conv2d_{index}_depthwise"
        x = _layer(graph, scope, x, depthwise_filters(scope, x.channels, kernel=3), stride, bounds)
        scope = f"{_ROOT}/Conv2d_{index}_pointwise"
        x = _layer(graph, scope, x, dense_filters(scope, x.channels, channels, kernel=1), 1, bounds)
    graph.output(_head(graph, x), f"{_ROOT}/Predictions/Reshape_1:0", [_CLASSES])
    return graph.model


def _layer(
    graph: Graph, scope: str, x: Features, filters: np.ndarray, stride: int, bounds: tuple[str, str]
) -> Features:
    """Convolution, BatchNorm and relu6."""
    operation, weight = ("depthwise", "depthwise_weights") if filters.shape[1] == 1 else ("Conv2D", "weights")
    pads = _same_padding(filters.shape[-1], stride)
    y = convolve(graph, f"{scope}/{operation}", f"{scope}/{weight}", x, filters, stride, pads)
    weights = [f"{scope}/BatchNorm/{name}" for name in ("gamma", "beta", "moving_mean", "moving_variance")]
    x = batch_norm(graph, f"{scope}/BatchNorm/FusedBatchNorm", weights, y, _MEAN, _STD, epsilon=1e-3)
    return rectified(x, graph.node(f"{scope}/Relu6", "Clip", x.value, *bounds), upper=6.0)


def _same_padding(kernel: int, stride: int) -> list[int]:
    """TensorFlow's SAME, for a size that the stride divides: the odd pixel goes at the end."""
    total = kernel - stride
    return [total // 2] * 2 + [total - total // 2] * 2


def _head(graph: Graph, x: Features) -> str:
    scope = f"{_ROOT}/Logits"
    pooled = graph.node(f"{scope}/AvgPool_1a/AvgPool", "AveragePool", x.value, kernel_shape=[7, 7], strides=[2, 2])
    conv = f"{scope}/Conv2d_1c_1x1"
    matrix, bias = classifier_weights(conv, x, _CLASSES, gain=2.0)
    weights = graph.weight(f"{conv}/weights", matrix[:, :, None, None]), graph.weight(f"{conv}/biases", bias)
    logits = graph.node(f"{conv}/BiasAdd", "Conv", pooled, *weights, kernel_shape=[1, 1], strides=[1, 1])
    logits = graph.node(f"{scope}/SpatialSqueeze", "Squeeze", logits, graph.constant(scope, [2, 3]))
    return graph.op(f"{_ROOT}/Predictions", "Softmax", logits, axis=-1)
