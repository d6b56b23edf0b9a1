"""Checks 4- and 8-bit weights against onnxruntime, and that they stay packed."""

import itertools
import tracemalloc

import numpy as np
import pytest
from ml_dtypes import int4, uint4
from onnx.reference import ReferenceEvaluator

import compiler
from compiler.cpu.dot_products import DotProducts
from compiler.importer.lower import lower_model
from compiler.importer.onnx_file import open_model
from runners.models.reference import reference_outputs
from tests.compiler.models import arrays, assert_close, integers, kinds, write_model
from tests.compiler.packed_models import by_formula, n_bits, scales

PRODUCT, GATHER = "packed matrix product", "packed gather"
FORMATS = [(4, 32, None), (8, 128, "packed")]
OTHER_FORMATS = [
    pytest.param(*each, marks=pytest.mark.slow)
    for each in itertools.product((4, 8), (16, 32, 64, 128, 256), (None, "packed", "float"))
    if each not in FORMATS
]


def levels(shape, dtype, seed=0):
    return integers(shape, np.int8, seed).astype(dtype)


def weight_bytes(program):
    return sum(file.size for file in program._executable.weights.values())


def assert_kind(check, program, kind):
    """A GPU fuses small kernels further, and names them otherwise."""
    assert kind in kinds(program) or check.settings["target"] != "cpu"


@pytest.mark.parametrize(("bits", "block", "zeros"), [*FORMATS, *OTHER_FORMATS])
def test_matmul_n_bits_for_one_token_and_many(check, bits, block, zeros):
    """The depth takes three passes, an odd number of blocks, and ends inside a word."""
    node, constants = n_bits(1035, 70, bits, block, zeros)
    for shape in [(1, 1, 1035), (2, 1035), (3, 5, 1035)]:
        if (bits, zeros) != (8, "float"):
            assert PRODUCT in kinds(check(node, {"x": shape}, constants))
            continue
        inputs = arrays({"x": shape})
        program = compiler.compile(write_model(check.folder, node, inputs, constants), **check.settings)
        limit = 1e-5 if check.settings["target"] == "cpu" else 1.5e-3
        assert_close(program.run(inputs)["y"], by_formula(inputs["x"], constants, bits, block), limit)


@pytest.mark.parametrize("rows", [1, pytest.param(300, marks=pytest.mark.slow)])
def test_siblings_merge_and_their_biases_fuse(check, rows):
    (first, ours), (second, theirs) = n_bits(64, 48, bias=True), n_bits(64, 80, name="v", seed=5)
    program = check(f"{first} {second}", {"x": (rows, 64)}, ours | theirs, outputs="y v", threads=2)
    assert kinds(program).count(PRODUCT) == 1


def test_siblings_stay_apart_if_merging_would_copy_tied_weights(tmp_path):
    (first, ours), (second, theirs) = n_bits(64, 48), n_bits(64, 80, name="v", seed=5)
    body = f"{first} {second} {n_bits(64, 48, x='other')[0].replace('y =', 'again =')}"
    path = write_model(tmp_path, body, arrays({"x": (1, 64), "other": (1, 64)}), ours | theirs, outputs="y v again")
    assert kinds(compiler.compile(path)) == [PRODUCT] * 3


def test_a_float16_file_with_flat_scales(check):
    node, constants = n_bits(80, 20, block=16, zeros="packed", dtype=np.float16)
    flat = {name: constants[name].ravel() for name in ("y_s", "y_z")}
    check(node, {"x": arrays({"x": (80,)})["x"].astype(np.float16)}, constants | flat, limit=2e-3)


def test_blocks_over_256(cpu):
    node, constants = n_bits(1100, 9, block=512, zeros="float")
    inputs = arrays({"x": (1, 1100)})
    actual = compiler.compile(write_model(cpu.folder, node, inputs, constants)).run(inputs)["y"]
    assert_close(actual, by_formula(inputs["x"], constants, 4, 512), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("lanes", "registers"), [(4, 16), (4, 32), (8, 16), (16, 32)])
