"""Lowers onnxruntime's fused activations, products and convolutions to their parts, which the passes fuse again."""

from collections.abc import Sequence

from compiler.graph.formula import Term
from compiler.graph.graph import Value
from compiler.importer.builder import Builder, require
from compiler.importer.operators.activations import ACTIVATIONS, gelu, sigmoid
from compiler.importer.operators.convolutions import convolve
from compiler.importer.operators.products import gemm, matmul
from compiler.importer.registry import MICROSOFT, OPERATORS, Integers, operator

ACTIVATION_PARAMETERS = dict.fromkeys(ACTIVATIONS, tuple[str, ...]()) | {
    "Clip": ("min", "max"),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "LeakyRelu": ("alpha",),
    "Selu": ("alpha", "gamma"),
    "ThresholdedRelu": ("alpha",),
}


def _with_bias(b: Builder, x: Value, bias: Value | None) -> Value:
    require(x.rank or not bias, "it cannot add a bias to a scalar")
    return b.map(Term.__add__, x, b.along(bias, x.rank - 1, x)) if bias else x


@operator("Gelu", domain=MICROSOFT)
def exact_gelu(b: Builder, x: Value, /) -> Value:
    return gelu(b, x)


@operator("BiasGelu", domain=MICROSOFT)
def bias_gelu(b: Builder, x: Value, bias: Value, /) -> Value:
    return gelu(b, _with_bias(b, x, bias))


@operator("FastGelu", domain=MICROSOFT)
def fast_gelu(b: Builder, x: Value, bias: Value | None = None, /) -> Value:
    return gelu(b, _with_bias(b, x, bias), approximate="tanh")


@operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(b: Builder, x: Value, /, *, alpha: float = 1.702) -> Value:
    return b.map(lambda x: x * sigmoid(x * alpha), x)


@operator("GemmFastGelu", domain=MICROSOFT)
def gemm_fast_gelu(b: Builder, x: Value, weights: Value, bias: Value | None = None, /) -> Value:
    return fast_gelu(b, matmul(b, x, weights), bias)


@operator("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(b: Builder, x: Value, bias: Value, /) -> Value:
    """Multiply the first half of the last axis by the GELU of the second (GeGLU)."""
    x = _with_bias(b, x, bias)
    halves = b.reshape(x, (*x.shape[:-1], 2, x.shape[-1] // 2))
    return b.map(Term.__mul__, b.pick(halves, -2, 0), gelu(b, b.pick(halves, -2, 1)))


@operator("BiasAdd", domain=MICROSOFT)
def bias_add(b: Builder, x: Value, bias: Value, skip: Value, /) -> Value:
    return b.map(Term.__add__, _with_bias(b, x, bias), skip)


@operator("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    b: Builder,
    left: Value,
    right: Value,
    /,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def operand(x: Value, has_rows_first: int, is_transposed: int) -> Value:
        x = b.move(x, 0, -2) if has_rows_first else x
        return b.move(x, -1, -2) if is_transposed and x.rank > 1 else x

    product = matmul(b, operand(left, transBatchA, transA), operand(right, transBatchB, transB))
    return product if alpha == 1 else b.map(lambda x: x.scaled(alpha), product)


def _parameter_names(activation: str) -> tuple[str, ...]:
    if activation and activation not in ACTIVATION_PARAMETERS:
        raise NotImplementedError(f"the activation {activation}")
    return ACTIVATION_PARAMETERS.get(activation, ())


def _activate(b: Builder, x: Value, activation: str, parameters: Sequence[float]) -> Value:
    names = _parameter_names(activation)
    require(len(parameters) == len(names), f"its activation takes {len(names)} parameter(s)")
    result = OPERATORS[activation](b, x, **dict(zip(names, parameters, strict=True))) if activation else x
    assert isinstance(result, Value)
    return result


@operator("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    b: Builder,
    left: Value,
    right: Value,
    bias: Value | None = None,
    /,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    parameters = [number for name in _parameter_names(activation) if (number := given.get(name)) is not None]
    product = gemm(b, left, right, bias, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activate(b, product, activation, parameters)


@operator("FusedConv", domain=MICROSOFT)
def fused_conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    /,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Integers = (),
    group: int = 1,
    kernel_shape: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Value:
    y = convolve(
        b,
        x,
        weights,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _activate(b, b.map(Term.__add__, y, residual) if residual else y, activation, activation_params)


@operator("NhwcConv", domain=MICROSOFT)
def channels_last_conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Integers = (),
    group: int = 1,
    kernel_shape: Integers = (),
    pads: Integers = (),
    strides: Integers = (),
) -> Value:
    """Convolve an image whose channels come last, as the weights' do."""
    y = convolve(
        b,
        b.move(x, -1, 1),
        b.move(weights, -1, 1),
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return b.move(y, 1, -1)
