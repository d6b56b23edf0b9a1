"""Defines the self-tests of `pacebot doctor`: one small model for each family of kernels.

Sizes are not multiples of a tile, so that the code for the edges runs too.
"""

from dataclasses import dataclass, field, replace

from runners.host.machine import Target

Shapes = dict[str, tuple[int, ...]]

# These are for one or two layers, so they are tighter than a model's. NVIDIA's GPUs multiply float32 as TF32.
LIMITS = {"fp32": 1e-5, "tf32": 3e-3, "fp16": 3e-3, "bf16": 2e-2, "int8": 4e-2}
TF32_KINDS = ("matrix product", "convolution", "attention")
PACKED_KIND = "packed matrix product"


@dataclass(frozen=True)
class KernelFamily:
    name: str
    kind: str  # the kind of kernel that the model must compile to, as the compiler names it
    nodes: str  # in ONNX's text form. They compute `y`
    inputs: Shapes
    weights: Shapes = field(default_factory=dict)
    precision: str = "fp32"
    options: dict[str, bool] = field(default_factory=dict)

    def limit(self, target: Target) -> float:
        is_rounded = target is Target.CUDA and self.precision == "fp32" and self.kind in TF32_KINDS
        return LIMITS["tf32" if is_rounded else self.precision]


def _family(kind: str, nodes: str, inputs: Shapes, weights: Shapes | None = None) -> KernelFamily:
    return KernelFamily(kind, kind, nodes, inputs, weights or {})


_ROWS: Shapes = {"x": (37, 200)}
_IMAGE: Shapes = {"x": (2, 24, 13, 15)}
_SHARED = (
    _family("elementwise operation", "e = Erf(x) t = Tanh(x) m = Mul(e, t) y = Exp(m)", _ROWS),
    _family("reduction", "y = ReduceMean<axes=[1]>(x)", {"x": (5, 3000)}),
    _family("normalisation", "n = LayerNormalization(x, w) y = Softmax(n)", _ROWS, {"w": (200,)}),
    KernelFamily("rarer functions", "elementwise operation", "s = Sin(x) a = Atan(x) c = Cosh(s) y = Pow(c, a)", _ROWS),
    _family("copy", "t = Transpose(x) y = Concat<axis=1>(t, b)", _ROWS, {"b": (200, 3)}),
    _family("gather", "i = ArgMax<axis=1>(x) y = Gather(w, i)", _ROWS, {"w": (200, 40)}),
    _family("pool", "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)", _IMAGE),
    KernelFamily("dilated pool", "pool", "y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)", _IMAGE),
    _family("depthwise convolution", "y = Conv<group=24, pads=[1,1,1,1]>(x, w)", _IMAGE, {"w": (24, 1, 3, 3)}),
)
_PRODUCT = _family(
    "matrix product", "p = MatMul(x, w) s = Add(p, b) y = Relu(s)", {"x": (150, 200)}, {"w": (200, 136), "b": (136,)}
)
_BYTES = replace(_PRODUCT, name="product of bytes", nodes="r = Relu(x) y = MatMul(r, w)", precision="int8")
_CONVOLUTION = _family("convolution", "y = Conv<pads=[1,1,1,1]>(x, w, b)", _IMAGE, {"w": (72, 24, 3, 3), "b": (72,)})
_ATTENTION = _family(
    "attention",
    "s = MatMul(q, k) c = Constant<value_float=0.125>() t = Mul(s, c) p = Softmax(t) y = MatMul(p, v)",
    {"q": (2, 3, 70, 64), "k": (2, 3, 64, 70), "v": (2, 3, 70, 64)},
)
_PRODUCTS = (_PRODUCT, _CONVOLUTION, _ATTENTION)
# This uses the largest tiles and fills the GPU. A race between a block's threads only shows under that load.
_LARGE = replace(
    _CONVOLUTION, name="large convolution", inputs={"x": (9, 96, 47, 47)}, weights={"w": (328, 96, 3, 3), "b": (328,)}
)
_BRANCHES = KernelFamily(
    "parallel branches, tuned",
    "convolution",
    "a = Conv(x, w) b = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x) c = Concat<axis=1>(a, b) y = Conv(c, v)",
    _IMAGE,
    {"w": (40, 24, 1, 1), "v": (32, 64, 1, 1)},
    options={"tune": True},
)
FUSED_ON_HOPPER = (  # other NVIDIA GPUs run them as two kernels
    KernelFamily(
        "map and product",
        "matrix product",
        "s = Mul(x, g) r = Relu(s) y = MatMul(r, w)",
        {"x": (150, 200)},
        {"g": (200,), "w": (200, 136)},
    ),
    KernelFamily(
        "back-to-back products",
        "matrix product",
        "p = MatMul(x, w) r = Relu(p) y = MatMul(r, v)",
        {"x": (40001, 72)},
        {"w": (72, 256), "v": (256, 56)},
    ),
)


