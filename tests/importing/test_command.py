"""`pacebot import`, from files to the store and the history."""

import pytest

from bot.errors import UserError
from bot.result import Kind
from tests.imports import COMMENT, HISTORY


def rates(desk):
    return {one.row: list(one.points["rate"]) for one in desk.series()}


def test_a_history_becomes_unpaired_series(desk):
    assert "Added 3, as 2 unpaired results." in desk.run(HISTORY)
    assert {result.kind for result in desk.results()} == {Kind.IMPORTED}
    assert rates(desk) == {"lstm": [41.5], "resnet": [2852.57, 2790.1]}
    assert all(one.points["change"].isna().all() for one in desk.series())


def test_importing_twice_adds_nothing(desk):
    desk.run(HISTORY, COMMENT)
    before = desk.results()
    assert desk.run(COMMENT, HISTORY).count("Nothing was added") == 2
    assert desk.results() == before


def test_one_bad_file_stores_nothing(desk):
    with pytest.raises(UserError, match=r"1\.csv: line 3: 'fast' is not a number"):
        desk.run(HISTORY, HISTORY.replace("41.5", "fast"))
    assert not (desk.root / ".pacebot").exists()
