"""Checks onnxruntime's contrib operators against onnxruntime.

Kernels are slow to build, so every case runs with its inputs fixed, which evaluates its lowering in NumPy. A few are
also compiled, and all of them are with `-m slow` or `-m gpu`.
"""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

import compiler
from compiler.importer.lower import lower_model
from compiler.importer.onnx_file import open_model
from compiler.importer.registry import MICROSOFT
from runners.models.reference import reference_outputs
from tests.compiler.models import LIMITS, arrays, assert_close, integers, write_model


@dataclass
class Case:
    """`ms.` stands for the domain. `plain` says the same in ONNX's operators, where onnxruntime has no CPU kernel."""

    body: str
    inputs: dict
    constants: dict = field(default_factory=dict)
    outputs: str = "y"
    plain: str = ""

    def write(self, folder, body=""):
        text = (body or self.body).replace("ms.", f"{MICROSOFT}.")
        return write_model(folder, text, arrays(self.inputs), self.constants, self.outputs, opset=20)

    def assert_right(self, folder, actual, limit=LIMITS["fp32"]):
        for name, expected in reference_outputs(self.write(folder, self.plain), [arrays(self.inputs)])[0].items():
            if expected.dtype.itemsize == 1:  # a tie may round either way
                assert (actual[name].dtype, actual[name].shape) == (expected.dtype, expected.shape)
                assert len(np.unique(expected)) > 4
                gaps = np.abs(actual[name].astype(int) - expected)
                assert gaps.max() <= 1 and gaps.mean() < 0.02
            else:
                assert_close(actual[name], expected, limit)


f32, i32, u8, i8 = np.float32, np.int32, np.uint8, np.int8
X, VECTORS = {"x": (2, 5, 32)}, {"g": (32,), "e": (32,), "c": (32,)}
QKV, PROJECTION = {"q": (2, 5, 32), "k": (2, 5, 32), "v": (2, 5, 32)}, {"w": (32, 96), "c": (96,)}
RIGHT, LEFT = i32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]), i32([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]])
LONGER = i32([[1] * 8, [0, 0] + [1] * 6])
IDS = {"i": i32([[3, 0, 8, 1, 1], [2, 2, 7, 6, 5]]), "s": 1 - RIGHT, "m": RIGHT}
TABLES = {"words": (9, 32), "places": (7, 32), "kinds": (2, 32)} | VECTORS
IMAGE, FILTERS = {"x": (2, 4, 6, 8)}, {"w": (8, 4, 3, 3), "c": (8,)}
LOWEST = "mask_filter_value=-3.4028234663852886e38"
GROUP_NORM = """t = Transpose<perm=[0,3,1,2]>({}) shape = Shape(t) flat = Constant<value_ints=[2,2,-1]>()
    r = Reshape(t, flat) one = Constant<value_floats=[1.0,1.0]>() none = Sub(one, one)
    n = InstanceNormalization(r, one, none) back = Reshape(n, shape) last = Transpose<perm=[0,2,3,1]>(back)
    scaled = Mul(last, g) {} = Add(scaled, e)"""


def weights(*shape):
    """Return 7-bit weights, since onnxruntime without VNNI saturates sums of two products."""
    return integers(shape, i8, 1) // 2


