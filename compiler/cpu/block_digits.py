"""Splits activations into small integers, so that a CPU's dot-product instructions can multiply them by packed levels.

Each group of consecutive activations is put in block floating point: it gets one power of two as its unit, and each
activation becomes a whole number of units. That number has 24 bits in float32, and 16 at a lower precision. It is
written as signed digits of twice the bits of a level, and each digit's plane is multiplied on its own.

A group is stored as one record of 32-bit words, and the records as [group, row]:

    for each plane, lowest first: the digits at even depths, then those at odd depths, as the levels are unpacked
    for each plane: minus the middle level times the sum of its digits, which is where a dot product starts
    the unit, and the sum of the whole numbers, as float32
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from compiler.codegen.formulas import reduce_lanes
from compiler.codegen.kernel import Address, OutputAddress, Size
from compiler.codegen.language import Val, machine, maximum, minimum, select
from compiler.codegen.memory import Pointer, Span
from compiler.codegen.packed_weights import WORD_BITS
from compiler.cpu.unpacking import EXPONENT_BIAS, EXPONENT_MASK, MANTISSA_BITS
from compiler.dtypes import FLOAT32, INT32
from compiler.graph.primitives import Packing
from compiler.graph.view import View

MAX_GROUP_WORDS = 4  # of levels. Unpacked, they fill eight registers
HEADROOM = 1 << MANTISSA_BITS - 6  # added to the largest magnitude, so that a carry cannot overflow the top digit
MAGNITUDE_MASK = 0x7FFFFFFF


@dataclass(frozen=True)
class DigitFormat:
    packing: Packing
    bits: int  # of a whole number, with its sign

    @staticmethod
    def of(packing: Packing, precision: str) -> DigitFormat:
        return DigitFormat(packing, 24 if precision == "fp32" else 16)

    @property
    def digit_bits(self) -> int:
        return 2 * self.packing.bits

    @property
    def planes(self) -> int:
        return -(-self.bits // self.digit_bits)

    @property
    def group(self) -> int:
        return min(self.packing.block, MAX_GROUP_WORDS * WORD_BITS // self.packing.bits)

    @property
    def level_words(self) -> int:
        """The words that hold a group's levels."""
        return self.group * self.packing.bits // WORD_BITS

    def digits_at(self, plane: int, parity: int = 0) -> int:
        return (plane * 2 + parity) * self.level_words

    def start_at(self, plane: int) -> int:
        return self.digits_at(self.planes) + plane

    @property
    def unit_at(self) -> int:
        return self.start_at(self.planes)

    @property
    def sum_at(self) -> int:
        return self.unit_at + 1

    @property
    def record_words(self) -> int:
        return self.sum_at + 1


@dataclass(frozen=True)
class SplitDigits:
    """A job writes one record. Depths past the end count as zeros."""

    jobs: Size
    rows: Size
    depth: Size
    format: DigitFormat
    x: Pointer
    row_offsets: Pointer
    records: Pointer

    def run(self, job: Val) -> None:
        form = self.format
        first, record = job // self.rows * form.group, self.records + job * form.record_words
        span = Span(first, form.group, minimum(self.depth - first, form.group))
        whole, unit = _block_floating_point((self.x + self.row_offsets[job % self.rows]).load(span), form.bits)
        record.store(Span(form.unit_at), unit.bitcast_to(INT32))
        record.store(Span(form.sum_at), reduce_lanes("add", whole).to(FLOAT32).bitcast_to(INT32))
        for plane in range(form.planes):
            digits = whole.to(np.dtype(f"int{form.digit_bits}"))
            for parity in range(2):
                words = digits.part(parity, form.group // 2, 2).bitcast_to(INT32)
                record.store(Span(form.digits_at(plane, parity), words.lanes), words)
            record.store(Span(form.start_at(plane)), reduce_lanes("add", digits.to(INT32)) * -form.packing.middle)
            whole = (whole - digits).binary(form.digit_bits, "ashr")


def _block_floating_point(x: Val, bits: int) -> tuple[Val, Val]:
    """Returns whole numbers of this many bits, and their unit.

    If the group has an infinity or a NaN, that is its unit, and only such elements are not zero.
    """
    magnitudes = x.bitcast_to(INT32) & MAGNITUDE_MASK  # as integers they keep their order, with NaN above infinity
    largest = reduce_lanes("max", magnitudes)
    exponent = maximum((largest + HEADROOM >> MANTISSA_BITS) - (bits - 2), 1)
    reciprocal = (2 * EXPONENT_BIAS - exponent << MANTISSA_BITS).bitcast_to(FLOAT32)
    signs = select(magnitudes < EXPONENT_MASK, 0, x.bitcast_to(INT32).binary(WORD_BITS - 1, "ashr") | 1)
    is_finite = largest < EXPONENT_MASK
    whole = select(is_finite, machine().math("rint", x * reciprocal).to(INT32), signs)
    return whole, select(is_finite, exponent << MANTISSA_BITS, largest).bitcast_to(FLOAT32)


def split_digits_kernel(x: View, form: DigitFormat) -> tuple[SplitDigits, View]:
    """Returns the kernel and the records that it writes. `x` is float32, with contiguous rows."""
    starts, depth = x.axes(None, -1), x.shape[-1]
    records = View.dense((-(-depth // form.group), starts.size, form.record_words), INT32)
    jobs, offsets = Size(records.size // form.record_words), Address(View.of(starts.offsets()))
    return SplitDigits(jobs, Size(starts.size), Size(depth), form, Address(x), offsets, OutputAddress(records)), records
