"""Finds, while a kernel runs, which positions of a KV cache a query sees.

The starts and lengths are read from device memory, so one launch serves every position. Whatever they hold, no range
reaches outside the cache.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from compiler.codegen.kernel import Size
from compiler.codegen.language import Index, Val, as_index, maximum, minimum, select
from compiler.codegen.memory import Span
from compiler.codegen.operands import Operand
from compiler.codegen.schedule import view_of
from compiler.dtypes import INT32, INT64
from compiler.gpu.attention_base import KeyRange
from compiler.graph.graph import Node
from compiler.graph.primitives import CachedAttention


@dataclass(frozen=True)
class VisibleKeys:
    """The first `length` keys of one sequence, and the rule by which its queries see them."""

    start: Val  # the position of the first query, in 64 bits so that no sum overflows
    length: Val
    is_causal: bool
    window: Index | None

    def of_token(self, token: Val) -> KeyRange:
        """Returns the first key that the query sees, and the one after its last. Neither falls as `token` rises."""
        after = self.start + token + 1
        end = _clamp(after, self.length) if self.is_causal else self.length
        return 0 if self.window is None else _clamp(after - self.window, end), end

    def split(self, tokens: tuple[Val, Val], number: Val, splits: Index, step: int) -> tuple[Val, VisibleKeys]:
        """Cuts the keys that a range of tokens sees into equal splits of whole steps, and returns one of them.

        The result is the split's first position, and its keys counted from there. An empty split starts at 0.
        """
        first, end = as_index(self.of_token(tokens[0])[0]), self.of_token(tokens[1])[1]
        share = ((end - first + (step - 1)) // step + splits - 1) // splits * step
        offset = first.to(INT64) + number.to(INT64) * share
        length = _clamp(end - offset, share)
        return select(length > 0, offset.to(INT32), 0), replace(self, start=self.start - offset, length=length)


@dataclass(frozen=True)
class CachePositions:
    """The kernel arguments that say where each sequence stands."""

    starts: Operand
    lengths: Operand
    capacity: Index
    is_causal: bool
    window: Index | None

    @staticmethod
    def of(node: Node, op: CachedAttention) -> CachePositions:
        starts, lengths = (Operand.of(view_of(value)) for value in node.inputs[3:])
        window = Size(min(op.window, np.iinfo(INT32).max)) if op.window else None
        return CachePositions(starts, lengths, Size(node.inputs[1].shape[2]), op.is_causal, window)

    def read(self, sequence: Val) -> VisibleKeys:
        """Loads a sequence's start and length. Earlier kernels compute them, so `await_inputs` must come first."""
        start, length = (operand.load(Span(sequence)) for operand in (self.starts, self.lengths))
        return VisibleKeys(start.to(INT64), _clamp(length, self.capacity), self.is_causal, self.window)


def _clamp(x: Val, highest: Index) -> Val:
    return minimum(maximum(x, 0), highest).to(INT32)
