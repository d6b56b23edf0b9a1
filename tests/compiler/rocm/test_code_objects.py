"""Compiles models for ROCm and inspects the code objects, without running them."""

import json

import numpy as np
import pytest

import compiler
from bot.cli.doctor.families import PACKED_KIND, TF32_KINDS, kernel_families
from compiler.inspection import code_files
from compiler.rocm.architectures import ARCHITECTURES
from runners.host.machine import Target
from tests.compiler.models import arrays, write_model
from tests.compiler.tiled_models import ATTENTION, PRODUCTS, convolution, product
from tests.support.code_objects import checked, matrix_opcodes

QUICK = ["gfx90a", "gfx942", "gfx1100", "gfx1201"]
LARGEST_TILES = [product(8192, 64, 1024), convolution((16, 16, 64, 64), (128, 16, 3, 3), "pads=[1,1,1,1]")]
OTHER_FAMILIES = (
    """
    g = Gather(table, i) n = LayerNormalization(g, scale) t = Transpose<perm=[0,3,1,2]>(n)
    d = Conv<group=64, pads=[1,1,1,1]>(t, w) p = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(d) e = Erf(p)
    y = Sin(x) z = ReduceSum<keepdims=0>(e)
    """,
    {"i": np.zeros((2, 9, 9), np.int64), "x": (1 << 20,)},
    {"table": (9, 64), "scale": (64,), "w": (64, 1, 3, 3)},
    "y z",
)


@pytest.fixture
def build(tmp_path, linker):
    """Checks every code object, and gives the types of the matrix instructions in each kind of kernel."""

    def run(model, arch, **settings):
        body, inputs, *others = model
        path, found = write_model(tmp_path, body, arrays(inputs), *others), {}
        executable = compiler.compile(path, target="rocm", arch=arch, **settings)._executable
        for step in executable.steps:
            code = checked(executable.code[step.code], arch, step.grid, len(step.arguments))
            assert code.scratch_bytes == 0
            found[step.kind] = found.get(step.kind, set()) | code.matrix_types
        return found

    return run


def matrix_types(arch, precision):
    """Returns the types that matrix instructions should use. int8 is multiplied as fp16."""
    return {precision.replace("int8", "fp16")} & set(matrix_opcodes(arch).values())


def assert_multiplies(build, arch, precision):
    models = [*LARGEST_TILES, ATTENTION["deepest"]]
    found = {kind: types for model in models for kind, types in build(model, arch, precision=precision).items()}
    assert {kind: found[kind] for kind in TF32_KINDS} == dict.fromkeys(TF32_KINDS, matrix_types(arch, precision))


@pytest.mark.parametrize(("arch", "precision"), [*zip(QUICK, ["fp32", "bf16", "fp16", "fp16"], strict=True)])
def test_the_largest_tiles_use_matrix_instructions_and_no_scratch_memory(build, arch, precision):
    assert_multiplies(build, arch, precision)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
def test_the_other_kernels_compile(build, arch):
    kinds = ["gather", "normalisation", "depthwise convolution", "pool", "elementwise operation", "reduction"]
    assert build(OTHER_FAMILIES, arch) == {kind: set() for kind in kinds}


@pytest.mark.zoo
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_family_that_doctor_runs_compiles_for_every_architecture(build, tmp_path, arch):
    for family in kernel_families(Target.ROCM):
        np.savez(samples := tmp_path / "samples.npz", **arrays(family.inputs))
        settings = {"precision": family.precision, "calibration": samples, "options": family.options}
        found = build((family.nodes, family.inputs, family.weights), arch, **settings)
        multiplies = family.kind in (*TF32_KINDS, PACKED_KIND) and family.options.get("matrix_instructions", True)
        assert found[family.kind] == (matrix_types(arch, family.precision) if multiplies else set()), family


@pytest.mark.zoo
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_the_largest_tiles_fit_every_architecture(build, arch, precision):
    assert_multiplies(build, arch, precision)


def test_the_portable_kernel_can_be_chosen(build):
    found = build(PRODUCTS["batched"], "gfx942", options={"matrix_instructions": False})
    assert found["matrix product"] == set()


def test_a_names_features_change_nothing(tmp_path, linker):
    path = write_model(tmp_path, "y = Relu(x)", arrays({"x": (4,)}))
    plain, featured = (
        compiler.compile(path, target="rocm", arch=name) for name in ("gfx90a", "gfx90a:sramecc+:xnack-")
    )
    assert plain.fingerprint == featured.fingerprint
    files = code_files(featured, "rocm")
    assert [step["file"].rpartition(".")[2] for step in json.loads(files["steps.json"])] == ["hsaco"]


def test_equal_kernels_give_equal_bytes(tmp_path, linker, monkeypatch):
    path, fingerprints = write_model(tmp_path, "y = Softmax(x)", arrays({"x": (4, 9)})), set()
    for cache in "first", "second":
        monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path / cache))
        fingerprints.add(compiler.compile(path, target="rocm", arch="gfx1201").fingerprint)
    assert len(fingerprints) == 1


def test_without_a_linker_the_model_is_not_even_read(tmp_path, monkeypatch):
    for variable in "PATH", "ROCM_PATH":
        monkeypatch.setenv(variable, str(tmp_path))
    (path := tmp_path / "model.onnx").write_text("not a model")
    with pytest.raises(RuntimeError, match=r"needs LLVM's linker, ld\.lld.*apt install lld"):
        compiler.compile(path, target="rocm", arch="gfx1201")


def test_rocms_own_linker_is_found_and_its_complaint_is_passed_on(tmp_path, monkeypatch):
    for variable in "PATH", "ROCM_PATH", "PACEBOT_CACHE":
        monkeypatch.setenv(variable, str(tmp_path))
    (linker := tmp_path / "llvm/bin/ld.lld").parent.mkdir(parents=True)
    linker.write_text("#!/bin/sh\necho 'unknown ABI version' >&2; exit 1")
    linker.chmod(0o755)
    path = write_model(tmp_path, "y = Relu(x)", arrays({"x": (4,)}))
    with pytest.raises(RuntimeError, match=r"(?s)could not link a kernel: unknown ABI version.*install a newer one"):
        compiler.compile(path, target="rocm", arch="gfx1201")