BYTES = {"x": integers((2, 4, 6, 8), u8)}
SCALES = {"xs": f32(0.021), "xz": u8(120), "ws": f32(0.013), "wz": u8(99), "ys": f32(0.037), "yz": u8(110)}
BY_COLUMN = {"w": weights(32, 96), "ws": np.linspace(0.001, 0.003, 96, dtype=f32), "wz": weights(96) // 8, "c": (96,)}
LSTM = {"w": weights(2, 32, 16), "r": weights(2, 4, 16), "c": (2, 32), "z": np.zeros((2, 16), i8)}

CASES = {
    "attention": Case("y = ms.Attention<num_heads=2>(x, w, c, m)", X | {"m": RIGHT}, PROJECTION),
    "attention by lengths": Case(
        "y = ms.Attention<num_heads=2, scale=0.1>(x, w, c, m)", X | {"m": i32([9, 2])}, PROJECTION
    ),
    "attention by ends and starts": Case(
        "y = ms.Attention<num_heads=2>(x, w, c, m)", X | {"m": i32([5, 4, 0, 2])}, PROJECTION
    ),
    "attention with a mask for each query": Case(
        'y = ms.Attention<num_heads=4, mask_filter_value=-2.0>(x, w, c, m, "", a)',
        X | {"m": integers((2, 5, 5), i32), "a": (1, 4, 5, 5)},
        PROJECTION,
    ),
    "attention with a broadcast mask": Case(
        "y = ms.Attention<num_heads=2>(x, w, c, m)", X | {"m": i32([[1], [0]])}, PROJECTION
    ),
    "attention with wider values": Case(
        "y = ms.Attention<num_heads=2, qkv_hidden_sizes=[24,24,48]>(x, w, c)", X, PROJECTION
    ),
    "causal attention": Case("y, p = ms.Attention<num_heads=2, unidirectional=1>(x, w, c)", X, PROJECTION, "y p"),
    "causal attention padded on the left": Case(
        f"y = ms.Attention<num_heads=2, unidirectional=1, {LOWEST}>(x, w, c, m)", X | {"m": LEFT}, PROJECTION
    ),
    "attention with a past": Case(
        "y, p = ms.Attention<num_heads=2, unidirectional=1>(x, w, c, m, past)",
        X | {"m": LONGER, "past": (2, 2, 2, 3, 16)},
        PROJECTION,
        "y p",
    ),
    "attention with an empty past": Case(
        'y, p = ms.Attention<num_heads=2, unidirectional=1>(x, w, c, "", past)',
        X | {"past": (2, 2, 2, 0, 16)},
        PROJECTION,
        "y p",
    ),
    "quantised attention": Case(
        "y, p = ms.QAttention<num_heads=2, unidirectional=1>(x, w, c, xs, ws, m, xz, wz, past)",
        {"x": integers((2, 5, 32), u8), "m": LONGER, "past": (2, 2, 2, 3, 16)},
        SCALES | BY_COLUMN,
        "y p",
    ),
    "multi-head attention": Case(
        "y = ms.MultiHeadAttention<num_heads=2>(q, k, v, c, m, a)",
        {"q": (2, 3, 32), "k": (2, 5, 32), "v": (2, 5, 16), "m": RIGHT, "a": (2, 1, 3, 5)},
        {"c": (80,)},
    ),
    "multi-head attention with a past": Case(
        "y, pk, pv = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, c, m, a, k0, v0)",
        QKV | {"m": LONGER, "a": (1, 2, 5, 8), "k0": (2, 2, 3, 16), "v0": (2, 2, 3, 16)},
        {"c": (96,)},
        "y pk pv",
    ),
    "cross attention to cached heads": Case(
        "y = ms.MultiHeadAttention<num_heads=2>(q, k, v, c, m)",
        {"q": (2, 1, 32), "k": (2, 2, 7, 16), "v": (2, 2, 7, 16), "m": i32([7, 4])},
        {"c": (96,)},
    ),
    "packed queries, keys and values": Case(
        "y = ms.MultiHeadAttention<num_heads=2>(x)",
        {"x": (2, 5, 2, 3, 16)},
        {"flat": [2, 5, 32]},
        plain="""a, b, c = Split<axis=3, num_outputs=3>(x) q = Reshape(a, flat) k = Reshape(b, flat)
            v = Reshape(c, flat) y = ms.MultiHeadAttention<num_heads=2>(q, k, v)""",
    ),
    "packed keys and values": Case(
        "y = ms.MultiHeadAttention<num_heads=2>(q, x)",
        {"q": (2, 3, 32), "x": (2, 5, 2, 2, 16)},
        {"flat": [2, 5, 32]},
        plain="""b, c = Split<axis=3, num_outputs=2>(x) k = Reshape(b, flat) v = Reshape(c, flat)
            y = ms.MultiHeadAttention<num_heads=2>(q, k, v)""",
    ),
    "skip": Case("y, u, v, t = ms.SkipLayerNormalization(x, s, g, e, c)", X | {"s": (5, 32)}, VECTORS, "y t"),
    "skip without biases": Case("y = ms.SkipLayerNormalization<epsilon=0.5>(x, x, g)", X, VECTORS),
    "skip rms": Case(
        "y, u, v, t = ms.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, s, g, c)",
        X | {"s": (2, 5, 32)},
        VECTORS,
        "y t",
    ),
    "rms": Case("y = SimplifiedLayerNormalization<axis=-1, epsilon=0.1, stash_type=1>(x, g)", X, VECTORS),
    "embeddings": Case("y, n = ms.EmbedLayerNormalization(i, s, words, places, kinds, g, e, m)", IDS, TABLES, "y n"),
    "embeddings at positions": Case(
        'y, n, t = ms.EmbedLayerNormalization(i, "", words, places, "", g, e, "", p)',
        {"i": IDS["i"], "p": i32([[6, 2, 3, 4, 0]])},
        TABLES,
        "y n t",
    ),
    "quantised embeddings": Case(
        """y, n = ms.QEmbedLayerNormalization(i, s, words, places, kinds, g, e, m,
        xs, ws, ys, ws, xs, xz, wz, yz, xz, wz)""",
        IDS,
        SCALES | {name: integers(shape, u8, seed) for seed, (name, shape) in enumerate(TABLES.items())},
        "y n",
    ),
    "group norm": Case(
        "y = ms.GroupNorm<activation=1, groups=2>(x, g, e)",
        IMAGE,
        {"g": (8,), "e": (8,)},
        plain=GROUP_NORM.format("x", "z") + " gate = Sigmoid(z) y = Mul(z, gate)",
    ),
    "skip group norm": Case(
        "y, total = ms.SkipGroupNorm<activation=0, groups=2>(x, g, e, s, c)",
        IMAGE | {"s": (2, 8)},
        {"g": (8,), "e": (8,), "c": (8,), "axes": [1, 2]},
        "y total",
        "wide = Unsqueeze(s, axes) total = Sum(x, wide, c) " + GROUP_NORM.format("total", "y"),
    ),
    "gelus": Case(
        """a = ms.Gelu(x) b = ms.BiasGelu(x, c) d = ms.FastGelu(x) f = ms.FastGelu(x, c) h = ms.QuickGelu(x)
        y = ms.QuickGelu<alpha=1.0>(x)""",
        X,
        VECTORS,
        "a b d f h y",
    ),
    "gemm and gelu": Case(
        "y = ms.GemmFastGelu(x, w, c)", X, PROJECTION, plain="p = MatMul(x, w) y = ms.FastGelu(p, c)"
    ),
    "geglu": Case(
        "y = ms.BiasSplitGelu(x, c)",
        X,
        VECTORS,
        plain="s = Add(x, c) l, r = Split<axis=2, num_outputs=2>(s) t = Gelu(r) y = Mul(l, t)",
    ),
    "bias and residual": Case("y = ms.BiasAdd(x, c, s)", X | {"s": (2, 5, 32)}, VECTORS, plain="y = Sum(x, c, s)"),
    "transposed products": Case(
        """y = ms.FusedMatMul<alpha=0.3, transB=1>(x, x) a = ms.TransposeMatMul<transA=1>(x, x)
        b = ms.FusedMatMul<transBatchA=1, transBatchB=1, transA=1>(z, z) d = ms.FusedMatMul<transB=1>(x, c)""",
        X | {"z": (5, 2, 3, 4)},
        VECTORS,
        "y a b d",
    ),
    "fused gemm": Case(
        """y = ms.FusedGemm<activation="Relu", transB=1, beta=2.0>(x, w, c)
        a = ms.FusedGemm<activation="Selu", activation_alpha=0.5, activation_gamma=2.0, transB=1>(x, w)
        b = ms.FusedGemm<activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.4, transB=1>(x, w)""",
        {"x": (5, 32)},
        {"w": (7, 32), "c": (7,)},
        "y a b",
    ),
    "fused convolution": Case(
        'y = ms.FusedConv<activation="Clip", activation_params=[-0.5,1.0], pads=[1,1,1,1]>(x, w, c, z)',
        IMAGE | {"z": (2, 8, 6, 8)},
        FILTERS,
    ),
    "convolution with channels last": Case(
        "y = ms.NhwcConv<strides=[1,2]>(x, w, c)",
        IMAGE,
        {"w": (5, 2, 3, 8), "c": (5,)},
        plain="""a = Transpose<perm=[0,3,1,2]>(x) f = Transpose<perm=[0,3,1,2]>(w) z = Conv<strides=[1,2]>(a, f, c)
            y = Transpose<perm=[0,2,3,1]>(z)""",
    ),
    "dynamic product": Case("y = ms.DynamicQuantizeMatMul(x, w, ws, wz, c)", X, BY_COLUMN),
    "integer product": Case(
        "y = ms.MatMulIntegerToFloat(x, w, xs, ws, xz, wz, c)", {"x": integers((2, 5, 32), u8)}, SCALES | BY_COLUMN
    ),
    "quantised gemm": Case(
        """y = ms.QGemm<alpha=0.5>(x, xs, xz, w, ws, wz, c, ys, yz)
        a = ms.QGemm<transA=1, transB=1>(x, xs, xz, t, ws, wz)""",
        {"x": integers((32, 32), u8)},
        SCALES | BY_COLUMN | {"c": weights(96).astype(i32) * 99, "t": weights(96, 32)},
        "y a",
    ),
    "quantised lstm": Case(
        """y, h = ms.DynamicQuantizeLSTM<hidden_size=4, direction="bidirectional">(x, w, r, c, "", "", "", "",
        s, z, t, z)""",
        {"x": (3, 1, 32)},
        LSTM
        | {name: np.linspace(0.002, top, 32, dtype=f32).reshape(2, 16) for name, top in (("s", 0.004), ("t", 0.02))},
        "y h",
    ),
    "quantised arithmetic": Case(
        """a = ms.QLinearAdd(x, xs, xz, w, ws, wz, ys, yz) b = ms.QLinearMul(x, xs, xz, w, ws, wz, ys, yz)
        c = ms.QLinearSigmoid(x, xs, xz, ws, wz) d = ms.QLinearLeakyRelu<alpha=0.2>(x, xs, xz, ys, yz)
        y = ms.QLinearWhere(m, x, xs, xz, w, ws, wz, ys, yz)
        f = ms.QLinearConcat<axis=-1>(ys, yz, x, xs, xz, x, ys, yz)""",
        BYTES,
        SCALES | {"w": integers((8,), u8, 1), "m": np.tri(6, 8, dtype=bool)},
        "a b c d y f",
    ),
    "quantised signed sum": Case(
        "y = ms.QLinearAdd(x, xs, z, x, ws, z, ys, z)", {"x": integers((99,), i8)}, SCALES | {"z": i8(-3)}
    ),
    "quantised softmax": Case(
        """y = ms.QLinearSoftmax<opset=13, axis=1>(x, xs, xz, s, z)
        a = ms.QLinearSoftmax<opset=11, axis=2>(x, xs, xz, t, z)""",
        BYTES,
        SCALES | {"s": f32(1 / 255), "t": f32(1 / 256), "z": u8(0)},
        "y a",
    ),
    "quantised pools": Case(
        """y = ms.QLinearAveragePool<kernel_shape=[3,2], pads=[1,0,1,0], strides=[2,2]>(x, xs, xz, ys, yz)
        a = ms.QLinearAveragePool<kernel_shape=[2,2], channels_last=1>(x, xs, xz, ys, yz)
        b = ms.QLinearGlobalAveragePool<channels_last=1>(x, xs, xz, fine, yz)""",
        BYTES,
        SCALES | {"fine": f32(0.00713)},
        "y a b",
    ),
    "quantise and dequantise": Case(
        "q = ms.QuantizeLinear(x, s, z) y = ms.DequantizeLinear(q, s, z)", X, {"s": f32(0.01), "z": np.int16(3)}
    ),
    "bitsandbytes": Case(
        """y = ms.MatMulBnb4<K=32, N=7, block_size=64, quant_type=0>(x, w, s)
        a = ms.MatMulBnb4<K=32, N=7, block_size=64, quant_type=1>(x, w, s)""",
        X,
        {"w": integers(112, u8), "s": (4,)},
        "y a",
    ),
}
UNFOLDABLE = ("fused convolution", "convolution with channels last", "quantised pools")
COMPILED = ("causal attention", "embeddings", *UNFOLDABLE)
SLOW_TARGETS = [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("name", [name for name in CASES if name not in UNFOLDABLE])
def test_lowering(tmp_path, name):
    case = CASES[name]
    graph = lower_model(open_model(case.write(tmp_path)), {}, arrays(case.inputs), ())
    case.assert_right(tmp_path, {name: value.data for name, value in graph.outputs.items()})


def assert_compiles_right(case, folder, **settings):
    program = compiler.compile(case.write(folder), **settings, options={"tf32": False})
    case.assert_right(folder, program.run(arrays(case.inputs)))


@pytest.mark.parametrize("name", COMPILED)
def test_some_compiled(check, name):
    assert_compiles_right(CASES[name], check.folder, **check.settings)


@pytest.mark.parametrize("target", SLOW_TARGETS)
@pytest.mark.parametrize("name", [name for name in CASES if name not in COMPILED])
def test_the_rest_compiled(tmp_path, name, target):
    assert_compiles_right(CASES[name], tmp_path, target=target)


@pytest.mark.parametrize("target", SLOW_TARGETS)
@pytest.mark.parametrize("name", ["causal attention padded on the left", "multi-head attention with a past", "skip"])
def test_a_file_of_16_bit_floats(tmp_path, name, target):
    def narrowed(given):
        return {key: (x / 2).astype(np.float16) if x.dtype == f32 else x for key, x in arrays(given).items()}

    case = replace(CASES[name], inputs=narrowed(CASES[name].inputs), constants=narrowed(CASES[name].constants))
    actual = compiler.compile(case.write(tmp_path), target=target).run(case.inputs)
    assert {x.dtype for x in actual.values()} == {np.dtype(np.float16)}
    case.assert_right(tmp_path, actual, LIMITS["fp16"])


def test_attention_is_fused(cpu):
    case = CASES["causal attention"]
    assert "attention" in [step.kind for step in compiler.compile(case.write(cpu.folder))._executable.steps]


@pytest.mark.parametrize(
    ("is_bidirectional", "starts"),
    [
        (1, [*range(9), 12, 16, 23, 32, 46, 64, 91]),
        (0, [*range(17), 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113]),
    ],
)
def test_relative_positions_fall_into_the_buckets_of_t5(tmp_path, is_bidirectional, starts):
    """onnxruntime has no CPU kernel for it. `starts` holds each bucket's shortest distance."""
    body = f"y = ms.RelativePositionBias<max_distance=128, is_bidirectional={is_bidirectional}>(t, n, n)"
    case = Case(body, {}, {"t": np.arange(64, dtype=f32).reshape(32, 2), "n": np.array(150)})
    ((first, second),) = lower_model(open_model(case.write(tmp_path)), {}, {}, ()).outputs["y"].data
    behind = np.repeat(range(len(starts)), np.diff([*starts, 150]))
    np.testing.assert_array_equal(first[:, 0], behind)
    np.testing.assert_array_equal(first[0, 1:], (behind[1:] + 16) * is_bidirectional)
    np.testing.assert_array_equal(second, first + 32)


def test_layer_normalization_is_read_before_its_opset(tmp_path):
    """onnxruntime's optimiser writes it into a model of any opset."""
    inputs = arrays(X)
    path = write_model(tmp_path, "y = LayerNormalization<axis=-1>(x, g, e)", inputs, VECTORS, opset=11)
    actual = lower_model(open_model(path), {}, inputs, ()).outputs["y"].data
    assert_close(actual, reference_outputs(path, [inputs])[0]["y"], LIMITS["fp32"])


@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        ("y = ms.Magic(x)", NotImplementedError, "com.microsoft.Magic: y"),
        ("y = FastGelu(x)", NotImplementedError, "  FastGelu: y"),
        ("y = ms.FastGelu<speed=2>(x)", NotImplementedError, "the attribute speed"),
        ("y = ms.Attention<num_heads=2, do_rotary=1>(x, w)", NotImplementedError, "do_rotary"),
        ("y = ms.Attention<num_heads=2, past_present_share_buffer=1>(x, w)", NotImplementedError, "one buffer"),
        ("z, y = ms.SkipLayerNormalization(x, x, g)", NotImplementedError, "output number 2"),
        ("y = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(x, k, k)", NotImplementedError, "unidirectional"),
        ('y = ms.FusedGemm<activation="Det">(w, w)', NotImplementedError, "the activation Det"),
        ("y = ms.Attention(x, w)", ValueError, "attribute num_heads is missing"),
        ("y = ms.Attention<num_heads=2.0>(x, w)", ValueError, "num_heads has the wrong type"),
        ("y = ms.Attention<num_heads=0>(x, w)", ValueError, "is not 0 heads"),
        ("y = ms.Attention<num_heads=2>(x, w, g)", ValueError, "(32,) cannot become (96,)"),
        ('y = ms.Attention<num_heads=2>(x, w, "", m)', ValueError, "its mask (3,) does not fit"),
        ("y = ms.MultiHeadAttention<num_heads=2>(x, x)", ValueError, "needs keys and values"),
        ("y = ms.BiasGelu(x)", ValueError, "cannot have 1 inputs"),
        ('y = ms.SkipLayerNormalization(x, "", g)', ValueError, "input skip is missing"),
        ('y = ms.EmbedLayerNormalization(i, "", w, w, "", c, c)', ValueError, "outside 0 to 31"),
    ],
)
def test_a_faulty_or_unsupported_node_is_refused(tmp_path, body, error, words):
    constants = VECTORS | PROJECTION | {"k": (2, 7, 32), "m": i32([1, 1, 1]), "i": i32([[4, -1]])}
    with pytest.raises(error, match=re.escape(words)):
        lower_model(open_model(Case(body, X, constants).write(tmp_path)), {}, {}, ())
