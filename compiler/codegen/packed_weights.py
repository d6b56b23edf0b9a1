"""Lays out packed 4- and 8-bit weights for the kernels that read them.

The levels are read as 32-bit words, each of which holds consecutive steps of depth of one row, lowest bits first. Rows
are interleaved in panels, so that one vector load takes the same word of consecutive rows:

    levels[panel, word, row]        scales[panel, block, row]        zeros[panel, block, row]

Each target chooses one panel width for all of its layers. A width of 1 is the order of the file.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from compiler.codegen.gemm_layout import zero_padded
from compiler.codegen.kernel import Address, Size
from compiler.codegen.language import Index, Val, as_index
from compiler.codegen.memory import Pointer, Span
from compiler.dtypes import INT32
from compiler.graph.primitives import Packing
from compiler.graph.view import View

WORD_BITS = 32


@dataclass(frozen=True)
class PackedWeights:
    """Packed weights as a kernel's argument. The last panel is padded with rows whose scales are zero."""

    packing: Packing
    panel: int  # rows
    blocks: Index  # of one row
    levels: Pointer
    scales: Pointer
    zeros: Pointer | None = None

    @staticmethod
    def of(packing: Packing, levels: View, scales: View, zeros: View | None = None) -> PackedWeights:
        """Takes the views that `interleaved` made."""
        _, blocks, panel = scales.shape
        points = Address(zeros) if zeros else None
        return PackedWeights(packing, panel, Size(blocks), Address(levels), Address(scales), points)

    @property
    def levels_per_word(self) -> int:
        return WORD_BITS // self.packing.bits

    @property
    def words_per_block(self) -> int:
        return self.packing.block // self.levels_per_word

    def words(self, panel: Val, word: Index) -> Pointer:
        """Returns the address of this word of the panel's first row. The other rows' words follow it."""
        return self.levels + (panel * self.blocks * self.words_per_block + word) * self.panel

    def parameters_at(self, panel: Val, block: Index) -> Val:
        """Returns the offset of this block's scale and zero point for the panel's first row."""
        return (panel * self.blocks + as_index(block)) * self.panel

    def parameters(self, panel: Val, block: Index, rows: Span) -> tuple[Val, Val | None]:
        """Loads the scales of one block for some rows of a panel, and their zero points if the weights have any."""
        start = self.parameters_at(panel, block)
        return (self.scales + start).load(rows), (self.zeros + start).load(rows) if self.zeros else None


def interleaved(matrix: np.ndarray, panel: int) -> View:
    """Lays out [n, m] as [n / panel, m, panel]. The data is only rearranged when the weights are saved."""
    data = zero_padded(matrix, 0, panel).reshape(-1, panel, matrix.shape[1]).transpose(0, 2, 1)
    view = View.dense(data.shape, data.dtype)
    view.buffer.data = data
    return view


def as_words(levels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(levels).view(INT32)
