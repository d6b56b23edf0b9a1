"""Division by a kernel's argument in three instructions, not twenty: most of a small job is finding its place.

An argument has 64 bits and a size needs 32, so the upper half carries the size's reciprocal.
"""

from compiler.codegen.language import Divisor, Val
from compiler.cuda import ptx
from compiler.dtypes import INT32


class Reciprocal(Divisor):
    """Exact for dividends from 0 to 2 ** 31 - 1. `gpu.runtime.with_reciprocal` makes the argument."""

    def __init__(self, argument: Val) -> None:
        super().__init__(argument.to(INT32).llvm, INT32)
        self._factor = (argument >> 32).to(INT32)

    def into(self, dividend: Val) -> Val:
        (zeros,) = ptx.asm("clz.b32 $0, $1;", self - 1, results=[INT32], pure=True)
        (high,) = ptx.asm("mul.hi.u32 $0, $1, $2;", dividend, self._factor, results=[INT32], pure=True)
        return (high + dividend) >> (32 - zeros)
