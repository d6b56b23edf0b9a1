"""Checks the HIP runtime without a GPU: its declarations against HIP's headers, and its calls against hip_double.c."""

import ctypes
import gc
import os
import re
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import compiler
from bot.cli.doctor import checks
from compiler.cache import Cache
from compiler.planning import autotune
from compiler.rocm import hip
from compiler.rocm.architectures import ARCHITECTURES
from compiler.rocm.runtime import Runtime, describe
from compiler.runtime.executable import Location, Region
from runners.host.machine import Target
from tests.compiler.models import arrays, kinds, write_model
from tests.support import tools
from tests.support.amd_machine import MI250, RX9070, install
from tests.support.project import ROOT

INPUTS = arrays({"x": (2, 16, 9, 9)})
BRANCHES = """
    a = Conv<pads=[1,1,1,1]>(x, w) b = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x) s = Add(a, b) y = Softmax(s)
"""
LAUNCH_FAILURE, NO_DEVICE = 719, 100


def build(tool, source, output, *flags):
    command = [tool, "-D__HIP_PLATFORM_AMD__", "-isystem", tools.hip_headers(), "-Werror", *flags, source, "-o", output]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


CHECKS = """
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <hip/hip_runtime_api.h>
#undef __HIP_DISABLE_CPP_FUNCTIONS__
template <size_t, class T> void pArgs(const T &, void *); // what a template there expects of hipcc
#include <hip/hip_ext.h>
#include <cstddef>
#include <tuple>
#include <type_traits>
using namespace std;
template <class... A> tuple<A...> parameters(hipError_t (*)(A...));
#define PARAMETERS(f) decltype(parameters(f))
#define PARAMETER(f, i) tuple_element_t<i, PARAMETERS(f)>
using Dim3 = dim3; using KernelNode = hipKernelNodeParams; using Properties = hipDeviceProp_t;
"""
C_TYPES = {"i": "int", "I": "unsigned", "L": "unsigned long", "B": "unsigned char", "f": "float", "c": "char"}


def is_same(theirs, ours):
    """Returns a C++ condition that the header's type matches the ctypes one."""
    if ours in (ctypes.c_void_p, ctypes.c_char_p):
        return f"is_pointer_v<{theirs}>"
    if issubclass(ours, ctypes._Pointer):
        return f"is_pointer_v<{theirs}> && " + is_same(f"remove_cv_t<remove_pointer_t<{theirs}>>", ours._type_)
    if issubclass(ours, ctypes.Structure):
        return f"is_same_v<{theirs}, {ours.__name__}>"
    if issubclass(ours, ctypes.Array):
        return f"is_same_v<{theirs}, {C_TYPES[ours._type_._type_]}[{ours._length_}]>"
    either = f" || is_same_v<{theirs}, unsigned long long>" * (ours is ctypes.c_ulonglong)  # one type, in ctypes
    return f"(is_same_v<{theirs}, {C_TYPES[ours._type_]}>{either})"


def test_every_declaration_is_that_of_the_headers(tmp_path):
    truths = [
        f"hipErrorOutOfMemory == {hip.OUT_OF_MEMORY} && hipSuccess == 0 && sizeof(hipError_t) == sizeof(int)",
        f"hipErrorLaunchFailure == {LAUNCH_FAILURE} && hipErrorNoDevice == {NO_DEVICE}",
        "is_same_v<decltype(hipGetErrorName), const char *(hipError_t)>",
    ]
    for name, (made, others) in hip.SIGNATURES.items():
        types = [ctypes.POINTER(made), *others] if made else others
        truths += [f"tuple_size_v<PARAMETERS({name})> == {len(types)}"]
        truths += [is_same(f"PARAMETER({name}, {position})", ours) for position, ours in enumerate(types)]
    for kind in hip.Dim3, hip.KernelNode, hip.Properties:
        name = kind.__name__
        truths += [f"sizeof({name}) == {ctypes.sizeof(kind)} && alignof({name}) == {ctypes.alignment(kind)}"]
        for field, ours in (each for each in kind._fields_ if not each[0].startswith("_")):
            truths += [f"offsetof({name}, {field}) == {getattr(kind, field).offset}"]
            truths += [is_same(f"decltype({name}::{field})", ours)]
    (tmp_path / "checks.cpp").write_text(CHECKS + "".join(f"static_assert({truth});\n" for truth in truths))
    build("c++", tmp_path / "checks.cpp", tmp_path / "checks.o", "-std=c++17", "-fsyntax-only")


