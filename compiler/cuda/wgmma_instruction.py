"""Spells Hopper's `wgmma` instruction, and the descriptors through which it reads shared memory."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from compiler.codegen.language import Val, Var, constant, vector
from compiler.cuda import ptx
from compiler.cuda.fragments import as_fragments
from compiler.dtypes import FLOAT32, HALVES, INT32, INT64, UINT8, accumulator_dtype

STEP_BYTES = 32  # the depth of one instruction
SWIZZLES = {128: 1, 64: 2, 32: 3}  # a matrix descriptor's code for each width of a row


def matrix_descriptor(address: Val, row_bytes: int, offset: int) -> Val:
    """Encodes the descriptor of a shared-memory matrix with TMA's swizzle. Its fields count 16 bytes."""
    upper = np.uint32(SWIZZLES[row_bytes] << 30 | 8 * row_bytes // 16).view(INT32)
    lower = (address >> 4 & 0x3FFF) + (1 << 16 | offset >> 4)
    return vector([lower, constant(int(upper), INT32)]).bitcast_to(INT64)


def wgmma_text(dtype: np.dtype, sums: int, a: str, b: str, adds: bool, transposes_b: bool = False) -> str:
    """The sums are the statement's first operands. `a` names a descriptor, or a list of four registers."""
    types, flags = "s32.u8.s8", [adds]
    if dtype != UINT8:
        types, flags = "f32" + f".{ptx.TYPE_NAMES[dtype]}" * 2, [adds, True, True]  # neither operand is negated
    if dtype in HALVES:
        flags += [transposes_b] if a.startswith("{") else [False, transposes_b]
    operands = ", ".join([ptx.registers(0, sums), a, b, *(str(int(flag)) for flag in flags)])
    return f"wgmma.mma_async.sync.aligned.m64n{2 * sums}k{STEP_BYTES // dtype.itemsize}.{types} {operands};"


def left_fragments(rows: Sequence[Sequence[Val]]) -> list[list[Val]]:
    """Makes the left operand of each instruction from the vectors of a thread's two rows."""
    upper, lower = (vector([*chain(*(x.split() for x in row))]).bitcast_to(INT32).split() for row in rows)
    words = [*chain(*zip(upper, lower, strict=True))]
    return as_fragments([*map(ptx.round_to_tf32, words)] if rows[0][0].dtype == FLOAT32 else words)


def multiply_registers(
    dtype: np.dtype,
    lefts: Sequence[Sequence[Val]],
    rights: Sequence[Val],
    sums: Sequence[Val] | int,
    transposes_b: bool = False,
) -> list[Val]:
    """Multiplies fragments in registers by matrices in shared memory, and waits. Adds to the sums, or starts this many.

    It is one assembly statement, so that the compiler cannot put a register write between the fence and the WGMMA.
    """
    count, totals = (sums, ()) if isinstance(sums, int) else (len(sums), sums)
    first_right = count + 4 * len(lefts)
    steps = [
        wgmma_text(
            dtype, count, ptx.registers(count + 4 * i, 4), f"${first_right + i}", bool(totals or i), transposes_b
        )
        for i in range(len(lefts))
    ]
    end = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
    text, words = " ".join(["wgmma.fence.sync.aligned;", *steps, end]), [word for left in lefts for word in left]
    return ptx.asm(text, *words, *rights, results=[accumulator_dtype(dtype)] * (count - len(totals)), updates=totals)


def multiply_into(
    totals: Sequence[Var],
    dtype: np.dtype,
    lefts: Sequence[Sequence[Val]],
    rights: Sequence[Val],
    transposes_b: bool = False,
) -> None:
    sums = multiply_registers(dtype, lefts, rights, [total.get() for total in totals], transposes_b)
    for total, value in zip(totals, sums, strict=True):
        total.set(value)
