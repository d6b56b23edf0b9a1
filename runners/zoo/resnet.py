"""ResNet, as PyTorch exports torchvision's, with BatchNorm left unfolded."""

import math
from dataclasses import replace

import onnx

from runners.zoo.convolution import Features, batch_norm, classifier_weights, convolve, dense_filters, rectified
from runners.zoo.graph import Graph, parameter

_EXPANSION = 4
_SHIFT = 0.5  # BatchNorm's mean in front of a ReLU, in standard deviations
_BRANCH_STD = 0.5  # of a residual branch: enough for each of its layers to show in the output
_MAX_POOL_LIFT = 0.8  # how far the stem's pooling raises the mean, in standard deviations; measured


def resnet50() -> onnx.ModelProto:
    """Version 1.5: a stage's stride is in its first 3x3 convolution."""
    graph = Graph("resnet50")
    x = _stem(graph, Features(graph.input("input", [3, 224, 224]), channels=3))
    for stage, (blocks, width) in enumerate([(3, 64), (4, 128), (6, 256), (3, 512)], start=1):
        for block in range(blocks):
            stride = 2 if block == 0 and stage > 1 else 1
            x = _bottleneck(graph, f"/layer{stage}/layer{stage}.{block}", x, width, stride)
    graph.output(_head(graph, x, classes=1000), "output", [1000])
    return graph.model


def _stem(graph: Graph, x: Features) -> Features:
    x = _relu(graph, "/relu", _conv_bn(graph, "/conv1", "/bn1", x, 64, kernel=7, stride=2))
    pooled = graph.op("/maxpool", "MaxPool", x.value, ceil_mode=0, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    return replace(x, value=pooled, mean=x.mean + _MAX_POOL_LIFT * x.std)


def _bottleneck(graph: Graph, scope: str, x: Features, width: int, stride: int) -> Features:
    channels = width * _EXPANSION
    y = _conv_bn(graph, f"{scope}/conv1", f"{scope}/bn1", x, width)
    y = _relu(graph, f"{scope}/relu", y)
    y = _conv_bn(graph, f"{scope}/conv2", f"{scope}/bn2", y, width, kernel=3, stride=stride)
    y = _relu(graph, f"{scope}/relu_1", y)
    y = _conv_bn(graph, f"{scope}/conv3", f"{scope}/bn3", y, channels, mean=0.0, std=_BRANCH_STD)
    if x.channels != channels:
        shortcut = f"{scope}/downsample/downsample"
        x = _conv_bn(graph, f"{shortcut}.0", f"{shortcut}.1", x, channels, stride=stride)
    total = graph.op(scope, "Add", y.value, x.value)
    return _relu(graph, f"{scope}/relu_2", Features(total, channels, x.mean + y.mean, math.hypot(x.std, y.std)))


def _head(graph: Graph, x: Features, classes: int) -> str:
    pooled = graph.op("", "Flatten", graph.op("/avgpool", "GlobalAveragePool", x.value), axis=1)
    matrix, bias = classifier_weights("fc.weight", x, classes, gain=2.0)
    weights = graph.weight("fc.weight", matrix), graph.weight("fc.bias", bias)
    return graph.op("/fc", "Gemm", pooled, *weights, alpha=1.0, beta=1.0, transB=1)


def _conv_bn(
    graph: Graph,
    conv: str,
    norm: str,
    x: Features,
    channels: int,
    kernel: int = 1,
    stride: int = 1,
    mean: float = _SHIFT,
    std: float = 1.0,
) -> Features:
    weight = parameter(conv, "weight")
    filters = dense_filters(weight, x.channels, channels, kernel)
    y = convolve(graph, f"{conv}/Conv", weight, x, filters, stride, pads=[kernel // 2] * 4)
    weights = [parameter(norm, name) for name in ("weight", "bias", "running_mean", "running_var")]
    return batch_norm(graph, f"{norm}/BatchNormalization", weights, y, mean, std, epsilon=1e-5)


def _relu(graph: Graph, scope: str, x: Features) -> Features:
    return rectified(x, graph.op(scope, "Relu", x.value))
