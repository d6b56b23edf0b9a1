"""From files' entries to the results that the store lacks. Pure functions.

A store only grows, and the same numbers come again in other files. So lines are compared, not files or results.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache

from bot.importing import scatter
from bot.importing.commits import Known, label
from bot.importing.entries import Contents, Entry, Occasion
from bot.result import Kind, Machine, Origin, PlannedRow, Result, Revision, Row, Scatter
from bot.verdict import judge

SAME_DIGITS = 8  # a spreadsheet that saves CSV keeps about ten

Scatters = Callable[[scatter.Likeness], Scatter]


@dataclass(frozen=True)
class Run:
    """An occasion's rows, and those of them that the store lacks. `time` is the occasion's, or else the best known."""

    occasion: Occasion
    rows: tuple[Row, ...]
    fresh: tuple[Row, ...]
    time: datetime
    is_placed: bool


@dataclass(frozen=True)
class Intake:
    """What becomes of one file. `judged` has its pull requests' tables whole, even those that are stored already."""

    contents: Contents
    results: tuple[Result, ...]
    judged: tuple[Result, ...]
    repeats: int
    unplaced: int


class Ledger:
    """Counts the lines that are there. Equal lines in one table are so many runs; in two, they are the same runs."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._times: dict[Hashable, Counter[datetime | None]] = defaultdict(Counter)
        for entry in entries:
            self._times[_identity(entry)][_minute(entry)] += 1

    def add(self, table: Sequence[Entry]) -> list[bool]:
        """Whether each line was new. One with no date is the same as one with any."""
        left = {key: self._times[key].copy() for key in map(_identity, table)}
        answers = []
        for entry in table:
            key, minute = _identity(entry), _minute(entry)
            twins = [time for time in ((minute, None) if minute else left[key]) if left[key][time] > 0]
            if twins:
                left[key][twins[0]] -= 1
            else:
                self._times[key][minute] += 1
            answers.append(not twins)
        return answers


def _identity(entry: Entry) -> Hashable:
    occasion, row = entry.occasion, entry.row
    rates = tuple(rate and f"{rate:.{SAME_DIGITS}g}" for rate in (row.rate_head, row.rate_base))
    sides = label(occasion.head), occasion.base and label(occasion.base)
    return row.name, row.target, row.batch, row.precision, occasion.machine, sides, rates


def _minute(entry: Entry) -> datetime | None:
    """A spreadsheet that saves CSV drops the seconds."""
    return entry.occasion.time.replace(second=0, microsecond=0) if entry.occasion.time else None


def take_in(
    files: Sequence[Contents], stored: Sequence[Result], known: Mapping[Revision, Known], now: datetime
) -> list[Intake]:
    """`stored` are the imported results so far, and `known` the commits that git has."""
    there = [(result, entry) for result in stored for entry in _entries(result)]
    ledger = Ledger(entry for _, entry in there)
    tables = [[[_resolved(entry, known) for entry in table] for table in file.tables] for file in files]
    occasions = {entry.occasion for file in tables for table in file for entry in table}
    times = _first_times(occasions | {entry.occasion for _, entry in there})
    times |= {label(Revision(found.commit)): found.time for found in known.values()}
    runs = [[run for table in file for run in _runs(table, ledger.add(table), times, now)] for file in tables]

    lines = [(result.time, entry) for result, entry in there]
    lines += [(run.time, Entry(run.occasion, row)) for file in runs for run in file for row in run.fresh]
    histories = scatter.histories(Entry(replace(entry.occasion, time=time), entry.row) for time, entry in lines)
    scatters = cache(lambda kind: scatter.scatter_of(scatter.rates_like(kind, histories)))
    taken = Counter(result.time.replace(microsecond=0) for result in stored)
    return [_intake(file, own, scatters, taken) for file, own in zip(files, runs, strict=True)]


def _entries(result: Result) -> Iterator[Entry]:
    origin = result.origin or Origin()
    occasion = Occasion(
        result.time if origin.dated else None, result.head, result.machine.cpu, result.base, origin.pull
    )
    return (Entry(occasion, row) for row in result.rows)


def _resolved(entry: Entry, known: Mapping[Revision, Known]) -> Entry:
    def resolved(side: Revision) -> Revision:
        return Revision(known[side].commit, dirty=side.dirty) if side in known else side

    head, base = entry.occasion.head, entry.occasion.base
    if head not in known and base not in known:
        return entry
    return Entry(replace(entry.occasion, head=resolved(head), base=base and resolved(base)), entry.row)


def _first_times(occasions: Iterable[Occasion]) -> dict[str, datetime]:
    """When each named commit was first seen."""
    seen = {(each.time, name) for each in occasions if each.time and (name := label(each.base or each.head))}
    return {name: time.replace(microsecond=0) for time, name in sorted(seen, reverse=True)}


def _runs(table: Sequence[Entry], is_new: Sequence[bool], times: Mapping[str, datetime], now: datetime) -> list[Run]:
    """Oldest first, as far as the order of the lines tells."""
    lines: dict[Occasion, list[tuple[Row, bool]]] = defaultdict(list)
    for entry, fresh in zip(table, is_new, strict=True):
        lines[entry.occasion].append((entry.row, fresh))
    runs = []
    for occasion, own in lines.items():
        time = occasion.time or times.get(label(occasion.base or occasion.head))
        rows, fresh_rows = tuple(row for row, _ in own), tuple(row for row, fresh in own if fresh)
        runs.append(Run(occasion, rows, fresh_rows, time or now, is_placed=time is not None))
    dated = [run.time for run in runs if run.is_placed]
    return runs[::-1] if dated and dated[0] > dated[-1] else runs


def _intake(contents: Contents, runs: Sequence[Run], scatters: Scatters, taken: Counter[datetime]) -> Intake:
    """Results of one second are set a microsecond apart, so that runs which share a date keep their order."""
    results, judged, repeats = [], [], 0
    for run in runs:
        fresh = run.fresh
        if run.occasion.base:
            judged += [_result(run.occasion, run.time, rows) for rows in _parts(_judged(run.rows, run, scatters))]
            fresh = _judged(run.fresh, run, scatters)
        for rows in _parts(fresh):
            results.append(_result(run.occasion, run.time + timedelta(microseconds=taken[run.time]), rows))
            taken[run.time] += 1
        repeats += len(run.rows) - len({(row.name, row.target, row.batch, row.precision) for row in run.rows})
    unplaced = sum(bool(run.fresh) and not run.is_placed for run in runs)
    return Intake(contents, tuple(results), tuple(judged), repeats, unplaced)


def _judged(rows: Sequence[Row], run: Run, scatters: Scatters) -> tuple[Row, ...]:
    kinds = (scatter.Likeness(row.name, row.target, row.batch, row.precision, run.occasion.machine) for row in rows)
    return tuple(
        scatter.judge_change(row, scatters(kind), len(run.rows)) for row, kind in zip(rows, kinds, strict=True)
    )


def _parts(rows: Sequence[Row]) -> list[list[Row]]:
    """A result holds a name once for each target, so a repeat or another batch size goes into the next."""
    parts: dict[int, list[Row]] = defaultdict(list)
    seen: Counter[tuple[str, str]] = Counter()
    for row in rows:
        parts[seen[row.name, row.target]].append(row)
        seen[row.name, row.target] += 1
    return list(parts.values())


def _result(occasion: Occasion, time: datetime, rows: Sequence[Row]) -> Result:
    return judge(
        Result(
            kind=Kind.IMPORTED,
            time=time,
            base=occasion.base,
            head=occasion.head,
            origin=Origin(occasion.pull, dated=occasion.time is not None),
            machine=Machine(occasion.machine),
            planned=tuple(PlannedRow(row.name, row.target) for row in rows),
            rows=tuple(rows),
        )
    )
