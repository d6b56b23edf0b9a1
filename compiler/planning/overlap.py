"""Builds the dependency graph of a GPU's steps, so that small kernels on parallel branches can run concurrently."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from compiler.graph.graph import Node
from compiler.graph.primitives import Attention, CachedAttention, CacheWrite, Conv, MatMul, PackedMatMul
from compiler.graph.view import Buffer

REORDER_WINDOW = 24  # how many earlier steps a step may overtake. More would keep more buffers live at once
BRIEF_MULTIPLY_ADDS, BRIEF_ELEMENTS = 330e6, 1e6
OWNER_MULTIPLY_ADDS: dict[type, float] = {MatMul: 2e9, Conv: 8e9, PackedMatMul: math.inf}  # as measured on Hopper


@dataclass(frozen=True)
class Overlap:
    after: list[tuple[int, ...]]  # for each step, the fewest steps that it must wait for
    until: list[int]  # for each step, the last one that may run beside it

    def held(self, uses: Sequence[Sequence[Buffer]]) -> list[list[Buffer]]:
        """Return the buffers that are live at each step: its own, and those of earlier steps that may still run."""
        held = [[*used] for used in uses]
        for used, last in zip(uses, self.until, strict=True):
            held[last] += used
        return held

    def runs_alone(self, step: int) -> bool:
        """Whether no other step may run beside this one."""
        return max(self.until[max(step - REORDER_WINDOW, 0) : step], default=-1) < step == self.until[step]


def plan_overlap(reads: Sequence[Sequence[Buffer]], writes: Sequence[Sequence[Buffer]], window: int) -> Overlap:
    """Find what each step waits for.

    Only a cache write overwrites elements. It is their only reader, and counts as one here, so there are only
    read-after-write dependencies.
    """
    writers: defaultdict[Buffer, list[int]] = defaultdict(list)
    ancestors: list[set[int]] = []  # only within two windows: any older step precedes one of these
    overlap = Overlap([], [*range(len(reads))])
    for step, (read, written) in enumerate(zip(reads, writes, strict=True)):
        near = range(max(step - 2 * window - 1, 0), step)
        needed = {writer for buffer in read for writer in writers[buffer][-window - 1 :]}
        found, after = set[int](), []
        for earlier in reversed(near):
            if earlier in found:
                continue
            if earlier in needed or earlier < step - window:
                after.append(earlier)
                found |= {earlier, *ancestors[earlier]}
            else:
                overlap.until[earlier] = step
        ancestors.append(found.intersection(near))
        overlap.after.append(tuple(after))
        for buffer in written:
            writers[buffer].append(step)
    return overlap


def is_brief(node: Node, owns_the_gpu: bool) -> bool:
    """Estimate whether this node's kernel is short enough to gain from starting early.

    It owns the GPU if no two of its blocks fit on one multiprocessor, and no other branch runs beside it. Its blocks
    then neither crowd nor keep others waiting, so it may be longer.
    """
    if isinstance(node.op, CacheWrite):
        return node.inputs[1].size <= BRIEF_ELEMENTS
    depth = node.inputs[0].shape[-1] if isinstance(node.op, MatMul | PackedMatMul) else 1
    if isinstance(node.op, Conv):
        depth = math.prod(node.inputs[1].shape[1:])
    elif isinstance(node.op, Attention):
        depth = 4 * node.inputs[1].shape[-1]  # two products, and a softmax that takes as long
    elif isinstance(node.op, CachedAttention):
        depth = 2 * node.inputs[1].shape[-2]
    if owns_the_gpu:
        return node.output.size * depth <= OWNER_MULTIPLY_ADDS.get(type(node.op), 0)
    return (
        node.output.size * depth <= BRIEF_MULTIPLY_ADDS and max(node.output.size, node.inputs[0].size) <= BRIEF_ELEMENTS
    )
