"""Which runs belong to the history, and in what order: that of their commits, along first parents."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import accumulate

from bot.gitobjects import known_commits
from bot.history.index import Run
from bot.history.series import CommitFacts
from bot.result import Kind, Trigger
from runners.git import Repository


def first_parents(repository: Repository, tips: Sequence[str] | None) -> dict[str, CommitFacts]:
    """The commits that lead to `tips`, oldest first. By default the tips are the default branch and HEAD."""
    names = [repository.default_branch() or "HEAD", "HEAD"] if tips is None else tips
    if not (commits := {commit for name in names if (commit := repository.lookup(name))}):
        return {}
    form = ["--no-show-signature", "--encoding=UTF-8", "-z", "--format=%H %ct %s"]
    log = repository.git("log", "--first-parent", "--date-order", "--reverse", *form, *sorted(commits), "--")
    entries = (entry.split(" ", 2) for entry in log.split("\0")[:-1])
    return {commit: CommitFacts(datetime.fromtimestamp(int(time or 0), UTC), title) for commit, time, title in entries}


def ordered(runs: Sequence[Run], commits: Mapping[str, CommitFacts], repository: Repository | None) -> list[int]:
    """The places in `runs` of those that count, oldest first.

    A commit that git does not know goes where the time of its first run puts it. Bisection visits commits out of
    order, so its runs give no such time.
    """
    others = {run.commit for run in runs if run.is_clean and run.commit not in commits}
    aside = known_commits(repository, others) if repository and others else set()
    counted = {
        place: run
        for place, run in enumerate(runs)
        if run.kind == Kind.IMPORTED or (run.is_clean and run.commit not in aside)
    }
    positions = {commit: (position, 0) for position, commit in enumerate(commits)}
    times = list(accumulate((facts.time.timestamp() * 1e6 for facts in commits.values()), max))
    for run in sorted(counted.values(), key=lambda run: run.time):
        if _subject(run) not in positions and run.trigger != Trigger.BISECT:
            positions[_subject(run)] = (bisect_right(times, run.time) - 1, max(run.time, 1))
    ranked = sorted(
        (positions[_subject(run)], run.commit, run.time, run.file, place)
        for place, run in counted.items()
        if _subject(run) in positions
    )
    return [place for *_, place in ranked]


def _subject(run: Run) -> str:
    return run.commit or run.file
