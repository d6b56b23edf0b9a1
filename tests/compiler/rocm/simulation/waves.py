"""Runs a ROCm program on the CPU, from the optimised LLVM IR that would have become its code objects.

Only the IR's AMD intrinsics are replaced. Each thread is a coroutine, and each wave runs alone as far as the next
barrier, so a missing barrier gives wrong answers. Memory starts as NaNs. It shows nothing of LLVM's instruction
selection, of the hardware's rounding, or of speed. tests/compiler/cuda/simulation adds CUDA's instructions.
"""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

from compiler.gpu.runtime import with_magic_multiplier
from compiler.runtime.executable import Location, Region
from compiler.runtime.weights import page_aligned
from tests.compiler.cuda.simulation.layouts import PTX_LAYOUTS
from tests.compiler.rocm.simulation.layouts import LAYOUTS

THREADS, OPERANDS, OPERAND_BYTES, SHARED_BYTES = 1024, 4, 64, 128 << 10  # as in lanes.c. The last operand is the result
ENDED, UNWRITTEN = -1, 0xFF
PLAIN = {"workitem.id.x": "thread_number", "workgroup.id.x": "block_number", "exp2.f32": "exp2f"}


def permute(addresses, words, _, results):
    results[:, :4] = words[addresses.view(np.uint32)[:, 0] // 4 % len(words), :4]


WAVE_OPERATIONS = {"s.barrier": None, "ds.bpermute": permute, **LAYOUTS, **PTX_LAYOUTS}
BARRIER = 0


class Simulation:
    """A `Runtime`, for an executable whose code is IR as text."""

    def __init__(self, executable, weights, target, device, owner=None):
        self._executable, self._wave = executable, 64 if target.arch.startswith("gfx9") else 32
        self._memory = {**weights, Region.ARENA: page_aligned(executable.arena_bytes)}
        self._memory[Region.ARENA][:] = UNWRITTEN
        if owner:
            self._memory = owner._memory

    def write(self, offset, data):
        ctypes.memmove(self._value(Location(Region.ARENA, offset)), data.ctypes.data, data.nbytes)

    def read(self, offset, data):
        ctypes.memmove(data.ctypes.data, self._value(Location(Region.ARENA, offset)), data.nbytes)

    def run(self):
        shared = _array("shared_memory", np.uint8, SHARED_BYTES)
        for step in self._executable.steps:
            entry = _compiled(self._executable.code[step.code]).get_function_address("entry")
            values = np.array([*map(self._value, step.arguments)], np.uint64)
            for block in range(step.grid.blocks):
                shared[:] = UNWRITTEN
                _lanes().start_block(*map(ctypes.c_void_p, (entry, values.ctypes.data)), block, step.grid.threads)
                firsts = range(0, step.grid.threads, self._wave)[:: -1 if block % 2 else 1]
                while (stops := {self._run_wave(first) for first in firsts}) != {ENDED}:
                    assert stops == {BARRIER}, "a wave ended while others wait at a barrier"
                assert shared[step.grid.shared_bytes :].min() == UNWRITTEN, "a block wrote past its shared memory"

    def time_steps(self):
        self.run()
        return [1e-6] * len(self._executable.steps)

    def _value(self, argument):
        if isinstance(argument, Location):
            return self._memory[argument.region].ctypes.data + argument.offset
        return with_magic_multiplier(argument)

    def _run_wave(self, first):
        """Until a barrier or its end."""
        lanes, operations = slice(first, first + self._wave), [*WAVE_OPERATIONS.values()]
        waits_at = _array("waits_at", np.int32, THREADS)[lanes]
        records = _array("records", np.uint8, THREADS, OPERANDS, OPERAND_BYTES)[lanes]
        while True:
            _lanes().resume(first, self._wave)
            (stop,) = set(waits_at.tolist()) - {ENDED} or {ENDED}
            if stop in (ENDED, BARRIER):
                return stop
            assert operations[stop] is permute or ENDED not in waits_at, "a matrix instruction needs every lane"
            records[waits_at == ENDED] = 0
            operations[stop](*records.swapaxes(0, 1))


@cache
def _lanes():
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("lanes.c"), f"{folder}/lanes.so"
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", source, "-o", library], check=True)
        llvm.load_library_permanently(library)
        return ctypes.CDLL(library)


@cache
def _array(name, dtype, *shape):
    return np.ndarray(shape, dtype, (ctypes.c_char * (np.prod(shape) * dtype().itemsize)).in_dll(_lanes(), name))


@cache
def _compiled(code):
    _lanes()
    text = code.decode().replace("@llvm.amdgcn.", "@wave.")
    functions = list(llvm.parse_assembly(text).functions)
    text = re.sub(r"^(target |declare .*@wave\.).*|amdgpu_kernel", "", text, flags=re.MULTILINE)
    stand_ins = [_stand_in(each) for each in functions if each.name.startswith("wave.")]
    count = len([*next(each for each in functions if each.name == "kernel").arguments])
    loads = [f"%at{i} = getelementptr i64, ptr %values, i64 {i}\n%p{i} = load i64, ptr %at{i}" for i in range(count)]
    launch = f"call void @kernel({', '.join(f'i64 %p{i}' for i in range(count))})"
    entry = ["define void @entry(ptr %values) {", *loads, launch, "ret void }"]
    lines = [text, "declare ptr @own_record()", "declare void @meet(i32)"]
    module = llvm.parse_assembly("\n".join([*lines, *stand_ins, *entry]))
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=0
    )
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine


def _stand_in(intrinsic):
    """A wave's operation leaves its operands in the thread's record, and finds its result there."""
    name, result = intrinsic.name.removeprefix("wave."), str(intrinsic.global_value_type).partition(" (")[0]
    kinds = [str(argument.type) for argument in intrinsic.arguments]
    operands = [f"{kind} %x{i}" for i, kind in enumerate(kinds)]
    head = f"define internal {result} @wave.{name}({', '.join(operands)}) {{"
    if name in PLAIN:
        work = f"%y = call {result} @{PLAIN[name]}({', '.join(operands)})"
        return f"declare {result} @{PLAIN[name]}({', '.join(kinds)})\n{head}\n{work}\nret {result} %y }}"
    places = [f"%at{i} = getelementptr i8, ptr %record, i64 {i * OPERAND_BYTES}" for i in range(OPERANDS)]
    stores = [f"store {operand}, ptr %at{i}" for i, operand in enumerate(operands[: OPERANDS - 1])]
    meeting = f"call void @meet(i32 {[*WAVE_OPERATIONS].index(name)})"
    end = "ret void" if result == "void" else f"%y = load {result}, ptr %at{OPERANDS - 1}\nret {result} %y"
    return "\n".join([head, "%record = call ptr @own_record()", *places, *stores, meeting, end, "}"])
