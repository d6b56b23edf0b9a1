"""Describes a compiled model as plain data: the cache stores it, and a runtime needs nothing else but the weights."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np

ALIGNMENT = 256  # of every buffer: a whole number of cache lines, and what a GPU's tensor maps need
TAIL_PADDING = 1024  # after the last buffer, since a matrix kernel may read whole vectors past the end of a row


class Region(Enum):
    WEIGHTS = "weights"  # filled once
    COLD_WEIGHTS = "cold weights"  # a CPU's fallback paths and large lookup tables, which are memory-mapped
    ARENA = "arena"  # inputs, outputs and everything between


@dataclass(frozen=True)
class Location:
    region: Region
    offset: int  # in bytes


@dataclass(frozen=True)
class TmaLayout:
    """How Hopper's Tensor Memory Accelerator (TMA) tiles a tensor. Axes are innermost first; strides are in bytes."""

    dtype: str  # by name: a dtype's repr, which the fingerprint hashes, can change when it is pickled
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # of all axes but the innermost
    box: tuple[int, int]  # elements of a row, and rows
    # For im2col mode: where a convolution's first and last windows start, from each end of the image, and its strides.
    lower_corner: tuple[int, ...] = ()
    upper_corner: tuple[int, ...] = ()
    steps: tuple[int, ...] = ()


@dataclass(frozen=True)
class TensorMap:
    """A kernel argument that becomes a TMA descriptor, which can only be encoded once the tensor has an address."""

    place: Location
    tiling: TmaLayout


@dataclass(frozen=True)
class Grid:
    """The launch configuration of a GPU kernel."""

    blocks: int
    threads: int
    shared_bytes: int = 0
    cluster: int = 1  # the blocks in a thread block cluster
    preloads_weights: bool = False  # whether it loads them while earlier kernels still run


@dataclass(frozen=True)
class Step:
    """One kernel launch."""

    code: str  # the hash of its machine code
    arguments: tuple[int | Location | TensorMap, ...]
    grid: Grid | None  # on a GPU
    kind: str
    nodes: tuple[str, ...]
    outputs: tuple[str, ...]  # the model's names for the values that it computes
    after: tuple[int, ...] = ()  # on a GPU, the steps that it waits for
    # A brief step may start before those end (programmatic dependent launch), which saves a microsecond. Its blocks
    # then crowd onto the first free multiprocessors, which would cost a long step more than it saves.
    is_brief: bool = False

    @property
    def label(self) -> str:
        return " + ".join(self.nodes)


@dataclass(frozen=True)
class IndexBounds:
    """The range of indices that a node of the model accepts."""

    lowest: int
    highest: int
    node: str
    problem: str
    elements: np.ndarray | None = None  # the row-major positions of its indices in an input, if they are not all of it


@dataclass(frozen=True)
class Binding:
    """Where a model's input or output lies in the arena. It is row-major."""

    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int
    bounds: tuple[IndexBounds, ...] = ()  # of an input that holds indices
    # If an output may be written elsewhere instead: each step, and which of its arguments, that points into it.
    pointers: tuple[tuple[int, int], ...] = ()

    @cached_property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest allowed value of each element, so that all the bounds are tested at once."""
        lowest, highest = (np.full(self.shape, limit) for limit in (-(2**63), 2**63 - 1))
        for each in self.bounds:
            chosen = slice(None) if each.elements is None else each.elements
            lowest.flat[chosen] = np.maximum(lowest.flat[chosen], each.lowest)
            highest.flat[chosen] = np.minimum(highest.flat[chosen], each.highest)
        return lowest, highest


@dataclass(frozen=True)
class WeightsFile:
    """A cache entry that holds `size` bytes of weights, followed by their checksum."""

    name: str
    size: int


@dataclass(frozen=True)
class Executable:
    inputs: dict[str, Binding]
    outputs: dict[str, Binding]
    index_checks: tuple[tuple[Binding, IndexBounds], ...]  # flags, which a run sets if an index was outside the bounds
    steps: tuple[Step, ...]
    code: dict[str, bytes]  # by hash
    executor: bytes  # on a CPU, the code that runs the steps
    arena_bytes: int
    weights: dict[Region, WeightsFile]
    external_data: dict[str, str]  # the hashes of the files beside the model that it was compiled from
    choices: dict[str, int]  # the candidate that autotuning chose, by the cache key of that choice
