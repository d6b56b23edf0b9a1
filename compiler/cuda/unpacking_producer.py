"""Fills the WGMMA kernel's stages with packed weights, which it unpacks on the way, and with rows of `a` by TMA.

The weights stay in the order of the file, which the GEMV kernel reads too. A warpgroup fills a whole stage. The fence
that hands it over waits for every load in flight, so one warpgroup alone would leave the tensor cores idle, and several
take turns.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from compiler.codegen.language import Index, Val, as_index, loop, minimum, vector, when
from compiler.codegen.memory import Pointer
from compiler.cuda import ptx, tma
from compiler.cuda.fragments import permuted_column
from compiler.cuda.stage_ring import WARPGROUP, RingCursor, StageRing
from compiler.cuda.wgmma import TileWork
from compiler.dtypes import INT32
from compiler.gpu.machine import gpu
from compiler.gpu.unpacking import GROUP, PackedColumns, Run

ROW_BYTES, STEP_DEPTH = tma.SWIZZLE_BYTES, 64
COLUMNS_AT_ONCE = 64  # the most that a warpgroup takes in one load. They must be of one matrix
WARPGROUPS, PREFETCHED_STEPS = 2, 8


@dataclass(frozen=True)
class UnpackingProducer:
    a: Pointer  # a tensor map. TMA reads zeros past its depth
    b: tuple[PackedColumns, ...]
    columns: Index
    lanes: int  # of the epilogue, for which the columns are permuted

    threads = WARPGROUPS * WARPGROUP
    registers = 80
    arrivals = 1 + WARPGROUP // ptx.WARP

    @property
    def dtype(self) -> np.dtype:
        return self.a.dtype

    @property
    def matrices(self) -> int:
        return len(self.b)

    def prefetch(self, ring: StageRing, work: TileWork) -> None:
        tma.prefetch_tensor_map(self.a)
        for weights, _, column in self._own_columns(ring, work.left):
            for step in range(0, PREFETCHED_STEPS, WARPGROUPS):
                weights.prefetch(column, self._own_run(work.first_step + self._group() + step))

    def fill(self, ring: StageRing, work: TileWork) -> None:
        own, thread = self._own_columns(ring, work.left), gpu().thread_index() % WARPGROUP

        def load(step: Val) -> list[Run]:
            return [weights.stream(column, self._own_run(step)) for weights, _, column in own]

        first = work.first_step + self._group()
        cursor, held = RingCursor(ring, work.iteration + self._group()), load(first)
        for step in loop(first, work.end_step, WARPGROUPS, may_unroll=False):
            chunks = [
                x for (weights, at, _), run in zip(own, held, strict=True) for x in self._unpack(weights, run, at)
            ]
            for run, later in zip(held, load(step + WARPGROUPS), strict=True):
                run.set(later)
            stage, full, empty, parity = cursor.take(WARPGROUPS)
            tma.mbarrier_wait(empty, parity ^ 1)
            with when(thread.equals(0)):
                tma.mbarrier_expect_bytes(full, ring.rows * ROW_BYTES)
                tma.load_tile(self.a, work.top, step * STEP_DEPTH, stage, full)
            for offset, words in chunks:
                ptx.store_chunk(stage + ring.columns_start(0) + offset, words)
            ptx.asm("fence.proxy.async.shared::cta; bar.warp.sync -1;")
            with when((thread % ptx.WARP).equals(0)):
                tma.mbarrier_arrive(full)

    def _group(self) -> Val:
        return ptx.uniform(gpu().thread_index() // WARPGROUP % WARPGROUPS)

    @property
    def _step_runs(self) -> int:
        return STEP_DEPTH // self.b[0].run_length

    def _own_run(self, step: Val) -> Val:
        """Runs past the end repeat the last one."""
        return minimum(step * self._step_runs + gpu().thread_index() % self._step_runs, as_index(self.b[0].runs) - 1)

    def _own_columns(self, ring: StageRing, left: Val) -> list[tuple[PackedColumns, Val, Val]]:
        """Returns the matrix, the position in the tile and the column in the matrix of each of the thread's runs."""
        own, width = gpu().thread_index() % WARPGROUP // self._step_runs, ring.tile.columns // self.matrices
        return [
            (
                self.b[first // width],
                own + first,
                minimum(left + permuted_column(own + first % width, self.lanes), as_index(self.columns) - 1),
            )
            for first in range(0, ring.tile.columns, WARPGROUP // self._step_runs)
        ]

    def _unpack(self, weights: PackedColumns, run: Run, position: Val) -> Iterator[tuple[Val, Val]]:
        """Yields a run's chunks in the depth's own order, each with its offset in the tile under TMA's swizzle."""
        number = gpu().thread_index() % self._step_runs
        for first in range(0, weights.run_length, GROUP):
            values = weights.unpack(run, first, GROUP, self.dtype).split()
            words = vector([values[weights.order.index(i)] for i in range(GROUP)]).bitcast_to(INT32)
            chunk = number * (weights.run_length // GROUP) + first // GROUP
            yield tma.swizzled(0, position, chunk), words