@pytest.fixture(scope="module")
def rocm_path(tmp_path_factory):
    library = tmp_path_factory.mktemp("rocm") / "lib/libamdhip64.so.6"
    library.parent.mkdir()
    build("cc", Path(__file__).with_name("hip_double.c"), library, "-shared", "-fPIC", "-Wall")
    return library.parent.parent


class Double:
    def __init__(self):
        self._library, self._seen = hip.library(), 0
        self._library.double_log.restype = ctypes.c_char_p
        self._library.double_reset()
        self.fail, self.leaks = self._library.double_fail, self._library.double_leaks

    def launches(self):
        """Returns the launches logged since the last call."""
        lines = self._library.double_log().decode().splitlines()
        assert [line for line in lines if line.startswith("!")] == []
        new, self._seen = lines[self._seen :], len(lines)
        return new


@pytest.fixture
def fresh_library():
    hip.library.cache_clear()
    yield
    hip.library.cache_clear()


@pytest.fixture
def double(rocm_path, fresh_library, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(rocm_path))
    double = Double()
    yield double
    gc.collect()
    double.launches()


@pytest.fixture
def compile_model(tmp_path, linker):
    model = write_model(tmp_path, BRANCHES, INPUTS, {"w": (16, 16, 3, 3)})
    return partial(compiler.compile, model, target="rocm", precision="fp16", options={"tune": False})


def expected_launches(program):
    """Writes the launches as the double logs them: an allocation by its size, a code object by its bytes' sum."""
    executable = program._executable
    sizes = {Region.WEIGHTS: executable.weights[Region.WEIGHTS].size, Region.ARENA: executable.arena_bytes}
    lines = []
    for step in executable.steps:
        code, grid = executable.code[step.code], step.grid
        checksum = sum(code[: int.from_bytes(code[40:48], "little")])
        arguments = [f"{sizes[x.region]}+{x.offset}" if isinstance(x, Location) else x for x in step.arguments]
        lines.append(" ".join(map(str, [checksum, grid.blocks, grid.threads, grid.shared_bytes, *arguments])))
    return lines


@pytest.mark.parametrize("device", [0, 1], ids=["gfx90a", "gfx1201"])
def test_a_models_whole_life(double, compile_model, device):
    program = compile_model(device=device)
    steps, expected = program._executable.steps, expected_launches(program)
    assert (double.launches(), double.leaks()) == ([], 0)

    assert program.run(INPUTS)["y"].shape == (2, 16, 9, 9)
    assert double.launches() == expected

    step, held = program.bind(INPUTS), double.leaks()
    step()
    step()
    assert (double.launches(), double.leaks()) == (2 * expected, held)

    seconds = program.profile(INPUTS)
    assert double.launches() == expected
    threads = {
        x: sum(step.grid.blocks * step.grid.threads for step in steps if step.label == x) for x in program.kernels
    }
    assert seconds == pytest.approx({label: count / 1000 for label, count in threads.items()})

    del program, step
    assert double.leaks() == 0


def test_many_readers_of_one_value_run_in_turn(double, linker, tmp_path):
    """HIP keeps only the first four edges from a node for certain."""
    readers = " ".join(f"y{i} = Conv<pads=[{i},{i},{i},{i}]>(a, w)" for i in range(6))
    outputs = " ".join(f"y{i}" for i in range(6))
    model = write_model(tmp_path, f"a = Conv(x, w) {readers}", INPUTS, {"w": (16, 16, 3, 3)}, outputs)
    program = compiler.compile(model, target="rocm", precision="fp16", options={"tune": False})
    program.run(INPUTS)
    assert double.launches() == expected_launches(program)
    assert kinds(program).count("convolution") == 7


