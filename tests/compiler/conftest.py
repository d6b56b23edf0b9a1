"""Provides the compiler's fixtures. Most tests take `check`, which compares a model with onnxruntime on each target.

This folder mirrors `compiler/`. By default `check` runs on the CPU; `-m gpu` selects CUDA, and `-m zoo` simulated ROCm.
"""

import os
from contextlib import nullcontext

import pytest

from tests.compiler.gpu.targets import GPU_TARGETS
from tests.compiler.models import Checker
from tests.support import tools
from tests.support.arm.emulator import emulated

TARGETS = [pytest.param({"target": "cpu"}, id="cpu"), *GPU_TARGETS]


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def cache_folder(kernel_cache, monkeypatch):
    """Use a cache that starts empty and that all tests share, so that each kernel compiles once."""
    monkeypatch.setenv("PACEBOT_CACHE", str(kernel_cache))


@pytest.fixture(autouse=True)
def verify_graph(monkeypatch):
    """Every compilation verifies its graph after import and after each pass, in subprocesses too."""
    monkeypatch.setenv("PACEBOT_VERIFY_GRAPH", "1")


@pytest.fixture(autouse=True)
def arm_option(request):
    with emulated(level) if (level := request.config.getoption("--arm")) else nullcontext():
        yield


@pytest.fixture
def linker(monkeypatch):
    monkeypatch.setenv("PATH", f"{tools.program('lld').parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def simulated(kernel_cache, cache_folder, linker, monkeypatch):
    """Keep ROCm kernels as LLVM IR, in a cache of their own, and run them in the simulation."""
    from tests.compiler.rocm.simulation.waves import Simulation

    monkeypatch.setenv("PACEBOT_CACHE", str(kernel_cache / "simulated"))
    monkeypatch.setattr("compiler.machine_code.build_cores", list)  # other processes would build real code objects
    monkeypatch.setattr("compiler.rocm.build.code_object", lambda module, _: str(module).encode())
    monkeypatch.setattr("compiler.rocm.runtime.Runtime", Simulation)


@pytest.fixture
def simulated_cuda(kernel_cache, cache_folder, monkeypatch):
    """Run CUDA's kernels for any `arch` up to `sm_89` in the same simulation."""
    from tests.compiler.cuda.simulation.instructions import install
    from tests.compiler.rocm.simulation.waves import Simulation

    monkeypatch.setenv("PACEBOT_CACHE", str(kernel_cache / "simulated"))
    monkeypatch.setattr("compiler.machine_code.build_cores", list)
    monkeypatch.setattr("compiler.cuda.runtime.Runtime", Simulation)
    install(monkeypatch)


@pytest.fixture(params=TARGETS)
def check(request, tmp_path):
    """Compares a model with onnxruntime on each target."""
    if request.param["target"] == "rocm":
        request.getfixturevalue("simulated")
    return Checker(tmp_path, request.param)


@pytest.fixture
def gpu(arch, request, tmp_path):
    if arch is None:
        return Checker(tmp_path, {"target": "cuda"})
    request.getfixturevalue("simulated" if arch.startswith("gfx") else "simulated_cuda")
    return Checker(tmp_path, {"target": "rocm" if arch.startswith("gfx") else "cuda", "arch": arch})


@pytest.fixture
def cpu(tmp_path):
    return Checker(tmp_path, {"target": "cpu"})
