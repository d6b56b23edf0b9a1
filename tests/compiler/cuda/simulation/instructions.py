"""Stands in for compiler/cuda/ptx.py, so that the simulator in tests/compiler/rocm runs the `mma.sync` kernels.

The language's own primitives are those of a ROCm wave of 32. An asynchronous copy fills its target with NaNs at once,
and arrives only when it is waited for. WGMMA, TMA and clusters are not simulated.
"""

from llvmlite import ir

from compiler.codegen.language import Val, as_index, builder, call, llvm_type, select, vector, when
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


def _across_warp(name, dtype, *operands):
    return Val(call(f"wave.{name}", llvm_type(dtype, 4), *(x.llvm for x in operands)), dtype).split()


def asm(text, *args, **results):
    raise NotImplementedError(f"the simulator has no stand-in for {text}")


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


def load_shared(address, dtype, count):
    return _shared(address, dtype).load_raw(Span(0, count)).split()


def ldmatrix(row_address, transposed=False):
    return _across_warp("ldmatrix" + ".trans" * transposed, INT32, vector(load_shared(row_address, INT32, 4)))


def mma_sync(dtype, a, b, sums):
    words = (vector([x.bitcast_to(INT32) for x in fragment]) for fragment in (a, b))
    return _across_warp(f"mma.{dtype}", FLOAT32, *words, vector(sums))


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
    load_shared,
    ldmatrix,
    mma_sync,
    round_to_tf32,
    pack_pair,
    store_if,
    fmax,
)