def test_inputs_and_weights_reach_the_device_and_outputs_come_from_it(double, compile_model):
    program = compile_model()
    program.bind(INPUTS)()
    executable, starts = program._executable, program._runtime._starts
    found, weights = np.empty_like(INPUTS["x"]), np.empty(executable.weights[Region.WEIGHTS].size, np.uint8)
    hip.call("hipMemcpyDtoH", found.ctypes.data, starts[Region.ARENA] + executable.inputs["x"].offset, found.nbytes)
    hip.call("hipMemcpyDtoH", weights.ctypes.data, starts[Region.WEIGHTS], weights.nbytes)
    np.testing.assert_array_equal(found, INPUTS["x"])
    assert weights.tobytes() == Cache().find(executable.weights[Region.WEIGHTS].name).read_bytes()[: weights.size]
    found *= 2
    hip.call("hipMemcpyHtoD", starts[Region.ARENA] + executable.outputs["y"].offset, found.ctypes.data, found.nbytes)
    np.testing.assert_array_equal(program.outputs()["y"], found)


def test_programs_on_two_gpus_take_turns_in_any_thread(double, compile_model):
    programs = [compile_model(device=device) for device in (0, 1)]
    steps = [program.bind(INPUTS) for program in programs]
    with ThreadPoolExecutor(1) as other:
        for program, step in 2 * [*zip(programs, steps, strict=True)]:
            other.submit(step).result()
            program.outputs()
        for program in 2 * programs:
            other.submit(program.profile, INPUTS).result()
    assert len(double.launches()) == 4 * sum(len(program._executable.steps) for program in programs)
    del programs, program, steps, step
    assert double.leaks() == 0


@pytest.mark.parametrize(
    ("status", "error", "name"),
    [(hip.OUT_OF_MEMORY, MemoryError, "hipErrorOutOfMemory"), (LAUNCH_FAILURE, RuntimeError, "hipErrorLaunchFailure")],
)
def test_any_call_may_fail_and_nothing_leaks(double, compile_model, status, error, name):
    template, failed = compile_model(), set()
    for calls in count(1):
        program = copy(template)
        double.fail(calls, status, False)
        try:
            program.run(INPUTS)
            program.profile(INPUTS)
            break
        except error as raised:
            failed.add(re.search(rf"(\w+) failed with {name}", str(raised))[1])
        del program
        assert double.leaks() == 0
    double.fail(0, 0, False)
    assert failed == {name for name in hip.SIGNATURES if not name.endswith(("Destroy", "Free", "Unload"))}


def test_a_program_is_freed_quietly_after_a_kernels_fault(double, compile_model, monkeypatch):
    monkeypatch.setattr("sys.unraisablehook", (complaints := []).append)
    program = compile_model()
    program.run(INPUTS)
    step = program.bind(INPUTS)
    double.fail(3, LAUNCH_FAILURE, True)
    with pytest.raises(RuntimeError, match="hipStreamSynchronize failed with hipErrorLaunchFailure"):
        step()
    runtime = weakref.ref(program._runtime)
    del program, step
    assert (runtime(), complaints) == (None, [])


def test_code_objects_live_as_long_as_their_modules(double, compile_model):
    class Code(dict):
        """Unlike a plain dict, this can be weakly referenced."""

    executable = compile_model()._executable
    alive, weights = (
        weakref.ref(code := Code(executable.code)),
        np.zeros(executable.weights[Region.WEIGHTS].size, np.uint8),
    )
    runtime = Runtime(replace(executable, code=code), {Region.WEIGHTS: weights}, describe(None, "fp16", 1, 0), 0)
    del code
    assert alive()
    del runtime
    assert (alive(), double.leaks()) == (None, 0)


