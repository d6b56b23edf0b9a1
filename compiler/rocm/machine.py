"""Implements the kernel language's primitives for an AMD GPU."""

from typing import Any

from llvmlite import ir

from compiler.codegen.half_floats import PortableHalfConversions, as_llvm_halves
from compiler.codegen.language import Val, builder, call, llvm_type, vector, when
from compiler.codegen.memory import Span
from compiler.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT32
from compiler.gpu.machine import GpuMachine, is_subword
from compiler.gpu.shared_tiles import shared_memory
from compiler.rocm.maths import FUNCTIONS

INTRINSICS = ("ceil", "copysign", "fabs", "floor", "fma", "rint", "sqrt")


class RocmMachine(PortableHalfConversions, GpuMachine):
    def __init__(self, warp: int) -> None:
        self.warp = warp

    def thread_index(self) -> Val:
        return Val(call("llvm.amdgcn.workitem.id.x", llvm_type(INT32)), INT32)

    def block_index(self) -> Val:
        return Val(call("llvm.amdgcn.workgroup.id.x", llvm_type(INT32)), INT32)

    def barrier(self) -> None:
        builder().fence("release", "workgroup")
        call("llvm.amdgcn.s.barrier", ir.VoidType())
        builder().fence("acquire", "workgroup")

    def await_inputs(self) -> None:
        """Emits nothing: HIP starts a kernel only after its producers have ended."""

    def shuffle_xor_word(self, word: Val, distance: int) -> Val:
        source_in_bytes = (self.thread_index() % self.warp ^ distance) * 4
        return _each_lane("llvm.amdgcn.ds.bpermute", source_in_bytes, word)

    def exchange_across_warps(self, x: Val, warps: int) -> Val:
        thread, totals = self.thread_index(), shared_memory(INT32 if is_subword(x) else x.dtype)
        self.barrier()  # others may still be reading the previous totals
        with when((thread % self.warp).equals(0)):
            totals.store(Span(thread // self.warp), x)
        self.barrier()
        return totals[thread % warps].to(x.dtype)

    def leading_zeros(self, word: Val) -> Val:
        may_fail_on_zero = ir.IntType(1)(0)
        return Val(call("llvm.ctlz.i32", llvm_type(INT32), word.llvm, may_fail_on_zero), INT32)

    def multiply_high(self, a: Val, b: Val) -> Val:
        return (a.bitcast_to(UINT32).to(INT64) * b.bitcast_to(UINT32).to(INT64) >> 32).to(INT32)

    def combine_pairs(self, operation: str, a: Val, b: Val) -> Val:
        result = getattr(builder(), f"f{operation}")(*(as_llvm_halves(x.bitcast_to(FLOAT16)) for x in (a, b)))
        return Val(builder().bitcast(result, llvm_type(INT32)), INT32)

    def prefetch(self, pointer: Any) -> None:
        """Emits nothing: the back end uses no prefetch instruction."""

    def unfused_multiply(self, a: Val, b: Val) -> Val:
        return Val(builder().fmul(a.llvm, b.llvm), a.dtype)

    def divide(self, a: Val, b: Val) -> Val:
        return Val(builder().fdiv(a.llvm, b.llvm), FLOAT32)

    def exp2(self, x: Val) -> Val:
        """Flushes results below 2 ** -126 to zero."""
        return _each_lane("llvm.amdgcn.exp2.f32", x)

    def math(self, name: str, *args: Val) -> Val:
        dtype = args[0].dtype
        if name == "fmod":
            return Val(builder().frem(*(arg.llvm for arg in args)), dtype)
        if name in INTRINSICS or (name, dtype) == ("log", FLOAT32):
            return _each_lane(f"llvm.{name}.f{8 * dtype.itemsize}", *args)
        return FUNCTIONS[name](*(arg.to(FLOAT64) for arg in args)).to(dtype)


def _each_lane(intrinsic: str, *args: Val) -> Val:
    dtype, lanes = args[0].dtype, zip(*(arg.split() for arg in args), strict=True)
    return vector([Val(call(intrinsic, llvm_type(dtype), *(x.llvm for x in lane)), dtype) for lane in lanes])
