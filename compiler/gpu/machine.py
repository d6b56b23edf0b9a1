"""Declares the kernel language's GPU primitives, which CUDA and ROCm each implement.

On a GPU, a vector is the few elements that one thread loads or stores at once. A warp, which AMD calls a wave, is the
32 or 64 threads that run in lockstep.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from compiler.codegen.language import Divisor, MachineDefaults, Val, builder, llvm_type, machine, vector
from compiler.codegen.memory import Pointer
from compiler.dtypes import HALVES, INT32

GLOBAL_MEMORY, SHARED_MEMORY = 1, 3  # LLVM's address spaces, the same for NVIDIA and AMD
CHUNK = 16  # bytes in a chunk: the widest load or store of one thread


class GpuMachine(MachineDefaults, ABC):
    """The vendor-neutral part of a GPU's `Machine`. A subclass adds its vendor's instructions and arithmetic."""

    index: np.dtype = INT32
    address_space = GLOBAL_MEMORY
    warp: int
    _may_move_loads = True

    @abstractmethod
    def thread_index(self) -> Val:
        """Returns threadIdx.x. Blocks and grids are always one-dimensional."""

    @abstractmethod
    def block_index(self) -> Val:
        """Returns blockIdx.x."""

    @abstractmethod
    def barrier(self) -> None:
        """Waits for the whole block, and makes its writes to shared memory visible (`__syncthreads`)."""

    @abstractmethod
    def await_inputs(self) -> None:
        """Waits for the kernels that this one depends on. Every kernel must call it before it touches the arena."""

    @abstractmethod
    def shuffle_xor_word(self, word: Val, distance: int) -> Val:
        """Implements `shuffle_xor` for one 32-bit word."""

    @abstractmethod
    def leading_zeros(self, word: Val) -> Val: ...

    @abstractmethod
    def multiply_high(self, a: Val, b: Val) -> Val:
        """Returns the upper 32 bits of the product of two unsigned words."""

    @abstractmethod
    def combine_pairs(self, operation: str, a: Val, b: Val) -> Val:
        """Applies `sub` or `mul` to two words that each hold a pair of float16, and rounds to float16."""

    def mask_and_set(self, word: Val, mask: int, bits: int) -> Val:
        return word & mask | bits

    def stream(self, source: Pointer, words: int) -> Val:
        """Loads constant words that no other thread reads, so that they need not stay in a cache."""
        return self.load(source.llvm, INT32, words, None)

    def start_dependents(self) -> None:
        """Lets the next kernel start already, up to its own wait. Otherwise it starts after this one's wait."""

    @contextmanager
    def loading_in_order(self) -> Iterator[None]:
        """Emits coherent loads. The assembler would move read-only ones to the other side of `await_inputs`."""
        self._may_move_loads = False
        yield
        self._may_move_loads = True

    def size(self, argument: Val) -> Val:
        return MagicDivisor(argument)

    def load(self, pointer: Any, dtype: np.dtype, lanes: int, count: Val | None) -> Val:
        assert count is None
        space = pointer.type.addrspace
        pointer = builder().bitcast(pointer, _access_type(dtype, lanes).as_pointer(space))
        value = builder().load(pointer, align=min(lanes * dtype.itemsize, CHUNK))
        if space == GLOBAL_MEMORY and self._may_move_loads:  # no kernel reads back what it writes to global memory
            value.set_metadata("invariant.load", builder().module.add_metadata([]))
        return Val(builder().bitcast(value, llvm_type(dtype, lanes)), dtype)

    def store(self, pointer: Any, value: Val, count: Val | None) -> None:
        assert count is None
        moved = _access_type(value.dtype, value.lanes)
        pointer = builder().bitcast(pointer, moved.as_pointer(pointer.type.addrspace))
        alignment = min(value.lanes * value.dtype.itemsize, CHUNK)
        builder().store(builder().bitcast(value.llvm, moved), pointer, align=alignment)

    def shuffle_xor(self, x: Val, distance: int) -> Val:
        words = x.to(INT32) if is_subword(x) else x.bitcast_to(INT32)
        theirs = vector([self.shuffle_xor_word(word, distance) for word in words.split()])
        return theirs.to(x.dtype) if is_subword(x) else theirs.bitcast_to(x.dtype)


class MagicDivisor(Divisor):
    """Divides by a kernel argument with a magic-number multiplication: three instructions instead of twenty.

    That matters because a small job spends most of its time on index arithmetic. An argument has 64 bits and a size
    needs only 32, so `with_magic_multiplier` passes the multiplier in the upper half. The result is exact for dividends
    from 0 to 2 ** 31 - 1.
    """

    def __init__(self, argument: Val) -> None:
        super().__init__(argument.to(INT32).llvm, INT32)
        self._factor = (argument >> 32).to(INT32)

    def divide(self, dividend: Val) -> Val:
        zeros = gpu().leading_zeros(self - 1)
        return (gpu().multiply_high(dividend, self._factor) + dividend) >> (32 - zeros)


def gpu() -> GpuMachine:
    current = machine()
    assert isinstance(current, GpuMachine)
    return current


def shared_variable() -> Any:
    """Returns the block's dynamic shared memory as an LLVM variable, aligned for CUDA's 128-byte swizzle."""
    module = builder().module
    if "shared_memory" not in module.globals:
        memory = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), 0), "shared_memory", addrspace=SHARED_MEMORY)
        memory.align = 1024
    return module.globals["shared_memory"]


def is_subword(x: Val) -> bool:
    return x.dtype.itemsize < 4


def _access_type(dtype: np.dtype, lanes: int) -> Any:
    """Returns the LLVM type of a load or store. 16-bit floats move in packed pairs, which is also how they convert."""
    return llvm_type(INT32, lanes // 2) if dtype in HALVES and lanes > 1 else llvm_type(dtype, lanes)
