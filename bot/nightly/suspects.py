"""Which rows may have been harmed, and since which commit. A suspicion opens nothing until it is measured afresh."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from bot.comparer import harms
from bot.history.alerts import Harm
from bot.history.changes import analyse, unalerted_loss
from bot.history.series import History
from bot.line import Line
from bot.nightly.journal import Journal
from bot.result import Result


@dataclass(frozen=True)
class Suspect:
    row: str
    harm: Harm
    good: str


def find_suspects(
    tonight: Sequence[Result], history: History, journal: Journal, line: Line, was_broken: Callable[[str], bool]
) -> list[Suspect]:
    """A broken row waits for a second night: it may be the runner's fault, and is often mended by then."""
    target, found = tonight[0].rows[0].target, dict[tuple[str, Harm], Suspect]()
    # From the nearest commit that shows it, unless the history knows of a loss that began before.
    for each in sorted(_seen(tonight), key=lambda each: line.place(each.good)):
        known = [line.place(alert.ended or alert.bad) for alert in journal.of_row(each.row, target, each.harm)]
        if line.place(each.good) >= max([0, *known]) and (each.harm is not Harm.BROKEN or was_broken(each.row)):
            found[each.row, each.harm] = each
    for each in _in_history(tonight[0], history, journal):
        nearest = found.get((each.row, each.harm))
        if 0 <= line.place(each.good) < line.place(nearest.good if nearest else line.commits[-1]):
            found[each.row, each.harm] = each
    return list(found.values())


def _seen(tonight: Sequence[Result]) -> Iterator[Suspect]:
    for result in tonight:
        if result.base and result.base.commit:
            yield from (Suspect(row.name, harm, result.base.commit) for row in result.rows for harm in harms(row))


def _in_history(result: Result, history: History, journal: Journal) -> Iterator[Suspect]:
    """In the series that tonight added to."""
    name = journal.keep(result)
    for series in history.series:
        is_tonights = (series.points["file"] == name).any()
        if is_tonights and (loss := unalerted_loss(series, analyse(series), journal.alerts.values())):
            yield Suspect(series.row, Harm.SLOWER, series.points["commit"][loss.before])
