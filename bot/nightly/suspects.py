"""Which rows may have been harmed, and since which commit. A suspicion opens nothing until it is measured afresh."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from bot.comparer import harms
from bot.history.alerts import Alert, Harm
from bot.history.changes import analyse, unalerted_loss
from bot.history.series import History, Series
from bot.history.standing import WRONG, failure
from bot.line import Line
from bot.nightly.journal import Journal
from bot.result import Result


@dataclass(frozen=True)
class Suspect:
    """`change` is the change of rate that was seen from `good` to `bad`, if any was."""

    row: str
    harm: Harm
    good: str
    bad: str
    change: float = 0.0


def find_suspects(
    tonight: Sequence[Result], history: History, journal: Journal, line: Line, was_broken: Callable[[str], bool]
) -> list[Suspect]:
    """A broken row waits for a second night: it may be the runner's fault, and is often mended by then."""
    rows, head = {row.name: row for row in tonight[0].rows}, line.commits[-1]
    name, found = journal.keep(tonight[0]), dict[tuple[str, Harm], Suspect]()
    tonights = [series for series in history.series if (series.points["file"] == name).any()]
    # From the nearest commit that shows it, unless an earlier one shows more of it.
    for each in sorted((*_seen(tonight, head), *_failing(tonights, head)), key=lambda each: -line.place(each.good)):
        row, nearer = rows[each.row], found.get((each.row, each.harm))
        known = [line.place(alert.ended or alert.bad) for alert in journal.of_row(each.row, row.target, each.harm)]
        is_news = line.place(each.good) >= max([0, *known]) and (each.harm is not Harm.BROKEN or was_broken(each.row))
        if is_news and (not nearer or each.change < nearer.change - row.gate.threshold / 2):
            found[each.row, each.harm] = each
    for each in _losing(tonights, journal, head):
        nearest = found.get((each.row, each.harm))
        if 0 <= line.place(each.good) < line.place(nearest.good if nearest else head):
            found[each.row, each.harm] = each
    return list(found.values())


def around_revert(alert: Alert, revert: str, line: Line) -> Iterator[Suspect]:
    """The gain of a revert hides any loss in the same range, so the commits on each side of it are looked at apart."""
    before, head = line.commits[line.place(revert) - 1], line.commits[-1]
    for good, bad in ((alert.checked or alert.bad, before), (revert, head)):
        if 0 <= line.place(good) < line.place(bad):
            yield Suspect(alert.row, alert.harm, good, bad)


def _seen(tonight: Sequence[Result], head: str) -> Iterator[Suspect]:
    for result in tonight:
        if base := result.base and result.base.commit:
            for row in result.rows:
                for harm in harms(row):
                    yield Suspect(row.name, harm, base, head, (harm is Harm.SLOWER and row.rate_change) or 0.0)


def _failing(tonights: Sequence[Series], head: str) -> Iterator[Suspect]:
    """From the last commit that was sound. Tonight's bases may all be later, if a night ended before it could tell."""
    for series in tonights:
        if failed := failure(series):
            earlier = series.points[: failed.first]
            if len(sound := earlier["commit"][earlier["rate"].notna() & ~earlier["accuracy"].isin(WRONG)]):
                yield Suspect(series.row, Harm.WRONG if failed.is_wrong else Harm.BROKEN, sound.iloc[-1], head)


def _losing(tonights: Sequence[Series], journal: Journal, head: str) -> Iterator[Suspect]:
    for series in tonights:
        if loss := unalerted_loss(series, analyse(series), journal.alerts.values()):
            yield Suspect(series.row, Harm.SLOWER, series.points["commit"][loss.before], head)