def _kv_cache(name: str, tokens: int, depth: int, precision: str) -> KernelFamily:
    """Returns 12 heads that attend to 290 of the 320 positions of one cache, which has the precision's type."""
    kind = {"fp32": "1", "fp16": "10"}[precision]  # ONNX's numbers for the types
    nodes = f"""
        q = Cast<to={kind}>(x) k = Cast<to={kind}>(keys) v = Cast<to={kind}>(values)
        last = Constant<value=int32[1] {{289}}>() total = Constant<value=int32 {{290}}>()
        a, k2, v2 = com.microsoft.GroupQueryAttention<num_heads=12, kv_num_heads=1>(q, "", "", k, v, last, total)
        y = Cast<to=1>(a)
    """
    inputs = {"x": (1, tokens, 14 * depth), "keys": (1, 1, 320, depth), "values": (1, 1, 320, depth)}
    return KernelFamily(f"KV cache, {name}", "attention", nodes, inputs, precision=precision)


def _packed_product(name: str, rows: int) -> KernelFamily:
    """Returns a product with 4-bit weights, whose bytes are quantised from random floats."""
    nodes = """
        step = Constant<value_float=0.002>() middle = Constant<value=uint8 {128}>()
        levels = QuantizeLinear(w, step, middle) scales = Cast<to=10>(s) a = Cast<to=10>(x)
        p = com.microsoft.MatMulNBits<K=1120, N=136, bits=4, block_size=32>(a, levels, scales) y = Cast<to=1>(p)
    """
    weights: Shapes = {"w": (136, 35, 16), "s": (136, 35)}
    return KernelFamily(f"int4, {name}", PACKED_KIND, nodes, {"x": (rows, 1120)}, weights, precision="fp16")


def kernel_families(target: Target) -> list[KernelFamily]:
    """Lists a target's self-tests.

    A GPU has a separate matrix instruction for each type, so it runs every product at every precision. A CPU's kernels
    differ only in how they read weights.
    """
    if target is Target.CPU:
        narrow = (replace(_PRODUCT, precision=each) for each in ("fp16", "bf16", "int8"))
        direct = replace(_CONVOLUTION, options={"winograd": False})
        winograd = replace(_CONVOLUTION, name="Winograd convolution")
        return [*_SHARED, _PRODUCT, *narrow, _BYTES, _packed_product("one token", 1), direct, winograd, _ATTENTION]
    portable = {"matrix_instructions": False}
    return [
        *_SHARED,
        *(replace(family, precision=each) for family in _PRODUCTS for each in ("fp32", "fp16", "bf16")),
        *(replace(family, precision="int8") for family in (_PRODUCT, _CONVOLUTION)),
        replace(_CONVOLUTION, name="convolution of bytes", nodes="r = Relu(x) y = Conv(r, w, b)", precision="int8"),
        replace(_LARGE, precision="fp16"),
        *(replace(each, name=f"portable {each.name}", precision="fp16", options=portable) for each in _PRODUCTS),
        _kv_cache("two tokens", 2, 64, "fp16"),
        _kv_cache("prompt", 270, 64, "fp16"),
        replace(_kv_cache("odd heads", 1, 40, "fp32"), options=portable),
        _packed_product("one token", 1),
        _packed_product("prompt", 70),
        *FUSED_ON_HOPPER * (target is Target.CUDA),
        _BRANCHES,
    ]
