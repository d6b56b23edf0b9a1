"""Back-to-back GEMM fusion on Hopper: the WGMMA kernel's results go from its registers into the next product.

The results are then never read back from memory, as a bottleneck block's widest tensor would be. If nothing else needs
them, as in a narrow MLP, they are not written either.

A block takes a band of rows, and all of its tiles in turn. The columns of each tile are a slab of the next product's
depth. That product is narrow, so its sums stay in registers until the band ends.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

import numpy as np

from compiler.codegen.language import Val, Var, as_index, constant, loop, minimum, unravel
from compiler.codegen.memory import Pointer
from compiler.cuda import ptx, tma
from compiler.cuda.fragments import FragmentEpilogue, as_fragments
from compiler.cuda.stage_ring import WGMMA_ROWS, RingCursor, StageRing
from compiler.cuda.wgmma import TileWork, WgmmaGemm
from compiler.cuda.wgmma_instruction import STEP_BYTES, SWIZZLES, left_fragments, matrix_descriptor, multiply_into
from compiler.dtypes import accumulator_dtype
from compiler.gpu.serpentine import in_direction


@dataclass(frozen=True)
class Slab:
    """Lays out the next product's weights for one tile in the ring, as boxes that TMA loads whole."""

    columns: int  # of the next product
    row_bytes: int  # of a box
    boxes: int
    boxes_per_stage: int

    @staticmethod
    def of(ring: StageRing, columns: int, itemsize: int) -> Slab:
        depth_bytes = ring.tile.columns * itemsize
        row_bytes = max(x for x in SWIZZLES if depth_bytes % x == 0 and columns * x <= ring.stage_bytes)
        return Slab(columns, row_bytes, depth_bytes // row_bytes, ring.stage_bytes // (columns * row_bytes))

    @property
    def box_bytes(self) -> int:
        return self.columns * self.row_bytes

    @property
    def stages(self) -> list[range]:
        """The boxes that each stage holds."""
        return [range(self.boxes)[i : i + self.boxes_per_stage] for i in range(0, self.boxes, self.boxes_per_stage)]


@dataclass(frozen=True)
class NextProduct:
    weights: Pointer  # a tensor map. Their depth is permuted as the first product's columns are
    dtype: np.dtype  # of its input
    slab: Slab
    results: FragmentEpilogue

    def fill(self, ring: StageRing, work: TileWork) -> None:
        slab, cursor = self.slab, RingCursor(ring, work.iteration)
        for boxes in slab.stages:
            stage, full, empty, parity = cursor.take()
            tma.mbarrier_wait(empty, parity ^ 1)
            tma.mbarrier_expect_bytes(full, len(boxes) * slab.box_bytes)
            for i, box in enumerate(boxes):
                depth = work.left + box * slab.row_bytes // self.dtype.itemsize
                tma.load_tile(self.weights, as_index(0), depth, stage + i * slab.box_bytes, full)


@dataclass(frozen=True, kw_only=True)
class BackToBackGemm(WgmmaGemm):
    """`tiles` counts bands, and `neighbours` the tiles of a band. The last of `steps` is the next product's."""

    next: NextProduct

    @property
    def _moves_registers(self) -> bool:
        return True

    def _place(self, turn: Val) -> tuple[Val, Val]:
        band, column = unravel(turn, (0, self.neighbours))
        return in_direction(self._cluster() + band * self.clusters, self.tiles, self.direction), column

    def _turns(self) -> Val:
        return super()._turns() * self.neighbours

    def _fill(self, work: list[TileWork]) -> None:
        super()._fill(work[:-1])
        self.next.fill(self.ring, work[-1])

    def _consume(self, warp: Val) -> None:
        turns, own_rows = self._turns(), warp * 16
        self._await_inputs()
        self._prefetch(as_index(0), own_rows)
        for first in loop(0, turns, self.neighbours, may_unroll=False):
            totals = [Var(constant(0, accumulator_dtype(self.next.dtype))) for _ in range(self.next.slab.columns // 2)]
            top = self._work(first)[0].top + own_rows
            statistics = self.results.load_statistics(top)
            self.next.results.prefetch(top, as_index(0), self.next.slab.columns)
            for turn in loop(first, first + self.neighbours, may_unroll=False):
                self._prefetch(minimum(turn + 1, turns - 1), own_rows)
                *products, following = self._work(turn)
                sums, *second = (self._finish(*self._multiply(x, [warp // 4 * WGMMA_ROWS]))[0] for x in products)
                seconds = as_fragments([*chain(*second)])
                rows = self.results.store(as_fragments(sums), top, following.left, (0, 0), seconds, statistics)
                self._multiply_next(left_fragments(rows), following, totals)
            results, fragments = self.next.results, as_fragments([total.get() for total in totals])
            top, left = map(ptx.uniform, (top, as_index(0)))  # or else addresses and biases are hoisted, and spill
            results.store(fragments, top, left, statistics=results.load_statistics(top))

    def _prefetch(self, turn: Val, own_rows: Val) -> None:
        """Prefetches a tile's residuals. Its own product is too short to hide them, so this is done a tile ahead."""
        work = self._work(turn)[0]
        self.results.prefetch(work.top + own_rows, work.left, self.tile.columns)

    def _multiply_next(self, fragments: list[list[Val]], work: TileWork, totals: list[Var]) -> None:
        slab, cursor, lefts = self.next.slab, RingCursor(self.ring, work.iteration), iter(fragments)
        for boxes in slab.stages:
            slot = cursor.take()
            tma.mbarrier_wait(slot.full, slot.parity)
            rights = [
                matrix_descriptor(slot.stage, slab.row_bytes, box * slab.box_bytes + offset)
                for box in range(len(boxes))
                for offset in range(0, slab.row_bytes, STEP_BYTES)
            ]
            multiply_into(totals, self.next.dtype, [next(lefts) for _ in rights], rights)
            self._release(slot.empty)
