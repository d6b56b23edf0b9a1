"""Defines the kernel language's pointers, with their vector loads and stores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from compiler.codegen.language import Index, Val, as_index, builder, llvm_type, machine, select, vector
from compiler.dtypes import BOOL, INT4, INT64, NIBBLES, UINT8, compute_dtype


@dataclass(frozen=True)
class Span:
    """The consecutive elements that one vector holds. With a `count`, only the first `count` lanes are accessed."""

    start: Index = 0
    lanes: int = 1
    count: Val | None = None


class Pointer:
    """A typed pointer whose offsets count elements.

    Loads convert to the type used for arithmetic (16-bit floats become float32), and stores convert back.
    """

    def __init__(self, llvm: Any, dtype: np.dtype, is_writable: bool = True) -> None:
        self.llvm, self.dtype, self._is_writable = llvm, dtype, is_writable

    @staticmethod
    def at(address: Val, dtype: np.dtype, is_writable: bool = True) -> Pointer:
        kind = llvm_type(_stored(dtype)).as_pointer(machine().address_space)
        return Pointer(builder().inttoptr(address.llvm, kind), dtype, is_writable)

    @property
    def address(self) -> Val:
        return Val(builder().ptrtoint(self.llvm, llvm_type(INT64)), INT64)

    def __add__(self, offset: Index) -> Pointer:
        return Pointer(builder().gep(self.llvm, [as_index(offset).llvm]), self.dtype, self._is_writable)

    def __getitem__(self, offset: Index) -> Val:
        return self.load(Span(offset))

    def load(self, span: Span) -> Val:
        raw = self.load_raw(span)
        if self.dtype in NIBBLES:
            return (raw & 15 ^ 8) - 8 if self.dtype == INT4 else raw & 15
        return raw.to(compute_dtype(self.dtype))

    def load_raw(self, span: Span) -> Val:
        """Loads without converting."""
        return machine().load((self + span.start).llvm, _stored(self.dtype), span.lanes, span.count)

    def gather(self, offsets: Val) -> Val:
        return vector([self[offset] for offset in offsets.split()])

    def store(self, span: Span, value: Val) -> None:
        self.check_writable()
        value, kind = value.broadcast(span.lanes), _stored(self.dtype)
        stored = value.to(kind) & 15 if self.dtype in NIBBLES else value.to(self.dtype).to(kind)
        machine().store((self + span.start).llvm, stored, span.count)

    def check_writable(self) -> None:
        if not self._is_writable:
            raise TypeError(
                "a kernel stores through an `Address`, which is read-only: declare it as an `OutputAddress`"
            )

    def prefetch(self) -> None:
        machine().prefetch(self.llvm)

    def or_else(self, is_valid: Val, other: Pointer) -> Pointer:
        """Selects this pointer if `is_valid`, or else `other`. Kernels use it to read padding without a branch."""
        chosen = select(is_valid, Val(self.llvm, UINT8), Val(other.llvm, UINT8))
        return Pointer(chosen.llvm, self.dtype, self._is_writable and other._is_writable)


def _stored(dtype: np.dtype) -> np.dtype:
    return UINT8 if dtype == BOOL else compute_dtype(dtype) if dtype in NIBBLES else dtype
