"""One night's measuring, from the store to the store. It needs no token."""

from dataclasses import dataclass, replace

from bot.comparer import Comparer
from bot.errors import UserError
from bot.history.alerts import Alert, Cause, State
from bot.history.load import load_history
from bot.history.series import machine_name
from bot.line import Line
from bot.nightly.causes import Inquiry
from bot.nightly.journal import Journal
from bot.nightly.recording import Recorder
from bot.nightly.recovery import Review
from bot.nightly.suspects import find_suspects
from bot.plan import Options
from bot.progress import Progress
from bot.result import Result, Verdict
from bot.settings import FILE_NAME
from bot.store import Store
from bot.workspace import read_gate
from runners.errors import SetupError
from runners.git import DEEPEN, Repository
from runners.revisions import resolve_commit

DEFAULT_BUDGET = 5 * 3600  # a hosted job ends after six hours


@dataclass(frozen=True)
class Night:
    """`results` are the head's regular comparisons. `alerts` are those of its rows that are open, or ended tonight."""

    results: tuple[Result, ...]
    alerts: tuple[Alert, ...]
    notes: tuple[str, ...]
    written: tuple[str, ...]

    @property
    def verdict(self) -> Verdict:
        if any(alert.state is State.OPEN for alert in self.alerts):
            return Verdict.FAIL
        return Verdict.OK if any(row.rate_head for result in self.results for row in result.rows) else Verdict.ERROR

    def as_it_stands(self, store: Store) -> "Night":
        """Once the issues are updated, an alert has its number, or turns out to be accepted."""
        now = {alert.id: alert for alert in store.alerts()}
        return replace(self, alerts=tuple(now.get(alert.id, alert) for alert in self.alerts))


def measure_night(
    repository: Repository,
    store: Store,
    options: Options,
    progress: Progress,
    install: str | None = None,
    revision: str | None = None,
) -> Night:
    """`revision` stands for the default branch."""
    if repository.is_shallow():
        raise UserError(f"A night needs the branch's whole history. {DEEPEN}")
    gate = read_gate(repository, revision or repository.default_branch() or "HEAD")
    options = replace(options, budget_seconds=options.budget_seconds or DEFAULT_BUDGET)
    journal = Journal(store)
    return work(Comparer(repository, options, progress, gate, install, journal.keep), journal)


def work(comparer: Comparer, journal: Journal) -> Night:
    repository, head, target = comparer.repository, comparer.gate.commit, comparer.options.target.value
    line, anchor = Line.to(repository, head), _anchor(comparer)
    recorder = Recorder(comparer, journal, line, load_history(journal.store, repository, [head]))
    were_open = {name for name, alert in journal.alerts.items() if alert.state is State.OPEN}

    results = recorder.record(anchor)
    rows = {row.name for row in results[0].rows}

    def ours() -> list[Alert]:
        return [alert for alert in journal.alerts.values() if alert.target == target and alert.row in rows]

    def to_review() -> list[Alert]:
        return [each for each in ours() if each.id in were_open and line.place(each.bad) >= 0]

    if rows:
        history = load_history(journal.store, repository, [head])
        suspects = find_suspects(results, history, journal, line, recorder.was_broken)
        Inquiry(comparer, journal, line).run(suspects, [each for each in to_review() if each.cause is Cause.UNFINISHED])
        machine = machine_name(results[0].machine, target)
        Review(comparer, journal, line, machine, lambda commit: _is_reverted(repository, commit, head)).run(to_review())
        recorder.catch_up()
    alerts = [alert for alert in ours() if alert.state is State.OPEN or alert.id in were_open]
    notes = dict.fromkeys((*recorder.before.skipped, *comparer.notes))
    return Night(tuple(results), tuple(alerts), tuple(notes), tuple(journal.written))


def _anchor(comparer: Comparer) -> str | None:
    name = comparer.gate.settings.history.anchor
    try:
        return name and resolve_commit(comparer.repository, name)
    except SetupError as error:
        raise UserError(f"{FILE_NAME}: in [history], `anchor`: {error}") from None


def _is_reverted(repository: Repository, commit: str, head: str) -> bool:
    return bool(repository.git("rev-list", "--max-count=1", f"--grep=reverts commit {commit}", f"{commit}..{head}"))
