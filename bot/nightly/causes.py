"""From suspicions to alerts: measure each afresh, and find its commit. Rows with one cause need one search."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from bot.bisection import Culprit, Search, row_named
from bot.comparer import Comparer, harms
from bot.history.alerts import Alert, Cause, Harm, State
from bot.history.series import machine_name
from bot.line import Line
from bot.nightly.journal import Journal, alert_id
from bot.nightly.suspects import Suspect
from bot.result import Accuracy, Result, Speed


@dataclass
class Case:
    """A harm that `whole` has confirmed. `resumed` has its alerts, if earlier nights left it unfinished."""

    row: str
    harm: Harm
    good: str
    bad: str
    whole: Result
    resumed: list[Alert]
    found: list[Culprit] = field(default_factory=list)

    @property
    def loss(self) -> float:
        return -math.log1p(row_named(self.whole, self.row).rate_change or 0)

    @property
    def is_explained(self) -> bool:
        rest = math.expm1(-self.loss - sum(math.log1p(each.change or 0) for each in self.found))
        is_small = rest >= -row_named(self.whole, self.row).gate.threshold
        return bool(self.found) and (self.harm is not Harm.SLOWER or is_small)


@dataclass(frozen=True)
class Inquiry:
    comparer: Comparer
    journal: Journal
    line: Line

    def run(self, suspects: Iterable[Suspect], unfinished: Iterable[Alert] = ()) -> None:
        wanted: dict[tuple[str, str], dict[tuple[str, Harm], list[Alert]]] = defaultdict(dict)
        for suspect in suspects:
            wanted[suspect.good, suspect.bad][suspect.row, suspect.harm] = []
        for alert in unfinished:
            wanted[alert.good, alert.bad].setdefault((alert.row, alert.harm), []).append(alert)
        cases = []
        for (good, bad), rows in wanted.items():
            if whole := self._compare(good, bad, [row for row, _ in rows]):
                for (name, harm), resumed in rows.items():
                    if harm in harms(row := row_named(whole, name)):
                        cases.append(Case(name, harm, good, bad, whole, resumed))
                    elif harm is Harm.SLOWER and row.speed is Speed.SAME:  # so the loss is spread wider
                        for alert in resumed:
                            self.journal.update(alert, cause=Cause.DRIFT)
                    elif harm is not Harm.SLOWER and row.accuracy in (Accuracy.ERROR, Accuracy.KNOWN_FAILURE):
                        self.comparer.notes.append(f"{name} now fails at {good[:7]} too, so no commit is blamed.")
        cases.sort(key=lambda case: case.loss)
        while cases:
            case = cases.pop()  # the largest loss is the quickest to measure
            if not case.is_explained:
                commits = self.line.between(case.good, case.bad)
                case.found = Search(self.comparer, commits, case.whole, case.row, case.harm).culprits()
                self._try_on_others(case.found, cases)
            self._alert(case)

    def _try_on_others(self, culprits: Iterable[Culprit], cases: list[Case]) -> None:
        for culprit in (each for each in culprits if each.cause in (Cause.COMMIT, Cause.UNTESTABLE)):
            others = [
                case
                for case in cases
                if culprit.bad in self.line.between(case.good, case.bad)[1:]
                and not (case.is_explained or (case.good, case.bad) == (culprit.good, culprit.bad))
                and all(each.bad != culprit.bad for each in case.found)
            ]
            if others and (result := self._compare(culprit.good, culprit.bad, [case.row for case in others])):
                for case in others:
                    if case.harm in harms(row := row_named(result, case.row)):
                        change = row.rate_change if case.harm is Harm.SLOWER else None
                        case.found.append(Culprit(culprit.cause, culprit.good, culprit.bad, result, change))

    def _compare(self, good: str, bad: str, rows: list[str]) -> Result | None:
        if not self.comparer.has_time():
            self.comparer.notes.append(f"There was no time left to look into {', '.join(dict.fromkeys(rows))}.")
            return None
        return self.comparer.attempt(good, bad, list(dict.fromkeys(rows)))

    def _alert(self, case: Case) -> None:
        target, resumed = self.comparer.options.target.value, list(case.resumed)
        ours = [each.id for each in resumed]
        for culprit in case.found:
            known = [each for each in self.journal.of_row(case.row, target, case.harm) if each.id not in ours]
            if any(_covers(each, culprit) for each in known):
                continue
            facts: dict[str, Any] = {"cause": culprit.cause, "good": culprit.good, "bad": culprit.bad}
            facts |= {"rate_change": culprit.change, "group": self._group(culprit)}
            facts |= {"evidence": self.journal.keep(culprit.evidence)}
            if resumed:
                self.journal.update(resumed.pop(0), **facts)
                continue
            name, now = alert_id(case.row, target, case.harm, culprit.good, culprit.bad), self.journal.now()
            facts |= {"row": case.row, "target": target, "machine": machine_name(case.whole.machine, target)}
            whole = next(iter(ours), None)
            self.journal.put(Alert(id=name, time=now, opened=now, harm=case.harm, part_of=whole, **facts))
        for alert in resumed:  # other alerts stand for all that is left of it
            self.journal.update(alert, state=State.RECOVERED, ended=alert.bad, rate_change=None)

    def _group(self, culprit: Culprit) -> str:
        """A commit is its own cause. Ranges of one sort that overlap are taken to have the same."""
        if culprit.cause in (Cause.COMMIT, Cause.UNTESTABLE):
            return culprit.bad
        commits = set(self.line.between(culprit.good, culprit.bad)[1:])
        for alert in self.journal.alerts.values():
            is_range = alert.state is State.OPEN and alert.cause in (Cause.DRIFT, Cause.UNFINISHED)
            if is_range and commits.intersection(self.line.between(alert.good, alert.bad)[1:]):
                return alert.group
        return f"..{culprit.bad}"


def _covers(alert: Alert, culprit: Culprit) -> bool:
    """A drift that is still open takes in more of it, when `recovery` measures it again."""
    if alert.cause is culprit.cause is Cause.DRIFT and alert.state is State.OPEN:
        return True
    return (alert.good, alert.bad) == (culprit.good, culprit.bad)
