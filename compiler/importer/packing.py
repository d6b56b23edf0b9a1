"""Brings block-quantised constants into the one format that the packed primitives read (`Packing`)."""

import numpy as np

from compiler.dtypes import FLOAT32, UINT8, compute_dtype
from compiler.graph.graph import Value
from compiler.graph.primitives import PACKED_BLOCKS, PackedGather, PackedMatMul, Packing
from compiler.importer.builder import Builder, check_indices, require


def to_bytes(levels: np.ndarray, bits: int) -> np.ndarray:
    """Pack each row of a matrix of uint8 levels, the first of two in the low half of a byte."""
    if bits == 8:
        return np.ascontiguousarray(levels)
    packed = levels[:, ::2].copy()
    packed[:, : levels.shape[1] // 2] |= levels[:, 1::2] << 4
    return packed


def from_bytes(packed: np.ndarray, bits: int, count: int) -> np.ndarray:
    """Return the first `count` levels of each row of bytes."""
    levels = packed if bits == 8 else np.stack([packed & 15, packed >> 4], axis=-1).reshape(len(packed), -1)
    return levels[:, :count]


def unsigned_levels(integers: np.ndarray, bits: int) -> np.ndarray:
    """Return 4- or 8-bit integers as uint8. Signed ones are shifted up by half their range."""
    levels = integers.view(UINT8) & (1 << bits) - 1
    if compute_dtype(integers.dtype).kind == "i":
        levels ^= 1 << bits - 1
    return levels


def can_pack(depth: int, block: int) -> bool:
    """Whether the kernels have a block size that divides these blocks of a row."""
    return block >= depth or block % min(PACKED_BLOCKS) == 0


class PackedMatrix:
    """Constant weights [rows, depth] that stay quantised, and the primitives that read them."""

    def __init__(
        self, levels: np.ndarray, scales: np.ndarray, zeros: np.ndarray | None, bits: int, block: int, depth: int
    ) -> None:
        """Take the inputs of a `Packing`, except that the block may have any size and the last may be cut short."""
        require(compute_dtype(scales.dtype) == FLOAT32, f"its scales are {scales.dtype}")
        self.rows, self.depth = len(levels), depth
        self._packing = packing = Packing(bits, _kernel_block(depth, block, bits, scales.itemsize))
        starts = np.arange(0, depth, packing.block)
        if missing := max(len(starts) * packing.block_bytes - levels.shape[1], 0):
            levels = np.pad(levels, [(0, 0), (0, missing)])
        parameters = [scales] if zeros is None or (zeros == packing.middle).all() else [scales, zeros]
        if packing.block != block:
            parameters = [each[:, starts // block] for each in parameters]
        self._inputs = [*map(Value.of, (levels[:, : len(starts) * packing.block_bytes], *parameters))]

    def multiply(self, b: Builder, x: Value) -> Value:
        """Return `x` times the transpose of this matrix."""
        require(
            x.shape[-1:] == (self.depth,), f"the shapes {x.shape} and {(self.depth, self.rows)} cannot be multiplied"
        )
        require(compute_dtype(x.dtype) == FLOAT32, f"it cannot multiply {x.dtype}")
        return b.emit(PackedMatMul(self._packing), [x, *self._inputs], (*x.shape[:-1], self.rows), x.dtype)

    def gather(self, b: Builder, indices: Value, dtype: np.dtype) -> Value:
        check_indices(indices, self.rows)
        return b.emit(PackedGather(self._packing), [indices, *self._inputs], (*indices.shape, self.depth), dtype)


def _kernel_block(depth: int, block: int, bits: int, scale_bytes: int) -> int:
    """Choose the block size that the kernels use: the file's own, or else the one that takes the fewest bytes."""
    if block in PACKED_BLOCKS:
        return block
    fitting = [size for size in PACKED_BLOCKS if block >= depth or block % size == 0]
    return min(fitting, key=lambda size: -(-depth // size) * (size * bits // 8 + scale_bytes))