@pytest.mark.parametrize(("bits", "zeros"), [(4, "packed"), (8, None)])
def test_the_tiles_of_every_vector_width(cpu, monkeypatch, lanes, registers, bits, zeros):
    """They are those of SSE, NEON, AVX2 and AVX-512. LLVM fits each to this processor's own vectors."""
    monkeypatch.setattr("compiler.target.Target.lanes", lanes)
    monkeypatch.setattr("compiler.target.Target.registers", registers)
    monkeypatch.setattr("compiler.cpu.microkernel.dot_products", lambda _: DotProducts())
    head, constants = n_bits(544, 77, bits, zeros=zeros, x="e")
    lookup = f"e = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=32>(t, i, y_s{', y_z' * bool(zeros)})"
    for rows in (1, 19):
        inputs = {"i": 76 - np.arange(rows) * 4}
        cpu(f"t = Reshape(y_w, shape) {lookup} {head}", inputs, constants | {"shape": [77, -1]}, outputs="e y")


def test_an_infinity_reaches_only_its_own_row(cpu):
    node, constants = n_bits(40, 9)
    for rows in (2, 4):
        x = arrays({"x": (rows, 40)})["x"]
        x[1, 0] = np.inf
        actual = compiler.compile(write_model(cpu.folder, node, {"x": x}, constants)).run({"x": x})["y"]
        with np.errstate(invalid="ignore"):
            assert_close(actual, by_formula(x, constants, 4, 32), 1e-5)


