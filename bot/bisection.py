"""Which commits of a range harmed a row.

Each commit that is tried is compared with the range's first, so their noise does not add up. The search follows the
half that lost more, and any other half that lost more than the threshold. So it finds several causes in one range, a
step inside a drift too, and a reading that is a little off cannot send it astray.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from bot.comparer import Comparer, first_look, harms, pairs_for_size, size
from bot.history.alerts import Cause, Harm
from bot.result import Result, Row

MOST_OF_IT = 0.7  # a commit that lost this share is the cause, even if alone it is just inside the threshold


@dataclass(frozen=True, eq=False)
class Culprit:
    """The commits after `good`, up to `bad`, and a comparison that shows the harm. `change` is their part of it."""

    cause: Cause
    good: str
    bad: str
    evidence: Result
    change: float | None


class Search:
    """`whole` compares the first of `commits` with the last, and shows the harm."""

    def __init__(self, comparer: Comparer, commits: Sequence[str], whole: Result, name: str, harm: Harm) -> None:
        self._comparer, self._commits, self._whole, self._harm = comparer, commits, whole, harm
        self._row = row_named(whole, name)
        self._limit = -math.log1p(-min(self._row.gate.threshold, 0.99)) if harm is Harm.SLOWER else 0.5
        self._loss = -math.log1p(self._row.rate_change or 0) if harm is Harm.SLOWER else 1.0
        self._lost = {0: 0.0, len(commits) - 1: self._loss}  # by place, since the first
        self.skipped: list[str] = []

    def culprits(self) -> list[Culprit]:
        """Oldest first. Last comes what these leave unexplained: a drift, or the part that there was no time for."""
        found = list(self._within(0, len(self._commits) - 1, self._loss))
        unfinished = [each for each in found if each.cause is Cause.UNFINISHED]
        finished = [each for each in found if each not in unfinished]
        good, bad, rest = self._commits[0], self._commits[-1], self._unexplained(finished)
        if unfinished and self._unexplained(found) <= self._limit:
            good, bad = unfinished[0].good, unfinished[-1].bad
        if unfinished or not found or rest > self._limit:
            spread = Cause.DRIFT if self._harm is Harm.SLOWER else Cause.UNTESTABLE
            finished.append(
                Culprit(Cause.UNFINISHED if unfinished else spread, good, bad, self._whole, self._change(rest))
            )
        return finished

    def _unexplained(self, found: Sequence[Culprit]) -> float:
        return self._loss - sum(1.0 if each.change is None else -math.log1p(each.change) for each in found)

    def changes(self) -> dict[str, float]:
        """The change of rate since the first commit, at each that was tried."""
        return {self._commits[place]: math.expm1(-lost) for place, lost in sorted(self._lost.items())}

    def _within(self, low: int, high: int, sought: float) -> Iterator[Culprit]:
        middle = self._try_between(low, high)
        if middle is None:
            yield from self._confirmed(low, high, sought)
            return
        halves = [(start, end, self._lost[end] - self._lost[start]) for start, end in ((low, middle), (middle, high))]
        most = max(lost for *_, lost in halves)
        for start, end, lost in halves:
            if lost > self._limit or (lost == most and lost > MOST_OF_IT * self._limit / 2):
                yield from self._within(start, end, max(sought, lost) if lost == most else lost)

    def _try_between(self, low: int, high: int) -> int | None:
        """A place that runs. Broken commits come in stretches, so each try is in the widest gap between them."""
        while self._comparer.has_time():
            barred = [low, *(place for place in range(low, high) if self._commits[place] in self.skipped), high]
            start, end = max(pairwise(barred), key=lambda gap: gap[1] - gap[0])
            if end - start == 1:
                break
            if (lost := self._measure(self._commits[place := (start + end) // 2])) is not None:
                self._lost[place] = lost
                return place
            if self._comparer.has_time():
                self.skipped.append(self._commits[place])
        return None

    def _measure(self, commit: str) -> float | None:
        rule = pairs_for_size if self._harm is Harm.SLOWER else first_look
        if not (result := self._comparer.attempt(self._commits[0], commit, [self._row.name], rule)):
            return None
        row = row_named(result, self._row.name)
        if self._harm is Harm.SLOWER:
            found = size(row, self._row.estimator)
            return None if found is None else -found.mean
        return 1.0 if self._harm in harms(row) else None if row.rate_head is None else 0.0

    def _confirmed(self, low: int, high: int, sought: float) -> Iterator[Culprit]:
        """A fresh comparison of the two ends, since the readings that led here were chosen by their results."""
        good, bad, lost = self._commits[low], self._commits[high], self._lost[high] - self._lost[low]
        cause = Cause.COMMIT if high - low == 1 else Cause.UNTESTABLE
        if len(self._commits) == 2:
            yield Culprit(cause, good, bad, self._whole, self._change(lost))
            return
        result = self._comparer.attempt(good, bad, [self._row.name]) if self._comparer.has_time() else None
        if result:
            row = row_named(result, self._row.name)
            if self._harm in harms(row) or self._is_most_of(row, sought):
                yield Culprit(cause, good, bad, result, row.rate_change if self._harm is Harm.SLOWER else None)
                return
        if not (result and self._comparer.has_time()):
            yield Culprit(Cause.UNFINISHED, good, bad, self._whole, self._change(lost))

    def _is_most_of(self, row: Row, sought: float) -> bool:
        found = size(row, self._row.estimator) if self._harm is Harm.SLOWER else None
        return found is not None and found.interval[1] < 0 and -found.mean >= MOST_OF_IT * sought

    def _change(self, lost: float) -> float | None:
        return math.expm1(-lost) if self._harm is Harm.SLOWER else None


def row_named(result: Result, name: str) -> Row:
    return next((row for row in result.rows if row.name == name), Row(name))
