"""Multiplies packed weights in integers, for the GEMV kernel: their levels by the digits of block_digits.py.

A slice of the depth is one group of digits. Its levels are unpacked into registers once for all rows, and its exact
sums are converted and scaled once.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from compiler.codegen.kernel import Address, Size
from compiler.codegen.language import Val, loop
from compiler.codegen.memory import Pointer, Span
from compiler.codegen.packed_weights import WORD_BITS, PackedWeights
from compiler.cpu.block_digits import DigitFormat
from compiler.cpu.gemv import prefetch_ahead
from compiler.cpu.microkernel import MicroKernel
from compiler.dtypes import FLOAT32
from compiler.graph.view import View
from compiler.target import Target

VECTORS = 2  # of a panel that are multiplied together, and so share each load of digits
SCALING_COST = 1.3  # of converting and scaling each group's sums, as a factor on the dot products
UNPACKING_ROWS = 8  # the GEMM kernel takes as long to turn the weights into floats as to multiply this many rows


def suits_integers(rows: int, form: DigitFormat, target: Target) -> bool:
    """Says whether these operands are faster than the GEMM kernel, by counting instructions for each of its FMAs."""
    if form.packing.bits == 8:  # instructions for each dot product
        instructions = 1 if target.has_vnni else 2
    else:
        instructions = 1 if target.has_vnni or target.has("dotprod") else 2 if target.has("avx2") else 4
    cost = form.planes * form.digit_bits / WORD_BITS * instructions * SCALING_COST
    return rows * cost < rows + UNPACKING_ROWS


@dataclass(frozen=True)
class PackedOperands:
    format: DigitFormat
    records: Pointer
    slices: Size
    rows: Size
    weights: PackedWeights

    @staticmethod
    def of(form: DigitFormat, records: View, weights: PackedWeights) -> PackedOperands:
        groups, rows, _ = records.shape
        return PackedOperands(form, Address(records), Size(groups), Size(rows), weights)

    def add_slice(self, tile: MicroKernel, sums: Pointer, top: Val, rows: Val, panel: Val, number: Val) -> None:
        form, weights, width = self.format, self.weights, math.gcd(tile.vectors, VECTORS) * tile.lanes
        records = self.records + (number * self.rows + top) * form.record_words
        block, first = number // (form.packing.block // form.group), weights.words(panel, number * form.level_words)
        prefetch_ahead(first, form.level_words * tile.width)
        prefetch_ahead(weights.scales + weights.parameters_at(panel, block), tile.width)
        for left in loop(0, tile.width, width):
            columns = [Span(left + start, tile.lanes) for start in range(0, width, tile.lanes)]
            levels = [self._levels(first, span) for span in columns]
            scales, zeros = zip(*(weights.parameters(panel, block, span) for span in columns), strict=True)
            for row in loop(0, rows):
                record, totals = records + row * form.record_words, sums + row * tile.width
                products = self._products(tile, record, levels, zeros)
                for span, product, scale in zip(columns, products, scales, strict=True):
                    totals.store(span, product * scale + totals.load(span))

    def _levels(self, first: Pointer, columns: Span) -> list[Val]:
        """Returns a group's levels at even depths and then those at odd depths, each as wide as a digit."""
        bits = self.format.packing.bits
        words = [(first + word * self.weights.panel).load(columns) for word in range(self.format.level_words)]
        mask = sum((1 << bits) - 1 << place for place in range(0, WORD_BITS, 2 * bits))
        return [word >> shift & mask for shift in (0, bits) for word in words]

    def _products(
        self, tile: MicroKernel, record: Pointer, levels: list[list[Val]], zeros: tuple[Val | None, ...]
    ) -> list[Val]:
        """Returns a group's sum of activation times (level - zero point), for each vector of columns."""
        form, planes = self.format, range(self.format.planes)
        starts = [record[form.start_at(plane)].broadcast(tile.lanes) for plane in planes]
        digits = [
            [record[form.digits_at(plane) + word].broadcast(tile.lanes) for word in range(2 * form.level_words)]
            for plane in planes
        ]
        multiply = tile.dots.uint4_tile if form.packing.bits == 4 else tile.dots.int16_tile
        unit, activations = (record[place].bitcast_to(FLOAT32) for place in (form.unit_at, form.sum_at))
        products = []
        for (*lower, highest), zero in zip(multiply(starts, levels, digits), zeros, strict=True):
            total = highest.to(FLOAT32)
            for plane in reversed(lower):
                total = total * 2**form.digit_bits + plane.to(FLOAT32)
            if zero is not None:
                total = (form.packing.middle - zero.to(FLOAT32)) * activations + total
            products.append(total * unit)
        return products
