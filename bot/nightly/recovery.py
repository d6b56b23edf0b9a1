"""Measures each open alert again, from its good commit to the head, and ends those that have recovered.

A row may have several. What the others lost or won back in between is taken out first, and a gain that could be any
one's goes to the commit that was reverted, or else to the alert whose size it fits best. Accepted losses take part.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from bot.bisection import row_named
from bot.comparer import Comparer, first_look, harms, pairs_for_size, size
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
    _between: dict[tuple[str, str], float | None] = field(default_factory=dict)

    def run(self, alerts: list[Alert]) -> None:
        alerts = [alert for alert in alerts if not self._end_if_followed(alert)]
        # On other hardware the harm may never have shown, and then its absence says nothing.
        unseen = self._not_showing([alert for alert in alerts if alert.machine != self.machine])
        results = dict(self._measure(alert for alert in alerts if alert not in unseen))
        results |= self._measure(self._rivals(self._recovered(results)))
        while candidates := self._recovered(results):
            alert = min(candidates, key=lambda each: self._doubt(each, results[each]))
            del results[alert]
            # Ending it is for good, and every night is another chance of a lucky reading.
            if self._recovered(dict(self._measure([alert]))):
                self._note(alert, state=State.RECOVERED, ended=self.line.commits[-1])
        for alert, result in results.items():
            if alert.state is State.OPEN:
                self._still_open(alert, result)

    def _end_if_followed(self, alert: Alert) -> bool:
        """A row that went wrong or broke again may have been sound in between, which the head cannot show."""
        again = [each.good for each in self.journal.of_row(alert.row, alert.target, alert.harm)]
        later = [commit for commit in again if self.line.place(commit) >= self.line.place(alert.bad)]
        if alert.harm is Harm.SLOWER or not later:
            return False
        result = self._compare(alert.good, between := max(later, key=self.line.place), [alert.row])
        if has_ended := bool(result and self._has_recovered(alert, result)):
            self._note(alert, state=State.RECOVERED, ended=between)
        return has_ended

    def _not_showing(self, alerts: list[Alert]) -> set[Alert]:
        """Those whose own commits do no harm here and now."""
        return set(alerts) - {alert for alert, result in self._measure(alerts, at_bad=True) if _shows(alert, result)}

    def _rivals(self, candidates: list[Alert]) -> list[Alert]:
        """The accepted losses of their rows, whose gain it may be."""
        rows = dict.fromkeys((each.row, each.target) for each in candidates if each.harm is Harm.SLOWER)
        known = (each for row, target in rows for each in self.journal.of_row(row, target, Harm.SLOWER))
        return [each for each in known if each.state is State.ACCEPTED and self.line.place(each.bad) >= 0]

    def _recovered(self, results: dict[Alert, Result]) -> list[Alert]:
        return [alert for alert, result in results.items() if self._has_recovered(alert, result)]

    def _measure(self, alerts: Iterable[Alert], at_bad: bool = False) -> list[tuple[Alert, Result]]:
        by_ends, found = defaultdict(list), []
        for alert in alerts:
            by_ends[alert.good, alert.bad if at_bad else self.line.commits[-1]].append(alert)
        for (base, head), some in by_ends.items():
            rows = list(dict.fromkeys(alert.row for alert in some))
            if result := self._compare(base, head, rows):
                found += [(alert, result) for alert in some]
            # Its good commit may not build any more, and only a rate needs it.
            elif not at_bad and (failures := [alert for alert in some if alert.harm is not Harm.SLOWER]):
                alone = self._compare(None, head, rows)
                found += [(alert, alone) for alert in failures if alone]
        return found

    def _compare(self, base: str | None, head: str, rows: list[str]) -> Result | None:
        rule = _pairs if base else first_look
        return self.comparer.attempt(base, head, rows, rule) if self.comparer.has_time() else None

    def _left(self, alert: Alert, result: Result) -> tuple[float, float] | None:
        """The logarithm of what is left of its loss, and of the most that may be."""
        row, others = row_named(result, alert.row), 0.0
        if not (found := size(row, row.estimator)):
            return None
        for each in self._others(alert):
            then = self._held(each, alert.good)
            if then is None:
                return None
            others += self._surely_held(each, self.line.commits[-1]) - then
        return found.mean - others, math.log1p(found.bounds(0.05)[0]) - others

    def _others(self, alert: Alert) -> list[Alert]:
        return [each for each in self.journal.of_row(alert.row, alert.target, Harm.SLOWER) if each.id != alert.id]

    def _surely_held(self, alert: Alert, commit: str) -> float:
        place = self.line.place
        is_held = 0 <= place(alert.bad) <= place(commit) and not 0 <= place(alert.ended) <= place(commit)
        return math.log1p(alert.rate_change or 0) * is_held

    def _held(self, alert: Alert, commit: str) -> float | None:
        """The logarithm of its loss at a commit. Within its range, or where it may have ended, that is measured."""
        place, whole = self.line.place, math.log1p(alert.rate_change or 0)
        spans = (alert.good, alert.bad), (alert.checked or alert.bad, alert.ended)
        if not any(0 <= place(start) < place(commit) < place(end) for start, end in spans):
            return self._surely_held(alert, commit)
        if (alert.id, commit) not in self._between:
            result = self._compare(alert.good, commit, [alert.row])
            found = size(row := row_named(result, alert.row), row.estimator) if result else None
            self._between[alert.id, commit] = found.mean if found else None
        if (change := self._between[alert.id, commit]) is None:
            return None
        rest = sum(
            self._surely_held(each, commit) - self._surely_held(each, alert.good) for each in self._others(alert)
        )
        return min(max(change - rest, whole), 0.0)

    def _has_recovered(self, alert: Alert, result: Result) -> bool:
        row = row_named(result, alert.row)
        if alert.harm is Harm.WRONG:
            # A row that failed a little at its good commit is back to that, unless now every commit fails alike.
            is_as_before = row.accuracy is Accuracy.KNOWN_FAILURE and bool(result.base)
            return row.accuracy is Accuracy.PASSED or (is_as_before and not self._not_showing([alert]))
        if alert.harm is Harm.BROKEN:
            return row.rate_head is not None and row.accuracy is not Accuracy.ERROR
        left = self._left(alert, result)
        is_half_back = left is not None and left[0] > math.log1p(alert.rate_change or 0) / 2
        return left is not None and is_half_back and math.expm1(left[1]) >= -row.gate.threshold

    def _doubt(self, alert: Alert, result: Result) -> tuple[bool, float]:
        left = self._left(alert, result)
        is_reverted = alert.cause is Cause.COMMIT and self.line.revert_of(self.comparer.repository, alert.bad)
        return not is_reverted, abs(left[0]) if left else 0.0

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
