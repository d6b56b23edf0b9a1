"""Blocks for convolutional networks, with weights scaled so that the output depends on the input.

With plain He weights, the mean that each ReLU adds drowns the signal, and every input gives nearly the same output.
A trained BatchNorm removes that mean. Ours does too, from statistics that are carried along by arithmetic, since
running the network to calibrate it would make the weights depend on the machine. Removing the mean alone makes a
deep network chaotic, so callers also shift the result upwards, which leaves most units in their linear range.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from runners.zoo.graph import Graph, seeded

_JITTER = 0.1  # how much BatchNorm's effect differs between channels, relative to its scale
_FAR = 1e3  # stands for "no upper bound", where infinity would give inf * 0


@dataclass(frozen=True)
class Features:
    """A channels-first value, with the mean and standard deviation that its elements should have."""

    value: str
    channels: int
    mean: float = 0.0
    std: float = 1.0


@dataclass(frozen=True)
class Convolved:
    """A convolution's output, with each channel's mean and standard deviation for BatchNorm to remove."""

    value: str
    means: np.ndarray
    stds: np.ndarray


def convolve(
    graph: Graph, name: str, weight: str, x: Features, filters: np.ndarray, stride: int, pads: Sequence[int]
) -> Convolved:
    """A Conv without bias. `filters` have unit norm; each is rescaled, so that BatchNorm's variance matters."""
    channels, group_width, *kernel = filters.shape
    norms = seeded(f"{weight}/norms", [channels], std=0.25, mean=1.0)
    filters = filters * norms[:, None, None, None]
    value = graph.node(
        name,
        "Conv",
        x.value,
        graph.weight(weight, filters),
        dilations=[1, 1],
        group=x.channels // group_width,
        kernel_shape=kernel,
        pads=pads,
        strides=[stride, stride],
    )
    return Convolved(value, x.mean * filters.sum(axis=(1, 2, 3), dtype=np.float64), x.std * norms)


def dense_filters(name: str, inputs: int, outputs: int, kernel: int) -> np.ndarray:
    return seeded(name, [outputs, inputs, kernel, kernel], std=1 / math.sqrt(inputs * kernel * kernel))


def depthwise_filters(name: str, channels: int, kernel: int) -> np.ndarray:
    """Each sums to 1 and has norm 1, so that smooth and noisy images both keep their scale in every channel."""
    taps = kernel * kernel
    filters = seeded(name, [channels, taps], std=1.0).astype(np.float64)
    filters -= filters.mean(axis=1, keepdims=True)
    filters *= np.sqrt((1 - 1 / taps) / np.square(filters).sum(axis=1, keepdims=True))
    return (filters + 1 / taps).astype(np.float32).reshape(channels, 1, kernel, kernel)


def batch_norm(
    graph: Graph, name: str, weights: Sequence[str], x: Convolved, mean: float, std: float, epsilon: float
) -> Features:
    """A BatchNormalization whose output has about this `mean` and `std`. `weights` names its four parameters."""
    channels = len(x.means)
    scale = seeded(weights[0], [channels], std=_JITTER * std, mean=std)
    bias = seeded(weights[1], [channels], std=_JITTER * std, mean=mean)
    values = (scale, bias, x.means, np.square(x.stds))
    parameters = [graph.weight(weight, value) for weight, value in zip(weights, values, strict=True)]
    return Features(graph.node(name, "BatchNormalization", x.value, *parameters, epsilon=epsilon), channels, mean, std)


def rectified(x: Features, value: str, upper: float = _FAR) -> Features:
    """`value`, which is `x` clipped to [0, upper], with the moments of a normal distribution clipped so."""
    normal = NormalDist(x.mean, x.std)
    inside, above = normal.cdf(upper) - normal.cdf(0), 1 - normal.cdf(upper)
    at_zero, at_upper = normal.variance * normal.pdf(0), normal.variance * normal.pdf(upper)
    mean = x.mean * inside + at_zero - at_upper + upper * above
    square = (x.mean**2 + x.std**2) * inside + x.mean * at_zero - (x.mean + upper) * at_upper + upper**2 * above
    # Rounding hides the last digits of erf and exp, which differ between C libraries.
    return replace(x, value=value, mean=round(mean, 3), std=round(math.sqrt(square - mean**2), 3))


def classifier_weights(name: str, x: Features, classes: int, gain: float) -> tuple[np.ndarray, np.ndarray]:
    """A [classes, channels] matrix, and a bias that cancels what the features' mean would add to each class."""
    matrix = seeded(name, [classes, x.channels], std=gain / (x.std * math.sqrt(x.channels)))
    return matrix, seeded(f"{name}/bias", [classes], std=_JITTER) - x.mean * matrix.sum(axis=1, dtype=np.float64)