@pytest.mark.parametrize("rows", [1, 5])
def test_a_tied_embedding_and_head_are_stored_once(check, rows):
    head, constants = n_bits(256, 2000, x="e")
    body = f"""table = Reshape(y_w, shape)
        e = com.microsoft.GatherBlockQuantized<bits=4, block_size=32>(table, ids, y_s) {head}"""
    program = check(body, {"ids": np.arange(rows)[None] * 499 - 3}, constants | {"shape": [2000, 128]})
    assert weight_bytes(program) < 1.1 * sum(each.nbytes for each in constants.values())


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, True), (8, False)])
def test_gather_from_bytes_gives_zeros_out_of_range(check, bits, has_zeros):
    constants = {"w": integers((70, 38 * bits // 8), np.uint8), "s": scales((70, 3))}
    constants |= {"z": integers((70, 2), np.uint8, 1)} if has_zeros else {}
    body = f"y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=16>(w, i, s{', z' * has_zeros})"
    assert_kind(check, check(body, {"i": [[0, 69, -70], [-1, 70, -71]]}, constants), GATHER)


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "quantised", "has_zeros"),
    [(uint4, (9, 35), 0, 1, False), (int4, (35, 9), 1, 0, True), (int4, (2, 9, 35, 3), 1, 2, False)],
)
def test_gather_from_4_bit_tensors(check, dtype, shape, axis, quantised, has_zeros):
    blocks = tuple(3 if position == quantised else size for position, size in enumerate(shape))
    constants = {"w": levels(shape, dtype), "s": scales(blocks)} | (
        {"z": levels(blocks, dtype, 1)} if has_zeros else {}
    )
    attributes = f"block_size=16, gather_axis={axis}, quantize_axis={quantised}"
    body = f"y = com.microsoft.GatherBlockQuantized<{attributes}>(w, i, s{', z' * has_zeros})"
    indices = np.array([[8, -2, 9]])
    check(body, {"i": indices}, constants, opset=21)
    check(body, {}, constants | {"i": indices}, opset=21)


@pytest.mark.parametrize(
    ("dtype", "attributes", "shape", "parameters", "reader", "kind"),
    [
        (int4, "axis=0, block_size=32", (75, 21), (3, 21), "y = MatMul(x, f)", PRODUCT),
        (uint4, "axis=1, block_size=48", (21, 75), (21, 2), "y = Gemm<transB=1>(x, f)", PRODUCT),
        (np.int8, "axis=0", (21, 75), (21,), "t = Transpose(f) y = MatMul(x, t)", PRODUCT),
        (np.uint8, "axis=1", (75, 21), (), "y = MatMul(x, f)", PRODUCT),
        (int4, "axis=1, block_size=16", (21, 35), (21, 3), "y = Gather(f, i)", GATHER),
        (int4, "axis=0, block_size=16", (35, 21), (3, 21), "y = Gather<axis=1>(f, i)", GATHER),
        (int4, "axis=1, block_size=16", (75, 21), (75, 2), "y = MatMul(x, f)", "matrix product"),
        (uint4, "axis=0, block_size=8", (75, 21), (10, 21), "y = MatMul(x, f)", "matrix product"),
    ],
)
@pytest.mark.parametrize("has_zeros", [pytest.param(False, marks=pytest.mark.slow), True])
def test_dequantised_weights(check, dtype, attributes, shape, parameters, reader, kind, has_zeros):
    constants = {"w": levels(shape, dtype), "s": scales(parameters), "z": levels(parameters, dtype, 1)}
    body = f"f = DequantizeLinear<{attributes}>(w, s{', z' * has_zeros}) {reader}"
    assert_kind(check, check(body, {"x": (1, 75), "i": [[3, -1, 20]]}, constants, opset=21), kind)


def test_weights_that_another_operator_reads_too(cpu):
    body = "f = DequantizeLinear<axis=0, block_size=32>(w, s) y = MatMul(x, f) n = Neg(f)"
    cpu(body, {"x": (1, 75)}, {"w": levels((75, 21), int4), "s": scales((3, 21))}, outputs="y n f", opset=21)


def test_constant_activations_are_folded(cpu):
    node, constants = n_bits(40, 9, zeros="packed")
    assert PRODUCT not in kinds(cpu(node, {}, constants | {"x": (3, 40)}))


def test_importing_does_not_expand_the_weights(tmp_path):
    layers = range(8)
    constants = {f"w{i}": levels((512, 512), np.int8, i) for i in layers} | {"s": scales(512)}
    body = " ".join(f"f{i} = DequantizeLinear(w{i}, s) x{i + 1} = MatMul(x{i}, f{i})" for i in layers)
    model = open_model(write_model(tmp_path, body, arrays({"x0": (1, 512)}), constants, outputs="x8"))
    tracemalloc.start()
    lower_model(model, {}, {}, ())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 * len(layers) * 512 * 512  # the file's bytes and the packed ones; float32 alone would be 4


@pytest.mark.parametrize("dtype", [int4, pytest.param(uint4, marks=pytest.mark.slow)])
def test_blocked_quantisation_to_4_bits_and_back(check, dtype):
    body = """q = QuantizeLinear<axis=1, block_size=4>(x, s, z) t = Transpose(q)
        y = DequantizeLinear<axis=1, block_size=4>(q, s, z)"""
    inputs = {"x": np.arange(-35, 35, dtype=np.float32).reshape(5, 14) / 4}
    constants = {"s": np.tile(np.float32([0.5, 1, 2, 0.3]), (5, 1)), "z": levels((5, 4), dtype)}
    path = write_model(check.folder, body, inputs, constants, outputs="t y", opset=21)
    actual = compiler.compile(path, **check.settings).run(inputs)
    for name, expected in zip("ty", ReferenceEvaluator(str(path)).run(None, inputs), strict=True):
        np.testing.assert_array_equal(actual[name], expected, strict=True)


def test_an_int4_input_takes_integers_only(tmp_path):
    x = np.arange(-8, 8).astype(int4)
    program = compiler.compile(write_model(tmp_path, "y = Cast<to=1>(x)", {"x": x}, opset=21))
    np.testing.assert_array_equal(program.run({"x": x})["y"], np.arange(-8, 8))
    with pytest.raises(ValueError, match="takes int4"):
        program.run({"x": np.full(16, 0.5)})


@pytest.mark.parametrize("code", [21, 22])
def test_a_cast_to_4_bits_rounds_and_wraps_even_in_a_register(cpu, code):
    inputs = {"x": np.arange(-20, 20, dtype=np.float32) * 0.9 + 0.01}
    path = write_model(cpu.folder, f"q = Cast<to={code}>(x) y = Cast<to=1>(q)", inputs, opset=21)
    np.testing.assert_array_equal(compiler.compile(path).run(inputs)["y"], reference_outputs(path, [inputs])[0]["y"])


@pytest.mark.parametrize(
    ("old", "new", "error", "words"),
    [
        ("bits=4", "bits=2", NotImplementedError, "weights of 2 bits"),
        ("bits=4", "bits=4, weight_prepacked=1", NotImplementedError, "reordered"),
        ('"", "")', 'order, "")', NotImplementedError, "g_idx"),
        ("y_w", "fed", NotImplementedError, "depends on the input 'fed'"),
        ("block_size=32", "block_size=24", ValueError, "no power of two"),
        ("N=8", "N=9", ValueError, "does not hold 9 rows"),
        ("K=64", "K=60", ValueError, "cannot be multiplied"),
        ('"")', "y_s)", ValueError, "its bias"),
    ],
)
def test_what_is_faulty_or_unsupported_is_refused(tmp_path, old, new, error, words):
    node, constants = n_bits(64, 8)
    inputs, order = arrays({"x": (1, 64), "fed": constants["y_w"]}), np.arange(64, dtype=np.int32) % 2
    with pytest.raises(error, match=words):
        compiler.compile(write_model(tmp_path, node.replace(old, new), inputs, constants | {"order": order}))
