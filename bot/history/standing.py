"""How things stand now: which series still count, what they have lost, and what fails. Pure functions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from bot.history.alerts import Alert
from bot.history.changes import Change, Trend, unalerted_loss
from bot.history.series import Series
from bot.result import Accuracy, Speed

STALE_AFTER = timedelta(days=3)  # one missed night is no cause for alarm
WRONG = [Accuracy.FAILED.value, Accuracy.KNOWN_FAILURE.value]


@dataclass(frozen=True)
class Failure:
    """A row that is broken or wrong at point `latest`, and has been from point `first` on."""

    first: int
    latest: int
    is_wrong: bool


def last_run(series: Iterable[Series]) -> datetime:
    return max(one.points["time"].max() for one in series).to_pydatetime()


def current(series: Sequence[Series]) -> list[Series]:
    """Without those of a row that was removed, and those that another definition or machine has replaced.

    Of a row's series the last always counts. One on another machine does while it is still being run alongside.
    """
    by_row: dict[tuple[str, str], dict[str, Series]] = defaultdict(dict)
    for one in series:
        by_row[one.row, one.target].pop(one.machine, None)
        by_row[one.row, one.target][one.machine] = one
    found = []
    for *others, last in (machines.values() for machines in by_row.values()):
        if last.points["speed"].iloc[-1] != Speed.REMOVED:
            since = max(last.points["time"].min(), last_run([last]) - STALE_AFTER)
            found += [*(one for one in others if last_run([one]) >= since), last]
    return found


def unconfirmed_losses(trends: Mapping[Series, Trend], alerts: Sequence[Alert]) -> dict[Series, Change]:
    """What the current series among these have lost, and no alert covers."""
    return {one: loss for one in current(list(trends)) if (loss := unalerted_loss(one, trends[one], alerts))}


def failure(series: Series) -> Failure | None:
    """Runs that skipped the row say nothing either way."""
    speed, accuracy = series.points["speed"], series.points["accuracy"]
    is_wrong = accuracy.isin(WRONG).to_numpy()
    is_bad = is_wrong | speed.isin([Speed.ERROR.value]).to_numpy() & series.points["rate"].isna().to_numpy()
    is_bad |= accuracy.isin([Accuracy.ERROR.value]).to_numpy()
    good, bad = np.flatnonzero(series.points["rate"].notna().to_numpy() & ~is_bad), np.flatnonzero(is_bad)
    bad, numbers = bad[bad > good.max(initial=-1)], series.points.index
    return Failure(int(numbers[bad[0]]), int(numbers[bad[-1]]), bool(is_wrong[bad[-1]])) if len(bad) else None
