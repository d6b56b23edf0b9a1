"""Implements the kernel language's primitives for a CPU. LLVM maps them to AVX-512, AVX2 or NEON."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from compiler.codegen.half_floats import PortableHalfConversions
from compiler.codegen.language import (
    MachineDefaults,
    Val,
    builder,
    call,
    lane_numbers,
    llvm_type,
    maximum,
    minimum,
    polynomial,
    vector,
)
from compiler.dtypes import FLOAT32, INT16, INT32, INT64, UINT8

EXP2 = (
    0.00132647423,
    0.00967151798,
    0.0555073376,
    0.24022242,
    0.693146978,
    1,
)  # minimax on [-0.5, 0.5], highest power first
INTRINSICS = ("ceil", "copysign", "cos", "exp", "fabs", "floor", "fma", "log", "pow", "rint", "sin", "sqrt")
I32 = ir.IntType(32)


class CpuMachine(PortableHalfConversions, MachineDefaults):
    index: np.dtype = INT64
    address_space = 0
    warp = 1

    def size(self, argument: Val) -> Val:
        return argument

    def load(self, pointer: Any, dtype: np.dtype, lanes: int, count: Val | None) -> Val:
        kind = llvm_type(dtype, lanes)
        pointer = builder().bitcast(pointer, kind.as_pointer())
        if count is None or lanes == 1:
            return Val(builder().load(pointer, align=dtype.itemsize), dtype)
        mask = lane_numbers(lanes) < count.to(INT32)
        return Val(call(f"llvm.masked.load.{_suffix(kind)}.p0", kind, pointer, I32(1), mask.llvm, kind(None)), dtype)

    def store(self, pointer: Any, value: Val, count: Val | None) -> None:
        kind = value.llvm.type
        pointer = builder().bitcast(pointer, kind.as_pointer())
        if count is None or value.lanes == 1:
            builder().store(value.llvm, pointer, align=value.dtype.itemsize)
        else:
            mask = lane_numbers(value.lanes) < count.to(INT32)
            call(f"llvm.masked.store.{_suffix(kind)}.p0", ir.VoidType(), value.llvm, pointer, I32(1), mask.llvm)

    def prefetch(self, pointer: Any) -> None:
        for_reading, into_second_level, as_data = I32(0), I32(2), I32(1)
        address = builder().bitcast(pointer, ir.IntType(8).as_pointer())
        call("llvm.prefetch.p0", ir.VoidType(), address, for_reading, into_second_level, as_data)

    def unfused_multiply(self, a: Val, b: Val) -> Val:
        """Fences the product, because on Arm LLVM fuses it whenever the addition alone allows that."""
        product = builder().fmul(a.llvm, b.llvm)
        return Val(call(f"llvm.arithmetic.fence.{_suffix(product.type)}", product.type, product), a.dtype)

    def saturate_to_bytes(self, x: Val) -> Val:
        """Rounds as it converts, and leaves the clamping to the narrowing. A float below int32 gives its lowest."""
        return self._pack_bytes(round_to_int32(minimum(x, 255)))

    def _pack_bytes(self, whole: Val) -> Val:
        return minimum(maximum(whole, 0), 255).to(UINT8)

    def divide(self, a: Val, b: Val) -> Val:
        return Val(builder().fdiv(a.llvm, b.llvm), FLOAT32)

    def exp2(self, x: Val) -> Val:
        """Flushes results below 2 ** -126.5 to zero, and gives infinity from 2 ** 127.5 on."""
        x = minimum(maximum(x, -127), 128)
        whole = self.math("rint", x)
        # Adding 1.5 * 2 ** 23 leaves an integer in a float's low bits, and unlike a conversion it is defined for NaN.
        scale = ((whole + (1.5 * 2**23 + 127)).bitcast_to(INT32) << 23).bitcast_to(FLOAT32)
        return polynomial(x - whole, EXP2) * scale

    def math(self, name: str, *args: Val) -> Val:
        x = args[0]
        if name not in INTRINSICS:
            function, lanes = name + "f" * (x.dtype == FLOAT32), zip(*(arg.split() for arg in args), strict=True)
            return vector([_call_libm(function, lane) for lane in lanes])
        return Val(call(f"llvm.{name}.{_suffix(x.llvm.type)}", x.llvm.type, *(arg.llvm for arg in args)), x.dtype)

    def shuffle_xor(self, x: Val, distance: int) -> Val:
        raise TypeError("a CPU's workers form no teams")

    def exchange_across_warps(self, x: Val, warps: int) -> Val:
        raise TypeError("a CPU's workers form no teams")


class Avx512Machine(CpuMachine):
    def _pack_bytes(self, whole: Val) -> Val:
        """Packs four vectors into one in four instructions. LLVM would clamp, narrow and insert each in turn."""
        if whole.lanes != 64:
            return super()._pack_bytes(whole)
        a, b, c, d = (whole.part(first, 16).llvm for first in range(0, 64, 16))
        halves = (call("llvm.x86.avx512.packssdw.512", llvm_type(INT16, 32), *pair) for pair in ((a, b), (c, d)))
        packed = Val(call("llvm.x86.avx512.packuswb.512", llvm_type(UINT8, 64), *halves), UINT8)
        words = packed.bitcast_to(INT32).split()  # each 128 bits hold one word of each vector
        return vector([word for first in range(4) for word in words[first::4]]).bitcast_to(UINT8)


def round_to_int32(x: Val) -> Val:
    """Rounds to the nearest, in one instruction. Unlike a conversion, it gives some number for any float."""
    kind = llvm_type(INT32, x.lanes)
    return Val(call(f"llvm.lrint.{_suffix(kind)}.{_suffix(x.llvm.type)}", kind, x.llvm), INT32)


def _call_libm(function: str, args: Sequence[Val]) -> Val:
    """Declares the call pure, since nothing reads `errno`. Otherwise LLVM could not hoist it out of a loop."""
    result = call(function, args[0].llvm.type, *(arg.llvm for arg in args))
    result.callee.attributes.add("readnone")
    return Val(result, args[0].dtype)


def _suffix(kind: Any) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name
