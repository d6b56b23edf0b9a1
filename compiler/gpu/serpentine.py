"""Serpentine traversal: a kernel walks through a large tensor in the opposite direction to the kernel that wrote it.

It then starts with what was written last, which is still in the L2 cache. In the same direction, it would evict that
part before reaching it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from compiler.codegen.kernel import Size, buffers
from compiler.codegen.language import Index, Val, as_index, select
from compiler.codegen.schedule import Launch
from compiler.graph.view import Buffer

FORWARD, BACKWARD = Size(0), Size(1)
MIN_BYTES = 4 << 20  # a smaller tensor stays in the cache whole


def in_direction(position: Val, count: Index, direction: Index) -> Val:
    return select(as_index(direction) > 0, as_index(count) - 1 - position, position)


def alternate_directions(launches: Sequence[Launch]) -> list[Launch]:
    """Sets the `direction` of each kernel that has one, against the latest writer of its large inputs."""
    written: dict[Buffer, tuple[int, bool]] = {}  # by which launch, and whether backward
    result = []
    for number, launch in enumerate(launches):
        large = [written[x] for x in buffers(launch.kernel, False) if x in written and x.nbytes >= MIN_BYTES]
        kernels: list[Any] = [launch.kernel, *launch.tuning_candidates]
        is_backward = bool(large) and not max(large)[1] and all(hasattr(kernel, "direction") for kernel in kernels)
        if is_backward:
            kernels = [replace(kernel, direction=BACKWARD) for kernel in kernels]
        result.append(replace(launch, kernel=kernels[0], tuning_candidates=tuple(kernels[1:])))
        written |= dict.fromkeys(buffers(launch.kernel, True), (number, is_backward))
    return result
