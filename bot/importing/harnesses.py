"""The JSON of Google Benchmark and of pytest-benchmark. A benchmark's rate is one over its median wall time."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from bot.errors import UserError
from bot.history.series import machine_name
from bot.importing import commits, dates
from bot.importing.columns import ROLES
from bot.importing.entries import Contents, Entry, Occasion, Value, make_row, require_few, value
from bot.importing.hints import Hints, Role
from bot.importing.quantities import Unit, require_unit, words
from bot.result import Machine, Outcome, Status

AGGREGATE = re.compile(r"(.*)_(mean|median|stddev|cv|BigO|RMS)", re.DOTALL)


@dataclass(frozen=True)
class GoogleLine:
    """One repetition, or an aggregate of several. Early releases have no `run_type`, and mark it in the name alone."""

    name: str
    run_type: str | None = None
    run_name: str | None = None
    aggregate_name: str | None = None
    real_time: float | None = None
    time_unit: Literal["ns", "us", "ms", "s"] = "ns"
    error_occurred: bool = False
    error_message: str | None = None
    skipped: bool = False
    skip_message: str | None = None


@dataclass(frozen=True)
class GoogleFile:
    context: dict[str, Any]
    benchmarks: list[GoogleLine]


@dataclass(frozen=True)
class PytestStats:
    median: float | None


@dataclass(frozen=True)
class PytestLine:
    fullname: str
    stats: PytestStats


@dataclass(frozen=True)
class PytestCommit:
    id: str | None = None
    dirty: bool = False


@dataclass(frozen=True)
class PytestCpu:
    brand_raw: str = ""
    count: int | None = None


@dataclass(frozen=True)
class PytestMachine:
    cpu: PytestCpu = PytestCpu()


@dataclass(frozen=True)
class PytestFile:
    machine_info: PytestMachine
    benchmarks: list[PytestLine]
    datetime: str
    commit_info: PytestCommit = field(default_factory=PytestCommit)


def read_json(text: str, hints: Hints) -> Contents:
    try:
        found = from_json(text)  # unlike the standard parser, it refuses deep nesting
        if isinstance(found, dict) and isinstance(found.get("benchmarks"), list):
            require_few(len(found["benchmarks"]))
        if isinstance(found, dict) and "context" in found:
            return _google(TypeAdapter(GoogleFile).validate_python(found), hints)
        if isinstance(found, dict) and "machine_info" in found:
            return _pytest(TypeAdapter(PytestFile).validate_python(found), hints)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}. Write the file again.") from None
    except ValueError as error:
        raise UserError(f"it is not valid JSON ({error}). Write it again, straight into a file.") from None
    raise UserError(
        "it has neither Google Benchmark's 'context' nor pytest-benchmark's 'machine_info'. "
        "Write it with --benchmark_out=FILE or --benchmark-json=FILE."
    )


def _google(file: GoogleFile, hints: Hints) -> Contents:
    """It has a commit only if --benchmark_context gave one. Of the machine, only the cores stay the same."""
    benchmarks: dict[str, dict[str | None, list[GoogleLine]]] = defaultdict(lambda: defaultdict(list))
    for line in file.benchmarks:
        name, aggregate = line.run_name or line.name, line.aggregate_name
        if line.run_type != "iteration" and not aggregate and (found := AGGREGATE.fullmatch(line.name)):
            name, aggregate = found.groups()
        benchmarks[name][aggregate].append(line)
    chosen = {
        name: lines for name, each in benchmarks.items() if (lines := each[None] or each["median"] or each["mean"])
    }
    named = {
        meaning[1]: str(said)
        for key, said in file.context.items()
        if (meaning := ROLES.get("".join(words(key)))) and meaning[0] is Role.COMMIT
    }
    date, cores = str(file.context.get("date") or hints.date or ""), file.context.get("num_cpus")
    occasion = Occasion(
        dates.read_date(re.sub(r"(?<=/\d\d)-", " ", date), hints.date_order) if date else None,
        commits.revision(named[min(named)] if named else hints.commit),
        hints.machine or (f"{cores} cores" if cores else ""),
    )
    entries = tuple(Entry(occasion, make_row(name, hints.target, _median(lines))) for name, lines in chosen.items())
    return Contents((entries,), aggregates=len(file.benchmarks) - sum(map(len, chosen.values())))


def _median(lines: list[GoogleLine]) -> Value:
    """One repetition that failed makes the benchmark an error."""
    for line in lines:
        if line.error_occurred:
            return Value(None, Outcome(Status.ERROR, line.error_message))
    if not (timed := [line for line in lines if not line.skipped]):
        return Value(None, Outcome(Status.SKIPPED, lines[0].skip_message))
    times = [(line.real_time or 0) * require_unit(line.time_unit).seconds for line in timed]
    return _of_seconds(next((time for time in times if not 0 < time < math.inf), median(times)))


def _pytest(file: PytestFile, hints: Hints) -> Contents:
    commit, cpu = file.commit_info, file.machine_info.cpu
    occasion = Occasion(
        dates.read_date(file.datetime, hints.date_order),
        commits.revision(hints.commit if commit.id in (None, "unversioned", "unknown") else commit.id, commit.dirty),
        hints.machine or machine_name(Machine(cpu.brand_raw, cpu.count), "cpu"),
    )
    rows = (make_row(line.fullname, hints.target, _of_seconds(line.stats.median or 0)) for line in file.benchmarks)
    return Contents((tuple(Entry(occasion, row) for row in rows),))


def _of_seconds(time: float) -> Value:
    return value(Unit().rate(time), f"a time of {time:g}")
