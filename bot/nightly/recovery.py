"""Measures each open alert again, from its good commit to the head, and ends those that have recovered.

A row may have several. What the others lost or won back in between is taken out first, and a gain that could be any
one's goes to the commit that was reverted, or else to the alert whose size it fits best.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from bot.bisection import row_named
from bot.comparer import Comparer, harms, pairs_for_size, size
from bot.history.alerts import Alert, Cause, Harm, State
from bot.line import Line
from bot.nightly.journal import Journal
from bot.result import Accuracy, Result, Row
from bot.verdict import pairs_wanted


@dataclass(frozen=True)
class Review:
    comparer: Comparer
    journal: Journal
    line: Line
    machine: str
    is_reverted: Callable[[str], bool]

    def run(self, alerts: list[Alert]) -> None:
        elsewhere = [alert for alert in alerts if alert.machine != self.machine]
        # On other hardware the harm may never have shown, and then its absence says nothing.
        unseen = set(elsewhere) - {
            alert for alert, result in self._measure(elsewhere, at_bad=True) if _shows(alert, result)
        }
        results = dict(self._measure(alert for alert in alerts if alert not in unseen))
        while candidates := [alert for alert, result in results.items() if self._has_recovered(alert, result)]:
            alert = min(candidates, key=lambda each: self._doubt(each, results[each]))
            del results[alert]
            # Ending it is for good, and every night is another chance of a lucky reading.
            if any(self._has_recovered(alert, again) for _, again in self._measure([alert])):
                self._note(alert, state=State.RECOVERED, ended=self.line.commits[-1])
        for alert, result in results.items():
            self._still_open(alert, result)

    def _measure(self, alerts: Iterable[Alert], at_bad: bool = False) -> list[tuple[Alert, Result]]:
        by_ends, found = defaultdict(list), []
        for alert in alerts:
            by_ends[alert.good, alert.bad if at_bad else self.line.commits[-1]].append(alert)
        for (base, head), some in by_ends.items():
            rows = list(dict.fromkeys(alert.row for alert in some))
            if self.comparer.has_time() and (result := self.comparer.attempt(base, head, rows, _pairs)):
                found += [(alert, result) for alert in some]
        return found

    def _left(self, alert: Alert, result: Result) -> tuple[float, float] | None:
        """The logarithm of what is left of its loss, and of the most that may be."""
        row, first = row_named(result, alert.row), self.line.place(alert.good)
        if not (found := size(row, row.estimator)):
            return None
        others = sum(
            math.log1p(each.rate_change or 0)
            * ((self.line.place(each.bad) > first) - (self.line.place(each.ended) > first))
            for each in self.journal.of_row(alert.row, alert.target, Harm.SLOWER)
            if each.id != alert.id
        )
        return found.mean - others, math.log1p(found.bounds(0.05)[0]) - others

    def _has_recovered(self, alert: Alert, result: Result) -> bool:
        row = row_named(result, alert.row)
        if alert.harm is Harm.WRONG:
            return row.accuracy is Accuracy.PASSED
        if alert.harm is Harm.BROKEN:
            return row.rate_head is not None and row.accuracy is not Accuracy.ERROR
        left = self._left(alert, result)
        is_half_back = left is not None and left[0] > math.log1p(alert.rate_change or 0) / 2
        return left is not None and is_half_back and math.expm1(left[1]) >= -row.gate.threshold

    def _doubt(self, alert: Alert, result: Result) -> tuple[bool, float]:
        left = self._left(alert, result)
        return not (alert.cause is Cause.COMMIT and self.is_reverted(alert.bad)), abs(left[0]) if left else 0.0

    def _still_open(self, alert: Alert, result: Result) -> None:
        row, head = row_named(result, alert.row), self.line.commits[-1]
        left = self._left(alert, result) if alert.harm is Harm.SLOWER else None
        if left and alert.cause is Cause.DRIFT:
            further = math.expm1(left[0] - math.log1p(alert.rate_change or 0))
            if further < -row.gate.threshold / 3:
                self._note(alert, bad=head, rate_change=math.expm1(left[0]), evidence=self.journal.keep(result))
        if left or _shows(alert, result):
            self._note(alert, checked=head)

    def _note(self, alert: Alert, **news: object) -> None:
        self.journal.update(alert, time=self.journal.now(), **news)


def _shows(alert: Alert, result: Result) -> bool:
    return alert.harm in harms(row_named(result, alert.row))


def _pairs(row: Row, planned_rows: int) -> int:
    return pairs_wanted(row, planned_rows) or pairs_for_size(row, planned_rows)