def test_tuning_takes_the_fastest_and_remembers(double, compile_model, monkeypatch):
    seen = []
    monkeypatch.setattr("compiler.pipeline.tune", lambda *given: seen.extend(given[2]) or autotune.tune(*given))
    program = compile_model(options={})
    assert max(map(len, seen)) > 1
    assert len(double.launches()) == autotune.RUNS * len(seen) * max(map(len, seen))
    assert list(program._executable.steps) == [min(x, key=lambda s: s.grid.blocks * s.grid.threads) for x in seen]
    again = compile_model(options={"tune": True})  # another program, of the same layers
    assert (double.launches(), double.leaks(), again.fingerprint) == ([], 0, program.fingerprint)


def test_tuning_ignores_runs_that_another_process_stalled(double, compile_model, tmp_path, monkeypatch):
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path))
    seen, stalled, time_steps = [], iter(range(autotune.RUNS)), Runtime.time_steps

    def fastest():
        return [min(x, key=lambda s: s.grid.blocks * s.grid.threads) for x in seen]

    def with_stalls(runtime):
        stall = 10 * max(seconds := time_steps(runtime)) * (next(stalled) > 1)
        return [taken + stall * (step in fastest()) for step, taken in zip(runtime._steps, seconds, strict=True)]

    monkeypatch.setattr("compiler.pipeline.tune", lambda *given: seen.extend(given[2]) or autotune.tune(*given))
    monkeypatch.setattr(Runtime, "time_steps", with_stalls)
    assert list(compile_model(options={})._executable.steps) == fastest()


def test_the_card_decides_the_target(double):
    targets = [describe(None, "fp32", 1, device) for device in (0, 1)]
    assert [(target.arch, target.processors) for target in targets] == [("gfx90a", 104), ("gfx1201", 64)]
    assert targets[0].gpu_name == "AMD Instinct MI210 (gfx90a)"


def test_a_card_that_the_compiler_does_not_know_is_named_with_the_ways_out(double, monkeypatch):
    monkeypatch.delitem(ARCHITECTURES, "gfx1201")
    with pytest.raises(ValueError, match=r"GPU 1 is the AMD Radeon RX 9070 XT, .*'gfx1201'.*HSA_OVERRIDE_GFX_VERSION"):
        describe(None, "fp32", 1, 1)


def test_a_grid_of_more_threads_than_hip_counts_is_refused(double, compile_model):
    executable = compile_model()._executable
    step = executable.steps[0]
    huge = replace(step, grid=replace(step.grid, blocks=2**32 // step.grid.threads))
    with pytest.raises(ValueError, match=r"needs 4,294,967,296 threads.*smaller batch"):
        Runtime(replace(executable, steps=(huge,)), {}, describe(None, "fp16", 1, 0), 0)


def test_the_wrong_gpu_or_none_is_named(double, compile_model):
    with pytest.raises(RuntimeError, match="GPU 0 cannot run code for gfx1201: it is a gfx90a"):
        compile_model(arch="gfx1201").run(INPUTS)
    with pytest.raises(ValueError, match="no GPU number 2; this machine has 2"):
        compile_model(device=2)
    double.fail(1, NO_DEVICE, False)
    with pytest.raises(RuntimeError, match=r"no AMD GPU can be used here: .*hipErrorNoDevice.*amdgpu driver"):
        compile_model()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "ROCm 6.1 or later, and libamdhip64.so was not found. Install AMD's package rocm-hip-runtime.*`arch`"),
        ("int hipGetDeviceCount(int *count) { return 0; }", "ROCm 6.1 or later, and .*hip.so is older. Install"),
        (
            "extern int absent; int *p = &absent;",
            "hip.so cannot be loaded: .*undefined symbol: absent.*LD_LIBRARY_PATH",
        ),
    ],
)
def test_a_missing_library_says_what_to_install(tmp_path, monkeypatch, fresh_library, source, cause):
    monkeypatch.setattr(hip, "LIBRARIES", ["hip.so"])  # which no machine has elsewhere
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    if source:
        (tmp_path / "lib").mkdir()
        (tmp_path / "hip.c").write_text(source)
        build("cc", tmp_path / "hip.c", tmp_path / "lib/hip.so", "-shared", "-fPIC")
    with pytest.raises(RuntimeError, match=cause):
        describe(None, "fp32", 1, 0)


