"""Checks the packed product's kernel: its results in the simulator or on a card, and its machine code."""

import itertools
import re

import numpy as np
import pytest

import compiler
from compiler.cuda import build
from compiler.gpu import packed_plan
from tests.compiler.gpu.targets import CARD, slow
from tests.compiler.models import LIMITS, arrays, assert_close, kinds, write_model
from tests.compiler.packed_models import n_bits
from tests.support.code_objects import checked

PRODUCT = "packed matrix product"
WEIGHT_LOADS = {"ld.global.nc.L1::no_allocate.L2::128B.v4.b32", "ld.global.nc.b16"}  # the levels, and their scales
# The products of a 1B model: (depth, columns).
LAYERS = [(2048, 3072), (2048, 2048), (2048, 16384), (8192, 2048)]


def layer(rows, depth, columns, dtype=np.float32, **formats):
    """Return a product with a bias, a residual and an activation."""
    node, constants = n_bits(depth, columns, dtype=dtype, bias=True, name="p", **formats)
    inputs = {name: x.astype(dtype) for name, x in arrays({"x": (rows, depth), "r": (rows, columns)}).items()}
    return f"{node} s = Add(p, r) y = Relu(s)", inputs, constants


@pytest.mark.parametrize(
    ("arch", "precision", "rows", "dtype", "formats"),
    [
        ("sm_80", "fp16", 1, np.float16, {}),
        ("sm_80", "fp32", 19, np.float32, {"bits": 8, "block": 16, "zeros": "packed"}),
        ("gfx942", "fp32", 3, np.float32, {"block": 16, "zeros": "float"}),
        ("gfx1100", "fp16", 19, np.float16, {"block": 128, "zeros": "packed"}),
        *(
            slow(*each)
            for each in itertools.product(
                ["sm_75", "sm_80", "gfx908", "gfx942", "gfx1100", "gfx1201", "gfx906", "gfx1030"],
                ["fp32", "fp16", "bf16"],
                [1, 19],
                [np.float32],
                [{}],
            )
        ),
    ],
)
def test_each_way_to_multiply(gpu, precision, rows, dtype, formats):
    limit = LIMITS["tf32"] if (gpu.settings["arch"], precision, rows) == ("sm_80", "fp32", 19) else LIMITS[precision]
    assert kinds(
        gpu(*layer(rows, 1040 if rows < 4 else 272, 44, dtype, **formats), precision=precision, limit=limit)
    ) == [PRODUCT]


@pytest.mark.parametrize("arch", [slow("sm_75"), slow("sm_80"), slow("gfx1201"), CARD])
@pytest.mark.parametrize(
    ("bits", "block", "depth"), [(4, 16, 45), (4, 16, 64), (4, 64, 200), (8, 16, 45), (8, 256, 300)]
)
@pytest.mark.parametrize("zeros", [None, "packed"])
def test_each_format_in_float16(gpu, bits, block, depth, zeros):
    gpu(*layer(3, depth, 21, np.float16, bits=bits, block=block, zeros=zeros), limit=LIMITS["fp16"])


@pytest.mark.parametrize("arch", [slow("sm_80"), slow("gfx942"), CARD])
@pytest.mark.parametrize("rows", [2, 32, 512])
@pytest.mark.parametrize(("depth", "columns"), LAYERS)
def test_each_candidate_of_a_language_model(gpu, arch, monkeypatch, tmp_path, rows, depth, columns):
    """The simulator takes the layer's tiles through a small product, of two tiles and two steps that are all ragged."""
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path))
    monkeypatch.setattr("compiler.cuda.schedule.MIN_UNPACKING_ROWS", 1024)
    rank = packed_plan.PackedProduct.rank_tiles
    for place in range(packed_plan.MAX_CANDIDATES if arch is None else 2):

        def one_tile(product, *arguments, place=place):
            return [rank(packed_plan.PackedProduct(rows, columns, depth, product.weights), *arguments)[place]]

        monkeypatch.setattr(packed_plan.PackedProduct, "rank_tiles", one_tile)
        small = (min(rows + 1, 70), {2: 4128, 32: 1056, 512: 288}[rows] + place * 32, 264)
        model = layer(*(small if arch else (rows, depth, columns + place * 8)), np.float16)
        gpu(*model, precision="fp16")


@pytest.mark.parametrize("arch", ["sm_80", CARD])
def test_an_infinity_reaches_only_its_own_row(gpu):
    """The row before it ends inside a step, where the kernel must multiply zeros and not the next row's start."""
    node, constants = n_bits(40, 9, dtype=np.float16)
    x = arrays({"x": (2, 40)})["x"].astype(np.float16)
    program = compiler.compile(write_model(gpu.folder, node, {"x": x}, constants), **gpu.settings)
    expected = program.run({"x": x})["y"][0].copy()
    x[1, 0] = np.inf
    actual = program.run({"x": x})["y"]
    assert_close(actual[0], expected, 0)
    assert not np.isfinite(actual[1]).any()


@pytest.mark.parametrize("arch", [slow("sm_80"), CARD])
def test_strided_inputs_and_outputs(gpu):
    node, constants = n_bits(64, 24, name="p", x="t")
    body = f"t = Transpose<perm=[1,0,2]>(x) {node} y = Concat<axis=2>(p, t)"
    gpu(body, {"x": (3, 2, 64)}, constants, options={"tf32": False}, limit=LIMITS["fp32"])


@pytest.mark.parametrize(
    ("arch", "rows"), [("sm_90a", 1), ("sm_80", 512), slow("sm_90a", 32), slow("sm_120", 1), slow("sm_120", 512)]
)
def test_cuda_uses_wide_loads_and_tensor_cores_and_does_not_spill(tmp_path, monkeypatch, arch, rows):
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path))
    built, assemble = [], build.assemble
    monkeypatch.setattr(build, "assemble", lambda *both: built.append((both[0], x := assemble(*both))) or x)
    compiler.compile(write_model(tmp_path, *layer(rows, 2048, 2048, np.float16)), target="cuda", arch=arch)
    [(ptx, (_, report))] = built
    assert "m16n8k16.row.col.f32.f16" in ptx
    assert re.findall(r"(\d+) bytes spill stores", report) == ["0"]
    assert re.search(r"ld\.global\.nc\S*\.v4", ptx)
    if arch != "sm_80":
        early, _, _ = ptx.partition("griddepcontrol.wait")
        assert "prefetch.global.L2" in early
        assert set(re.findall(r"ld\.global\S*", early.replace(".u16", ".b16"))) == (
            WEIGHT_LOADS if rows == 1 else set()
        )


@pytest.mark.parametrize(
    ("arch", "rows", "dtype"),
    [
        ("gfx942", 32, np.float16),
        *(
            slow(*each)
            for each in itertools.product(
                ["gfx906", "gfx90a", "gfx1100", "gfx1201"], [1, 512], [np.float16, np.float32]
            )
        ),
    ],
)
def test_rocm_uses_no_scratch_memory(tmp_path, linker, arch, rows, dtype):
    path = write_model(tmp_path, *layer(rows, 2048, 4096, dtype))
    executable = compiler.compile(path, target="rocm", arch=arch)._executable
    [step] = executable.steps
    code = checked(executable.code[step.code], arch, step.grid, len(step.arguments))
    assert code.scratch_bytes == 0
    assert bool(code.matrix_types) == (arch != "gfx906" if dtype == np.float16 else (arch, rows) == ("gfx90a", 512))
