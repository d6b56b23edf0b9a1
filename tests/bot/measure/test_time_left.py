"""Tests the estimate of the time that a run has left."""

from types import SimpleNamespace

import pytest

from bot.measure.time_left import TimeLeft
from bot.settings.file import RowTable


def row(name, may_go_untimed=True):
    """A row that usually takes 10 s to prepare."""
    definition = SimpleNamespace(table=RowTable(name=name, cost="100s"))
    plan = SimpleNamespace(name=name, definitions={"head": definition})
    state = {"is_prepared": False, "in_batch": False, "is_open": True, "pairs": [], "timed_sides": list}
    return SimpleNamespace(plan=plan, may_go_untimed=may_go_untimed, **state)


@pytest.mark.parametrize(("at_once", "untimed", "seconds"), [(1, True, 160), (16, True, 40), (16, False, 40 + 64 * 2)])
def test_the_first_estimate_counts_the_cores_and_only_the_pairs_that_are_certain(at_once, untimed, seconds):
    rows = [row(f"r{number}", untimed) for number in range(16)]
    assert TimeLeft(rows, at_once).estimate(rows, 0, {}) == pytest.approx(seconds)


@pytest.mark.parametrize(("sides", "pairs"), [([], 0), (["base", "head"], 16)])
def test_rows_at_work_count_as_half_done_and_the_rest_as_like_the_first(sides, pairs):
    rows = [row(f"r{number}") for number in range(4)]
    rows[0].is_prepared, rows[0].timed_sides = True, lambda: sides
    rows[1].in_batch = rows[2].in_batch = True
    assert TimeLeft(rows, 4).estimate(rows, 6, {}) == pytest.approx(6 + pairs * 2)
