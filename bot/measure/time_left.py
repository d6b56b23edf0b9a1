"""Estimates how long a run has left, from the rows' usual costs and from its own pace so far."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from bot.judge.sequential_test import INTERIM_SAMPLE_SIZES
from bot.measure.row_state import RowState
from bot.plan.shards import expected_seconds
from runners.host.caches import cache_root
from runners.zoo import ROWS

FIRST_PAIRS = INTERIM_SAMPLE_SIZES[0]
USUAL_PAIR_SECONDS = 2.0
COLD_SHARE, WARM_SHARE = 0.7, 0.1  # of a row's cost that goes to preparing it, without and with its model cached


class TimeLeft:
    def __init__(self, rows: Sequence[RowState], rows_at_once: int) -> None:
        self._usual = {row.plan.name: _usual_preparation(row) for row in rows}
        # Memory, the largest row and the brief timings keep 16 cores to about four times the pace of one.
        self._usual_pace = 1 / math.sqrt(max(min(rows_at_once, len(rows)), 1))

    def estimate(self, rows: Sequence[RowState], preparing_seconds: float, pairs: Mapping[str, list[float]]) -> float:
        """`rows` are all but those that the machine failed, and `pairs` has the seconds of every pair so far."""
        prepared, waiting = ([row for row in rows if row.is_prepared == wanted] for wanted in (True, False))
        done = sum(self._usual[row.plan.name] * _share_prepared(row) for row in rows)
        pace = preparing_seconds / done if prepared and done else self._usual_pace
        preparing = pace * (sum(self._usual[row.plan.name] for row in rows) - done)

        timed = [row for row in prepared if row.timed_sides()]
        # Until a row shows otherwise, expect a change that leaves the rows as they were, as most do.
        timed_share = len(timed) / len(prepared) if prepared else float(not all(row.may_go_untimed for row in rows))
        count = FIRST_PAIRS * len(waiting) * timed_share
        count += sum(max(FIRST_PAIRS - len(row.pairs), 1) for row in timed if row.is_open)
        return preparing + count * (fmean(map(fmean, pairs.values())) if pairs else USUAL_PAIR_SECONDS)


def _share_prepared(row: RowState) -> float:
    return 1.0 if row.is_prepared else 0.5 if row.in_batch else 0.0


def _usual_preparation(row: RowState) -> float:
    table = [*row.plan.definitions.values()][-1].table
    is_cold = table.zoo and not ROWS[table.zoo].recipe.is_cached(cache_root() / "zoo")
    return expected_seconds(table) * (COLD_SHARE if is_cold else WARM_SHARE)
