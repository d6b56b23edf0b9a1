"""Stands in for compiler/cuda/ptx.py, so that the simulator in tests/compiler/rocm runs the `mma.sync` kernels.

The language's own primitives are those of a ROCm wave of 32. An asynchronous copy fills its target with NaNs at once,
and arrives only when it is waited for. WGMMA, TMA and clusters are not simulated.
"""

import re
from contextlib import nullcontext

from llvmlite import ir

from compiler.codegen.language import Val, Var, as_index, builder, call, llvm_type, select, vector, when
from compiler.codegen.memory import Pointer, Span
from compiler.cuda import ptx
from compiler.dtypes import FLOAT32, INT32, UINT8
from compiler.gpu import shared_tiles
from compiler.gpu.machine import CHUNK, gpu
from compiler.rocm.architectures import Architecture
from compiler.rocm.build import optimised_module


def install(monkeypatch):
    for function in STAND_INS:
        monkeypatch.setattr(ptx, function.__name__, function)
    monkeypatch.setattr("compiler.cuda.schedule.TargetSchedule.build", build)


def build(schedule, kernel):
    return str(optimised_module(kernel, Architecture("gfx1030", "RDNA2", ptx.WARP, 1))).encode()


def _shared(address, dtype):
    start = (shared_tiles.shared_memory(UINT8) + address).llvm
    return Pointer(builder().bitcast(start, llvm_type(dtype).as_pointer(start.type.addrspace)), dtype)


def _across_warp(name, dtype, *operands, count=4):
    return Val(call(f"wave.{name}", llvm_type(dtype, count), *(x.llvm for x in operands)), dtype).split()


def asm(text, *args, updates=(), **results):
    """Only `mma.sync`, whose shape, types and registers are read from its text."""
    if not (found := re.fullmatch(r"mma\.sync\.aligned\.(\w+)\.row\.col\.(\S+) {(.*)}, {(.*)}, {(.*)}, {(.*)};", text)):
        raise NotImplementedError(f"the simulator has no stand-in for {text}")
    shape, types, *lists = found.groups()
    d, *operands = ([[*updates, *args][int(name.strip(" $"))] for name in names.split(",")] for names in lists)
    assert [*map(id, d)] == [*map(id, updates)]
    words = (vector([x.bitcast_to(INT32) for x in fragment]) for fragment in operands)
    return _across_warp(f"mma.{shape}.{types}", d[0].dtype, *words, count=len(d))


def shared_memory():
    return as_index(0)


def cp_async(to, source, is_valid=None):
    size = as_index(CHUNK) if is_valid is None else is_valid.to(INT32) * CHUNK
    call("start_copy", ir.VoidType(), to.llvm, source.address.llvm, size.llvm)


def cp_async_commit():
    call("commit_copies", ir.VoidType())


def cp_async_wait(pending):
    call("await_copies", ir.VoidType(), as_index(pending).llvm)
    gpu().barrier()


def load_chunk(source, is_valid=None):
    words = Var(as_index(0).broadcast(4))
    with nullcontext() if is_valid is None else when(is_valid):
        words.set(Pointer.at(source.address, INT32).load_raw(Span(0, 4)))
    return words.get()


def store_chunk(to, words):
    _shared(to, INT32).store(Span(0, 4), words)


def load_shared(address, dtype, count):
    return _shared(address, dtype).load_raw(Span(0, count)).split()


def ldmatrix(row_address, transposed=False):
    return _across_warp("ldmatrix" + ".trans" * transposed, INT32, vector(load_shared(row_address, INT32, 4)))


def round_to_tf32(bits):
    real = bits.bitcast_to(FLOAT32)
    return select(real.equals(real), bits.bitcast_to(INT32) + 0x1000 & -0x2000, 0x7FFFE000)


def pack_pair(low, high, dtype):
    return vector([low, high]).to(dtype).bitcast_to(INT32)


def store_if(condition, pointer, value):
    with when(condition):
        pointer.store(Span(0, value.lanes), value)


def fmax(a, b):
    return select((a < b) | ~a.equals(a), b, a)


STAND_INS = (
    asm,
    shared_memory,
    cp_async,
    cp_async_commit,
    cp_async_wait,
    load_chunk,
    store_chunk,
    load_shared,
    ldmatrix,
    round_to_tf32,
    pack_pair,
    store_if,
    fmax,
)
