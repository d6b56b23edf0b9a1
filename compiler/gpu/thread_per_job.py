"""Runs a `JobKernel` on a GPU, with one thread for each job."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from compiler.codegen.kernel import Size, Stage, calling
from compiler.codegen.language import minimum, when
from compiler.codegen.maps import RowReduction
from compiler.codegen.schedule import JobKernel
from compiler.gpu.machine import gpu
from compiler.gpu.serpentine import FORWARD, in_direction
from compiler.runtime.executable import Grid

MAX_THREADS = 1024
THREADS = 256
SMALL_THREADS = 128  # used when jobs are few, so that they spread over more multiprocessors
REDUCTION_BYTES = 8 * MAX_THREADS // 32  # shared memory for one partial total from each warp


@dataclass(frozen=True)
class ThreadPerJob:
    body: JobKernel
    threads: int
    blocks: Size
    direction: Size = FORWARD

    blocks_per_processor = 1

    @staticmethod
    def of(body: JobKernel, threads: int) -> ThreadPerJob:
        return ThreadPerJob(body, threads, Size(-(-body.jobs.number // threads)))

    @property
    def grid(self) -> Grid:
        return Grid(self.blocks.number, self.threads, REDUCTION_BYTES)

    def program(self, stage: Stage) -> Callable[..., None]:
        return calling(stage(ThreadPerJob._run))

    def _run(self) -> None:
        if getattr(self.body, "starts_dependents", False):
            gpu().start_dependents()
        job = in_direction(gpu().block_index(), self.blocks, self.direction) * self.threads + gpu().thread_index()
        run: Callable[[], None] = partial(self.body.run, job)
        if isinstance(self.body, RowReduction) and self.body.weights:
            with gpu().loading_in_order():
                run = self.body.preload(minimum(job, self.body.jobs - 1))
        gpu().await_inputs()
        with when(job.is_within(self.body.jobs)):
            run()
