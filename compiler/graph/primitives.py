"""Defines the primitives: the only operations that a back end has to implement.

Shapes are in ONNX's axis order (NCHW). The order in memory is chosen later, by `choose_layouts`.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from compiler.graph.formula import Formula

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Reshape:
    """The same elements in row-major order, under the output's shape."""


@dataclass(frozen=True)
class Transpose:
    order: Shape


@dataclass(frozen=True)
class Slice:
    """Takes as many elements along each axis as the output has, from `starts` at intervals of `steps`."""

    starts: Shape
    steps: Shape


@dataclass(frozen=True)
class Expand:
    """Broadcast to the output's shape."""


@dataclass(frozen=True)
class Map:
    """A formula at every point of `space`, to which the inputs broadcast.

    The formula's reductions run along `axes`, so this one primitive is elementwise arithmetic, reduction and
    normalisation. The output's shape is `space`, or `space` with ones at `axes`.
    """

    formula: Formula
    space: Shape
    axes: Shape = ()


@dataclass(frozen=True)
class Extremes:
    """Splits a float32 tensor into parts, in any way, and gives the lowest and the highest of each, with zero included.

    The output holds these pairs one after another. A part with a NaN gives a NaN for one of them. Only a CPU has it.
    """


@dataclass(frozen=True)
class Gather:
    """Inputs: a table, and indices into its `axis`. Negative ones count from the end."""

    axis: int


@dataclass(frozen=True)
class Concat:
    axis: int


@dataclass(frozen=True)
class MatMul:
    """[..., m, k] times [..., k, n]; the leading axes broadcast.

    Here and in a convolution, the operands are both floats, or both `QUANTISED_DTYPE` with an int32 result.
    """


PACKED_BITS = (4, 8)
PACKED_BLOCKS = (16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Packing:
    """The format of a constant matrix [n, k] of weights that are quantised in blocks along k. It takes these inputs:

    * levels, uint8 [n, blocks * block * bits / 8]: unsigned integers. Of two in one byte, the low half comes first;
    * scales, [n, blocks], in float32 or a 16-bit float;
    * optionally zero points, [n, blocks], in uint8 (one in each byte) or a float. The default is `middle`.

    A weight is (level - zero point) * scale. There are ceil(k / block) blocks, and levels past k mean nothing.
    """

    bits: int  # one of PACKED_BITS
    block: int  # one of PACKED_BLOCKS

    @property
    def middle(self) -> int:
        return 1 << self.bits - 1

    @property
    def block_bytes(self) -> int:
        return self.block * self.bits // 8


@dataclass(frozen=True)
class PackedMatMul:
    """Floats [..., k] times the transpose of packed weights [n, k], which gives [..., n]. It sums in float32.

    Inputs: the floats, then those of the `Packing`. A target may reorder the weights but never expands them, and the
    order depends on the weights alone. Every reader of equal weights, `PackedGather` included, thus shares one copy.
    """

    packing: Packing


@dataclass(frozen=True)
class PackedGather:
    """Looks up rows of packed weights [n, k], which gives floats [*indices, k]. Negative indices count from the end.

    Inputs: the indices, then those of the `Packing`.
    """

    packing: Packing


@dataclass(frozen=True)
class Window:
    """How a window slides over each spatial axis. The output's shape says where it stops."""

    sizes: Shape
    strides: Shape
    dilations: Shape
    pads: Shape  # before the first element


@dataclass(frozen=True)
class Conv:
    """Inputs: an image [batch, channels, *space], and weights [filters, channels / groups, *window]."""

    window: Window
    groups: int
    real_taps: bytes = b""  # a packed mask of the model's own weights, if the compiler added zeros among them

    def with_real_taps(self, is_real: np.ndarray) -> "Conv":
        """Mark the zeros that the compiler added to the weights. Kernels must not let them spread a NaN.

        `is_real` has the weights' shape, and is false for each added zero.
        """
        return self if is_real.all() else replace(self, real_taps=np.packbits(is_real).tobytes())

    def real_weights(self, shape: Shape) -> np.ndarray:
        if not self.real_taps:
            return np.ones(shape, bool)
        return np.unpackbits(np.frombuffer(self.real_taps, np.uint8), count=math.prod(shape)).reshape(shape).view(bool)


@dataclass(frozen=True)
class Pool:
    """Reduces each channel's window by `add` or `max`, ignoring the padding."""

    window: Window
    operation: str


@dataclass(frozen=True)
class Attention:
    """softmax(scores(q @ k, *others)) @ v, for the inputs q, k, v and others, such as a mask. k comes transposed.

    On a GPU, k and v may have fewer heads than q. Each then serves a run of consecutive query heads (GQA).
    """

    scores: Formula


@dataclass(frozen=True)
class CacheWrite:
    """A KV cache with new keys or values written into it.

    Inputs: the cache [batch, heads, capacity, depth], the update [batch, heads, tokens, depth], and the int32 starts
    [batch]. Token t of sequence b goes to the position starts[b] + t, and is dropped if that is outside the cache.

    Like every primitive it gives a new value. If nothing else reads the old one, the two share a buffer, and only the
    update is written.
    """


@dataclass(frozen=True)
class CachedAttention:
    """softmax(scale * q @ k.T) @ v over the positions that are present in a KV cache. The others are never read.

    Inputs: the queries [batch, heads, tokens, depth], the keys and the values [batch, kv heads, capacity, depth], and
    the int32 starts and lengths [batch]. Each kv head serves a run of consecutive query heads (GQA).

    Query t of sequence b is at the position starts[b] + t, which may be outside the cache. It sees the keys before
    lengths[b], which is clamped to between 0 and the capacity. A query that sees no key gives zeros.
    """

    scale: float
    is_causal: bool = True  # whether a query sees no key after its own position
    window: int = 0  # unless 0, a query sees no key this far or further before its own position
    softcap: float = 0.0  # unless 0, each scaled score s becomes softcap * tanh(s / softcap)


ViewPrimitive = Reshape | Transpose | Slice | Expand
Product = MatMul | PackedMatMul | Conv | Attention | CachedAttention
Primitive = ViewPrimitive | Product | Map | Extremes | Gather | PackedGather | Concat | Pool | CacheWrite
