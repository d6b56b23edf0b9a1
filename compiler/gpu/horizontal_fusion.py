"""Horizontal fusion: merges small, independent GPU kernels into one launch, to save launch overhead."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, takewhile

from compiler.codegen.kernel import Size, arguments, buffers, sizes
from compiler.codegen.language import Index, Val, when
from compiler.codegen.schedule import JobKernel, Launch
from compiler.gpu.thread_per_job import SMALL_THREADS, ThreadPerJob
from compiler.graph.graph import merge_origins, merge_parts
from compiler.graph.view import Buffer

MAX_FUSED_KERNELS = 32
MAX_FUSED_JOBS = 1 << 17  # this many jobs take about as long as a launch
MAX_ARGUMENTS = 500  # CUDA allows 4 KiB of kernel arguments


@dataclass(frozen=True)
class FusedJobs:
    """Runs the jobs of several kernels. Each kernel's jobs start at a warp boundary, so no warp mixes two kernels."""

    jobs: Size
    bodies: tuple[JobKernel, ...]
    starts: tuple[Index, ...]

    def run(self, job: Val) -> None:
        self._dispatch(job, range(len(self.bodies)))

    def _dispatch(self, job: Val, among: range) -> None:
        """Finds the job's kernel by binary search: each test reads arguments and code that are in no cache yet."""
        if half := len(among) // 2:
            is_in_first_half = job < self.starts[among[half]]
            with when(is_in_first_half):
                self._dispatch(job, among[:half])
            with when(~is_in_first_half):
                self._dispatch(job, among[half:])
            return
        body, own = self.bodies[among[0]], job - self.starts[among[0]]
        with when(own.is_within(body.jobs)):
            body.run(own)


@dataclass
class Group:
    """Launches that will become one."""

    is_small: bool
    launches: list[Launch] = field(default_factory=list)
    written: set[Buffer] = field(default_factory=set)
    argument_count: int = 0

    def has_room(self, launch: Launch) -> bool:
        return len(self.launches) < MAX_FUSED_KERNELS and self.argument_count + _count_arguments(launch) < MAX_ARGUMENTS

    def add(self, launch: Launch) -> None:
        self.launches.append(launch)
        self.written.update(buffers(launch.kernel, is_written=True))
        self.argument_count += _count_arguments(launch)


def fuse_horizontally(launches: Sequence[Launch], warp: int) -> list[Launch]:
    """Merges small launches that do not read each other's results, such as a recommender's lookups.

    Within a stretch of small launches, each joins the earliest group that it can. Parallel chains then advance side by
    side, in as many launches as the longest has.
    """
    groups: list[Group] = []
    for launch in launches:
        is_small = _small_body(launch, warp) is not None
        if not (is_small and (group := _earliest_group(groups, launch))):
            groups.append(group := Group(is_small))
        group.add(launch)
    return [_fuse(group.launches, warp) if len(group.launches) > 1 else group.launches[0] for group in groups]


def _earliest_group(groups: list[Group], launch: Launch) -> Group | None:
    read = buffers(launch.kernel, is_written=False)
    reachable = takewhile(lambda group: group.is_small and group.written.isdisjoint(read), reversed(groups))
    return next((group for group in reversed([*reachable]) if group.has_room(launch)), None)


def _count_arguments(launch: Launch) -> int:
    return len([*arguments(launch.kernel)]) + 1  # with its first job


def _small_body(launch: Launch, warp: int) -> JobKernel | None:
    if launch.tuning_candidates or not isinstance(launch.kernel, ThreadPerJob):
        return None
    body = launch.kernel.body
    return body if body.jobs.number <= MAX_FUSED_JOBS and getattr(body, "team", 1) in (1, warp) else None


def _fuse(run: list[Launch], warp: int) -> Launch:
    bodies = tuple(filter(None, (_small_body(launch, warp) for launch in run)))
    nodes = [launch.node for launch in run]
    *starts, end = accumulate((body.jobs.number + -body.jobs.number % warp for body in bodies), initial=0)
    output = replace(nodes[0].output, parts=merge_parts(*nodes))
    kind = next((launch.kind for launch in run if launch.kind not in ("copy", "index check")), run[0].kind)
    node = replace(nodes[0], output=output, origins=merge_origins(*nodes))
    return Launch(ThreadPerJob.of(FusedJobs(Size(end), bodies, sizes(starts)), SMALL_THREADS), kind, node)