@pytest.mark.zoo
@pytest.mark.parametrize("device", [0, 1])
def test_doctor_launches_every_family_and_sees_that_nothing_was_computed(double, linker, tmp_path, monkeypatch, device):
    install(monkeypatch, tmp_path, MI250, RX9070)
    found = checks.check_target(Target.ROCM, device, print)
    assert found.library.endswith("libamdhip64.so.6")
    assert len(found.kernels) == len(checks.kernel_families(Target.ROCM))
    assert [each.failure for each in found.kernels if "over the limit" not in str(each.failure)] == []


@pytest.mark.zoo
def test_doctor_sees_when_hip_numbers_the_cards_differently(double, linker, tmp_path, monkeypatch):
    """HIP leaves out a card that it does not support, and the driver's files do not tell which those are."""
    install(monkeypatch, tmp_path, MI250, RX9070)
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1")  # which the double ignores
    found = checks.check_target(Target.ROCM, 0, print)
    assert re.search(r"HIP's GPU 0 is at 0000:c1:00, .* 0000:c2:00.*ROCR_VISIBLE_DEVICES", found.unusable_reason)
    assert found.kernels == ()


@pytest.mark.zoo
def test_the_real_library_loads_and_says_that_it_has_no_card():
    """It must load beside llvmlite, although it brings its own LLVM."""
    script = "import compiler.rocm.build, compiler.rocm.hip as hip; hip.find_device(0)"
    folder = tools.package("hip-runtime-amd")
    env = os.environ | {"ROCM_PATH": str(folder), "LD_LIBRARY_PATH": str(folder / "lib"), "ROCR_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=env, capture_output=True, text=True)
    assert "no AMD GPU can be used here: hipGetDeviceCount failed with hipErrorNoDevice" in done.stderr


READER = """
#include <amd_comgr/amd_comgr.h>
#include <stdio.h>
#define DO(call) if (amd_comgr_##call) return puts(#call), 1
int main(void) {
    static char code[1 << 20], isa[256], name[256];
    size_t size = fread(code, 1, sizeof code, stdin), room = sizeof isa;
    amd_comgr_data_t data; amd_comgr_metadata_node_t node; amd_comgr_symbol_t symbol;
    DO(create_data(AMD_COMGR_DATA_KIND_EXECUTABLE, &data)); DO(set_data(data, size, code));
    DO(get_data_isa_name(data, &room, isa)); DO(get_data_metadata(data, &node));
    DO(metadata_lookup(node, "amdhsa.kernels", &node)); DO(index_list_metadata(node, 0, &node));
    DO(metadata_lookup(node, ".symbol", &node)); DO(get_metadata_string(node, &room, NULL));
    DO(get_metadata_string(node, &room, name)); DO(symbol_lookup(data, name, &symbol));
    return printf("%s %s", isa, name), 0;
}
"""


@pytest.mark.zoo
@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx1100", "gfx1201"])
def test_the_library_that_reads_code_objects_for_hip_accepts_ours(compile_model, tmp_path, arch):
    folder = tools.package("hip-runtime-amd")
    (source := tmp_path / "reader.c").write_text(READER)
    libraries = f"-L{folder}/lib", f"-Wl,-rpath,{folder}/lib,--allow-shlib-undefined,--no-as-needed", "-lamd_comgr"
    build("cc", source, tmp_path / "reader", f"-I{folder}/include", *libraries)
    codes = compile_model(arch=arch)._executable.code.values()
    answers = {subprocess.run([tmp_path / "reader"], input=code, capture_output=True).stdout for code in codes}
    assert answers == {f"amdgcn-amd-amdhsa--{arch} kernel.kd".encode()}
