"""Each CPU's dot-product instructions, which multiply the narrow numbers in a 32-bit lane and add them to that lane.

A kernel holds `dot_products(target)` as a field. Its methods take a vector of sums and two operands of the same size in
bits, whose own dtypes are ignored. The integer ones are exact and work on every CPU: a class overrides a method only
where it has a shorter way.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from compiler.codegen.language import Val, call
from compiler.dtypes import INT8, INT16, INT32
from compiler.target import Target


@dataclass(frozen=True)
class DotProducts:
    """Plain LLVM IR, which x86 turns into `pmaddwd`."""

    instructions: ClassVar[str] = "pmaddwd"

    def int16(self, total: Val, x: Val, y: Val) -> Val:
        """Adds two products of int16 to each lane."""
        products = x.bitcast_to(INT16).to(INT32) * y.bitcast_to(INT16).to(INT32)
        return products.part(0, total.lanes, 2) + products.part(1, total.lanes, 2) + total

    def uint8(self, total: Val, unsigned: Val, signed: Val) -> Val:
        """Adds four products of a uint8 and an int8 to each lane."""
        x, y = unsigned.bitcast_to(INT16), signed.bitcast_to(INT16)
        even = self.int16(total, x & 0xFF, (y << 8).binary(8, "ashr"))
        return self.int16(even, x >> 8, y.binary(8, "ashr"))

    def uint7(self, total: Val, unsigned: Val, signed: Val) -> Val:
        """Does what `uint8` does, for unsigned bytes below 128, such as 4-bit levels. On many CPUs it is shorter."""
        return self.uint8(total, unsigned, signed)

    def bfloat16(self, total: Val, x: Val, y: Val) -> Val:
        """Adds two products of bfloat16 to each lane. It needs AVX-512 BF16."""
        return _intrinsic(f"x86.avx512bf16.dpbf16ps.{total.lanes * 32}", INT32, total, x, y)


class Avx2(DotProducts):
    instructions = "vpmaddubsw, vpmaddwd"

    def uint7(self, total: Val, unsigned: Val, signed: Val) -> Val:
        """`vpmaddubsw` saturates each sum of two products to int16, which is why `uint8` cannot use it."""
        name = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[total.lanes]
        operands = (each.bitcast_to(INT8).llvm for each in (unsigned, signed))
        pairs = Val(call(f"llvm.x86.{name}", total.bitcast_to(INT16).llvm.type, *operands), INT16).to(INT32)
        return pairs.part(0, total.lanes, 2) + pairs.part(1, total.lanes, 2) + total


class Vnni(DotProducts):
    instructions = "vpdpbusd (VNNI)"

    def uint8(self, total: Val, unsigned: Val, signed: Val) -> Val:
        return _intrinsic(f"x86.avx512.vpdpbusd.{total.lanes * 32}", INT32, total, unsigned, signed)


class Neon(DotProducts):
    """Armv8.0, as in a Raspberry Pi 4."""

    instructions = "smlal"


class NeonDotProd(Neon):
    """As in Neoverse N1 and Apple's M1. `sdot` takes both operands as signed."""

    instructions = "sdot"

    def uint8(self, total: Val, unsigned: Val, signed: Val) -> Val:
        """Multiplies x - 128 and then adds 128 times the signed bytes, which the rows of a tile share."""
        lowest = (unsigned.bitcast_to(INT8) & 0) | -128
        return self.uint7(total, unsigned.bitcast_to(INT8) ^ -128, signed) - self.uint7(total & 0, lowest, signed)

    def uint7(self, total: Val, unsigned: Val, signed: Val) -> Val:
        return _intrinsic("aarch64.neon.sdot.v4i32.v16i8", INT8, total, unsigned, signed)


class NeonI8mm(NeonDotProd):
    """As in Neoverse N2 and V1, and Apple's M2."""

    instructions = "sdot, usdot"

    def uint8(self, total: Val, unsigned: Val, signed: Val) -> Val:
        return _intrinsic("aarch64.neon.usdot.v4i32.v16i8", INT8, total, unsigned, signed)


def dot_products(target: Target) -> DotProducts:
    if target.has("neon"):
        return Neon() if not target.has("dotprod") else NeonI8mm() if target.has("i8mm") else NeonDotProd()
    if target.has_vnni:
        return Vnni()
    return Avx2() if target.has("avx512bw" if target.has("avx512f") else "avx2") else DotProducts()


def _intrinsic(name: str, dtype: np.dtype, total: Val, *operands: Val) -> Val:
    """Calls an instruction that takes its operands as vectors of `dtype`."""
    arguments = (each.bitcast_to(dtype).llvm for each in operands)
    return Val(call(f"llvm.{name}", total.llvm.type, total.llvm, *arguments), total.dtype)
