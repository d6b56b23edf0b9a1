"""Horizontal fusion: merges small, independent GPU kernels into one launch, to save launch overhead."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from compiler.codegen.kernel import Size, arguments, buffers, sizes
from compiler.codegen.language import Index, Val, when
from compiler.codegen.schedule import JobKernel, Launch
from compiler.gpu.thread_per_job import SMALL_THREADS, ThreadPerJob
from compiler.graph.graph import merge_origins, merge_parts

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
        for body, start in zip(self.bodies, self.starts, strict=True):
            with when((job - start).is_within(body.jobs)):
                body.run(job - start)


def fuse_horizontally(launches: Sequence[Launch], warp: int) -> list[Launch]:
    """Merges consecutive small launches that do not read each other's results, such as a recommender's lookups."""
    runs: list[list[Launch]] = []
    for launch in launches:
        if runs and _can_join(runs[-1], launch, warp):
            runs[-1].append(launch)
        else:
            runs.append([launch])
    return [_fuse(run, warp) if len(run) > 1 else run[0] for run in runs]


def _small_body(launch: Launch, warp: int) -> JobKernel | None:
    if launch.tuning_candidates or not isinstance(launch.kernel, ThreadPerJob):
        return None
    body = launch.kernel.body
    return body if body.jobs.number <= MAX_FUSED_JOBS and getattr(body, "team", 1) in (1, warp) else None


def _can_join(run: list[Launch], launch: Launch, warp: int) -> bool:
    if not (_small_body(launch, warp) and _small_body(run[0], warp) and len(run) < MAX_FUSED_KERNELS):
        return False
    written = {buffer for each in run for buffer in buffers(each.kernel, is_written=True)}
    fits = sum(len([*arguments(each.kernel)]) + 1 for each in (*run, launch)) < MAX_ARGUMENTS
    return fits and written.isdisjoint(buffers(launch.kernel, is_written=False))


def _fuse(run: list[Launch], warp: int) -> Launch:
    bodies = tuple(filter(None, (_small_body(launch, warp) for launch in run)))
    nodes = [launch.node for launch in run]
    *starts, end = accumulate((body.jobs.number + -body.jobs.number % warp for body in bodies), initial=0)
    output = replace(nodes[0].output, parts=merge_parts(*nodes))
    kind = next((launch.kind for launch in run if launch.kind not in ("copy", "index check")), run[0].kind)
    node = replace(nodes[0], output=output, origins=merge_origins(*nodes))
    return Launch(ThreadPerJob.of(FusedJobs(Size(end), bodies, sizes(starts)), SMALL_THREADS), kind, node)
