"""The CPU's vector-matrix product (GEMV) with packed weights, which is most of a language model's decode step.

A job multiplies one row of activations by one panel, and reads the panel's words once, from first to last. Each lane
sums one column of the output, so every vector is full and none is ever reduced across its lanes. The levels are
unpacked in registers, and each block's sum is scaled once.
"""

from __future__ import annotations

from dataclasses import dataclass

from compiler.codegen.epilogue import Epilogue
from compiler.codegen.kernel import Address, Size
from compiler.codegen.language import Val, loop, minimum
from compiler.codegen.memory import Pointer, Span
from compiler.codegen.packed_weights import PackedWeights
from compiler.cpu.microkernel import MicroKernel
from compiler.cpu.unpacking import centred_levels, streamed_words
from compiler.graph.view import View

MAX_GEMV_ROWS = 3  # with more, it is faster to unpack each panel once, in the GEMM kernel
CHAINS = 4  # independent sums, which hide the latency of a multiply-add


@dataclass(frozen=True)
class PackedGemv:
    jobs: Size
    rows: Size
    columns: Size
    tile: MicroKernel
    x: Pointer  # float32, in whole blocks
    row_offsets: Pointer
    weights: PackedWeights
    epilogue: Epilogue

    def run(self, job: Val) -> None:
        panel, row = job // self.rows, job % self.rows
        tile, x = self.tile, self.x + self.row_offsets[row]
        (totals,) = tile.zeros(1)
        for block in loop(0, self.weights.blocks):
            for total, product in zip(totals, self._block_products(x, panel, block), strict=True):
                total.set(total.get() + product)
        sums, left = tile.stack_buffer(1), panel * tile.width
        for total, cell in tile.cells([totals], 0):
            sums.store(cell, total.get())
        tile.finish(self.epilogue.row(row), sums, left, minimum(self.columns - left, tile.width))

    def _block_products(self, x: Pointer, panel: Val, block: Val) -> list[Val]:
        """Returns one block's share of the result, for each vector of the panel."""
        weights, tile = self.weights, self.tile
        columns = [Span(start, tile.lanes) for start in range(0, tile.width, tile.lanes)]
        scales, zeros = zip(*(weights.parameters(panel, block, span) for span in columns), strict=True)
        chains = tile.zeros(-(-CHAINS // tile.vectors))
        first = block * weights.words_per_block
        for word in loop(first, first + weights.words_per_block):
            words = streamed_words(weights, panel, word)
            steps = [
                centred_levels(words.load(span), zero, weights.packing)
                for span, zero in zip(columns, zeros, strict=True)
            ]
            for step, levels in enumerate(zip(*steps, strict=True)):
                factor = x[word * weights.levels_per_word + step]
                for total, level in zip(chains[step % len(chains)], levels, strict=True):
                    total.set(factor * level + total.get())
        return [
            sum((chain.get() for chain in others), start=total.get()) * scale
            for scale, total, *others in zip(scales, *chains, strict=True)
        ]


def packed_gemv_kernel(
    x: View, weights: PackedWeights, columns: int, tile: MicroKernel, epilogue: Epilogue
) -> PackedGemv:
    starts = x.axes(None, -1)
    jobs, offsets = Size(starts.size * -(-columns // tile.width)), Address(View.of(starts.offsets()))
    return PackedGemv(jobs, Size(starts.size), Size(columns), tile, Address(x), offsets, weights, epilogue)
