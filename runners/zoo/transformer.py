"""Blocks for transformers, as PyTorch's TorchScript exporter writes them at opset 17.

A layer's `gain` is the ratio of its output's standard deviation to its input's.
"""

import math
from dataclasses import dataclass

from runners.zoo.graph import Graph, parameter, seeded

_BIAS_STD = 0.05
_SCORE_STD = 2.5  # at 1, attention is nearly an average and forgets the tokens; far higher, it is chaotic


@dataclass(frozen=True)
class Sizes:
    tokens: int
    width: int
    heads: int
    layers: int
    inner_width: int


def embedding(graph: Graph, scope: str, ids: str, rows: int, width: int, std: float) -> str:
    name = parameter(scope, "weight")
    return graph.op(scope, "Gather", graph.weight(name, seeded(name, [rows, width], std)), ids)


def linear(graph: Graph, scope: str, x: str, inputs: int, outputs: int, gain: float = 1.0) -> str:
    """nn.Linear on three dimensions: MatMul, then Add with the bias first."""
    matrix, bias = _linear_weights(graph, scope, [inputs, outputs], outputs, gain / math.sqrt(inputs))
    return graph.op(scope, "Add", bias, graph.op(scope, "MatMul", x, matrix))


def gemm(graph: Graph, scope: str, x: str, inputs: int, outputs: int, gain: float = 1.0) -> str:
    """nn.Linear on two dimensions."""
    matrix, bias = _linear_weights(graph, scope, [outputs, inputs], outputs, gain / math.sqrt(inputs))
    return graph.op(scope, "Gemm", x, matrix, bias, alpha=1.0, beta=1.0, transB=1)


def layer_norm(graph: Graph, scope: str, x: str, width: int, epsilon: float) -> str:
    scale, bias = parameter(scope, "weight"), parameter(scope, "bias")
    graph.weight(scale, seeded(scale, [width], std=0.1, mean=1.0))
    graph.weight(bias, seeded(bias, [width], std=_BIAS_STD))
    return graph.op(scope, "LayerNormalization", x, scale, bias, axis=-1, epsilon=epsilon)


def gelu(graph: Graph, scope: str, x: str) -> str:
    erf = graph.op(scope, "Erf", graph.op(scope, "Div", x, graph.constant(scope, math.sqrt(2))))
    doubled = graph.op(scope, "Mul", x, graph.op(scope, "Add", erf, graph.constant(scope, 1.0)))
    return graph.op(scope, "Mul", doubled, graph.constant(scope, 0.5))


def additive_mask(graph: Graph, scope: str, mask: str) -> str:
    """[batch, tokens] of ones and zeros becomes [batch, 1, 1, tokens] of 0 and -10000."""
    for axis in (1, 2):
        mask = graph.op(scope, "Unsqueeze", mask, graph.constant(scope, [axis]))
    hidden = graph.op(scope, "Sub", graph.constant(scope, 1.0), graph.op(scope, "Cast", mask, to=graph.element_type))
    return graph.op(scope, "Mul", hidden, graph.constant(scope, -10000.0))


def self_attention(graph: Graph, scope: str, x: str, mask: str | None, sizes: Sizes) -> str:
    """Multi-head attention, up to but not including the output projection."""
    head_width = sizes.width // sizes.heads

    def heads(name: str, gain: float, order: list[int]) -> str:
        projected = linear(graph, f"{scope}/{name}", x, sizes.width, sizes.width, gain)
        shape = graph.constant(scope, [-1, sizes.tokens, sizes.heads, head_width])
        return graph.op(scope, "Transpose", graph.op(scope, "Reshape", projected, shape), perm=order)

    query = heads("query", math.sqrt(_SCORE_STD), [0, 2, 1, 3])
    key = heads("key", math.sqrt(_SCORE_STD), [0, 2, 3, 1])
    value = heads("value", 1.0, [0, 2, 1, 3])
    scores = graph.op(scope, "Div", graph.op(scope, "MatMul", query, key), graph.constant(scope, math.sqrt(head_width)))
    if mask is not None:
        scores = graph.op(scope, "Add", scores, mask)
    context = graph.op(scope, "MatMul", graph.op(scope, "Softmax", scores, axis=-1), value)
    context = graph.op(scope, "Transpose", context, perm=[0, 2, 1, 3])
    return graph.op(scope, "Reshape", context, graph.constant(scope, [-1, sizes.tokens, sizes.width]))


def _linear_weights(graph: Graph, scope: str, shape: list[int], outputs: int, std: float) -> tuple[str, str]:
    matrix, bias = parameter(scope, "weight"), parameter(scope, "bias")
    return graph.weight(matrix, seeded(matrix, shape, std)), graph.weight(bias, seeded(bias, [outputs], _BIAS_STD))
