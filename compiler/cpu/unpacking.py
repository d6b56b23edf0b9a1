"""Turns vectors of packed words into float32, with no shuffle and no conversion instruction.

A float32 whose exponent is 23 - p counts whole numbers from bit p of its mantissa. So a level that starts at bit p
becomes the float 2 ** (23 - p) + level once the other bits are masked and that exponent is set. One AND does both, if
the word's exponent bits were all set first. One subtraction then removes the power of two and the zero point, exactly.
"""

from collections.abc import Iterator

from compiler.codegen.language import Val, loop
from compiler.codegen.memory import Pointer, Span
from compiler.codegen.packed_weights import PackedWeights
from compiler.cpu.microkernel import CACHE_LINE
from compiler.dtypes import FLOAT32, INT32
from compiler.graph.primitives import Packing

MANTISSA_BITS, EXPONENT_BIAS, EXPONENT_MASK = 23, 127, 0x7F800000
HALF_WORD = 16  # bits. The upper half is shifted down, since it overlaps the exponent
PREFETCH_WORDS = 1024  # a page ahead, since the hardware's prefetcher stops at the end of each


def streamed_words(weights: PackedWeights, panel: Val, word: Val) -> Pointer:
    """Returns the address of one word of a panel's rows, and prefetches what a pass over the panel reads later."""
    words = weights.words(panel, word)
    for offset in range(0, weights.panel, CACHE_LINE // INT32.itemsize):
        (words + PREFETCH_WORDS + offset).prefetch()
    return words


def centred_levels(words: Val, zeros: Val | None, packing: Packing) -> Iterator[Val]:
    """Yields level - zero point for each step of depth that the words hold."""
    for half in (words, words >> HALF_WORD):
        primed = half | EXPONENT_MASK
        for place in range(0, HALF_WORD, packing.bits):
            power = MANTISSA_BITS - place
            mask = (EXPONENT_BIAS + power << MANTISSA_BITS) | ((1 << packing.bits) - 1 << place)
            biased = (primed & mask).bitcast_to(FLOAT32)
            if zeros is None:
                yield biased - (2**power + packing.middle)
            elif zeros.dtype == FLOAT32:  # a fraction would be lost beside the power of two
                yield biased - 2**power - zeros
            else:
                yield biased - (zeros.to(FLOAT32) + 2**power)


def dequantise_panel(weights: PackedWeights, panel: Val, start: Val, end: Val, wide: Pointer, lanes: int) -> None:
    """Writes the depths from `start` to `end` of a panel to `wide` as [depth, row], in whole words."""
    for depth in loop(start, end, weights.levels_per_word):
        words = streamed_words(weights, panel, depth // weights.levels_per_word)
        for row in range(0, weights.panel, lanes):
            scales, zeros = weights.parameters(panel, depth // weights.packing.block, Span(row, lanes))
            for step, levels in enumerate(centred_levels(words.load(Span(row, lanes)), zeros, weights.packing)):
                wide.store(Span((depth + step) * weights.panel + row, lanes), levels * scales)
