"""Implements the kernel language's primitives for an NVIDIA GPU."""

from typing import Any

import numpy as np

from compiler.codegen.half_floats import PortableHalfConversions
from compiler.codegen.language import Val, builder, call, llvm_type, select, vector, when
from compiler.cuda import ptx
from compiler.dtypes import BFLOAT16, FLOAT32, INT32, INT64
from compiler.gpu.machine import GpuMachine, is_subword


class CudaMachine(GpuMachine):
    warp = ptx.WARP

    def __init__(self, has_dependent_launch: bool) -> None:
        self.has_dependent_launch = has_dependent_launch  # whether a kernel may start before its producers have ended

    def thread_index(self) -> Val:
        return Val(call("llvm.nvvm.read.ptx.sreg.tid.x", llvm_type(INT32)), INT32)

    def block_index(self) -> Val:
        return Val(call("llvm.nvvm.read.ptx.sreg.ctaid.x", llvm_type(INT32)), INT32)

    def barrier(self) -> None:
        ptx.asm("bar.sync 0;")

    def await_inputs(self) -> None:
        """With programmatic dependent launch (PDL), also lets the next kernel start, up to its own wait."""
        if self.has_dependent_launch:
            ptx.asm("griddepcontrol.wait; griddepcontrol.launch_dependents;")

    def leading_zeros(self, word: Val) -> Val:
        return ptx.asm("clz.b32 $0, $1;", word, results=[INT32], pure=True)[0]

    def multiply_high(self, a: Val, b: Val) -> Val:
        return ptx.asm("mul.hi.u32 $0, $1, $2;", a, b, results=[INT32], pure=True)[0]

    def combine_pairs(self, operation: str, a: Val, b: Val) -> Val:
        return ptx.asm(f"{operation}.rn.f16x2 $0, $1, $2;", a, b, results=[INT32], pure=True)[0]

    def mask_and_set(self, word: Val, mask: int, bits: int) -> Val:
        """Uses one instruction, where the assembler would give each constant its own."""
        return ptx.asm("lop3.b32 $0, $1, $2, $3, 0xEA;", word, mask, bits, results=[INT32], pure=True)[0]

    def prefetch(self, pointer: Any) -> None:
        ptx.asm("prefetch.global.L2 [$0];", Val(builder().ptrtoint(pointer, llvm_type(INT64)), INT64))

    def widen(self, halves: Val) -> Val:
        if halves.lanes == 1:
            text = "mov.b32 $0, {0, $1};" if halves.dtype == BFLOAT16 else "cvt.f32.f16 $0, $1;"
            return ptx.asm(text, halves, results=[FLOAT32], pure=True)[0]
        pairs = halves.bitcast_to(INT32).split()
        if halves.dtype == BFLOAT16:
            return vector([bits.bitcast_to(FLOAT32) for pair in pairs for bits in (pair << 16, pair & -65536)])
        text = "{ .reg .b16 low, high; mov.b32 {low, high}, $2; cvt.f32.f16 $0, low; cvt.f32.f16 $1, high; }"
        return vector([x for pair in pairs for x in ptx.asm(text, pair, results=[FLOAT32] * 2, pure=True)])

    def narrow(self, floats: Val, dtype: np.dtype) -> Val:
        if floats.lanes == 1:
            return ptx.asm(f"cvt.rn.{ptx.TYPE_NAMES[dtype]}.f32 $0, $1;", floats, results=[dtype], pure=True)[0]
        lanes = floats.split()
        pairs = zip(lanes[::2], lanes[1::2], strict=True)
        return vector([ptx.pack_pair(low, high, dtype) for low, high in pairs]).bitcast_to(dtype)

    def unfused_multiply(self, a: Val, b: Val) -> Val:
        """Uses `mul.rn`: NVIDIA's tools fuse any multiplication without a rounding mode, whatever LLVM's flags say."""
        text, lanes = f"mul.rn.f{8 * a.dtype.itemsize} $0, $1, $2;", zip(a.split(), b.split(), strict=True)
        return vector([ptx.asm(text, x, y, results=[a.dtype], pure=True)[0] for x, y in lanes])

    def divide(self, a: Val, b: Val) -> Val:
        """Refines an approximate reciprocal by one Newton step.

        The exact `div` may call a subroutine, which makes the assembler serialise the kernel's WGMMA instructions.
        """
        reciprocal = ptx.each_lane("rcp.approx.f32 $0, $1;", b)
        rough = a * reciprocal
        refined = self.math("fma", self.math("fma", -b, rough, a), reciprocal, rough)
        return select(refined.equals(refined), refined, rough)  # the step turns infinities into NaN

    def exp2(self, x: Val) -> Val:
        return ptx.each_lane("ex2.approx.ftz.f32 $0, $1;", x)

    def math(self, name: str, *args: Val) -> Val:
        dtype = args[0].dtype
        function = f"__nv_{name}{'f' * (dtype == FLOAT32)}"  # NVIDIA's libdevice, which is linked in and inlined
        lanes = zip(*(arg.split() for arg in args), strict=True)
        return vector([Val(call(function, llvm_type(dtype), *(x.llvm for x in lane)), dtype) for lane in lanes])

    def shuffle_xor_word(self, word: Val, distance: int) -> Val:
        return ptx.asm(f"shfl.sync.bfly.b32 $0, $1, {distance}, 31, -1;", word, results=[INT32])[0]

    def exchange_across_warps(self, x: Val, warps: int) -> Val:
        thread, word = self.thread_index(), x.to(INT32) if is_subword(x) else x
        self.barrier()  # others may still be reading the previous totals
        with when((thread % ptx.WARP).equals(0)):
            ptx.asm(f"st.shared.b{8 * word.dtype.itemsize} [$0], $1;", ptx.shared_memory() + thread // 4, word)
        self.barrier()
        return ptx.load_shared(ptx.shared_memory() + thread % warps * 8, word.dtype, 1)[0].to(x.dtype)


class TuringMachine(CudaMachine):
    """Has no conversion to bfloat16, and none of two values at once."""

    def narrow(self, floats: Val, dtype: np.dtype) -> Val:
        narrow = PortableHalfConversions().narrow if dtype == BFLOAT16 else super().narrow
        return vector([narrow(lane, dtype) for lane in floats.split()])
