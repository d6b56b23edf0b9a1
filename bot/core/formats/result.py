"""Defines the result file. Field names are public, and docs/result.schema.json is generated from these classes.

Measuring records the facts and leaves each field marked "judged" at its default; `bot.judge.table.judge` fills those.
`result_file` reads and writes the file, `bot.store` keeps it, and `bot.report` shows it.
"""

import math
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from bot.core.formats.profile import Profile

FORMAT = 2  # it only adds fields to format 1, whose readers would miss a metric that fails

# JSON has neither NaN nor infinity: both are written as null, which reads back as NaN.
Reading = Annotated[
    float,
    BeforeValidator(lambda value: math.nan if value is None else value),
    PlainSerializer(lambda value: float(value) if math.isfinite(value) else None),
    WithJsonSchema({"type": ["number", "null"]}),
]
Count = Annotated[int, Field(ge=1, le=2**53)]
Size = Annotated[int, Field(ge=0, le=2**53)]
Limit = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
COMMIT_PATTERN = r"^([0-9a-f]{40}|[0-9a-f]{64})$"
Commit = Annotated[str, Field(pattern=COMMIT_PATTERN)]
ShardNumber = Annotated[int, Field(ge=1, le=10_000)]

# The built-in metrics. A report shows any other under its own name and unit.
COMPILE_TIME = "compile_time"  # unit "s"
PEAK_MEMORY = "peak_memory"  # unit "bytes"
MODEL_SIZE = "model_size"  # unit "bytes"
P50, P99 = "p50", "p99"  # unit "s": percentiles of one run's latency

VERIFY = "verify"  # names both the reference and the only output of a check made by a `verify` command


class Kind(StrEnum):
    """What a result holds: two sides timed in pairs, one commit on its own, or numbers from another tool."""

    COMPARISON = "comparison"
    RECORD = "record"
    IMPORTED = "imported"


class Trigger(StrEnum):
    """Why the run was made. `request` is a pull request's run, or a command that someone typed."""

    REQUEST = "request"
    PUSH = "push"
    NIGHTLY = "nightly"
    BISECT = "bisect"


class Verdict(StrEnum):
    """The verdict on a whole table."""

    FAIL = "fail"
    ERROR = "error"
    REVIEW = "review"
    OK = "ok"

    @property
    def exit_status(self) -> int:
        return {Verdict.FAIL: 1, Verdict.ERROR: 2}.get(self, 0)


class Speed(StrEnum):
    """The verdict on one row's rate. `new` means that only the head runs the row, as in every record."""

    SAME = "same"
    FASTER = "faster"
    SLOWER = "slower"
    UNSURE = "unsure"
    NEW = "new"
    REMOVED = "removed"
    INCOMPARABLE = "incomparable"
    SKIPPED = "skipped"
    MISSING = "missing"
    ERROR = "error"


class Accuracy(StrEnum):
    """The verdict on one row's outputs. `known_failure` is a failure that the base has too."""

    PASSED = "passed"
    FAILED = "failed"
    KNOWN_FAILURE = "known_failure"
    ERROR = "error"
    UNCHECKED = "unchecked"


class Status(StrEnum):
    """Whether a row ran on one side, and if not, why."""

    RAN = "ran"
    ERROR = "error"  # it crashed, hung, ran out of memory or raised
    UNSUPPORTED = "unsupported"  # the adapter raised NotImplementedError
    ABSENT = "absent"  # this side does not define the row, or there is no such side
    SKIPPED = "skipped"  # left out on purpose
    UNCHANGED = "unchanged"  # not timed, as both sides provably run the same thing
    NOT_REACHED = "not_reached"  # the time budget ended before the row was started


class Estimator(StrEnum):
    """How a pair's blocks become one ratio: the median of their ratios, or the ratio of total times."""

    MEDIAN = "median"
    TOTAL = "total"


@dataclass(frozen=True)
class Pair:
    """One timing of both sides, each in a fresh process. It is one sample of the paired t-test.

    `base[i]` and `head[i]` are the seconds per run in the ith block of each side, which were timed one after the other.
    `runs_base` and `runs_head` count the runs in each block; they are empty if a side's blocks are equally long.
    A side that was not timed, such as the base of a record or of a new row, has no blocks.
    """

    base: tuple[Reading, ...] = ()
    head: tuple[Reading, ...] = ()
    runs_base: tuple[Count, ...] = ()
    runs_head: tuple[Count, ...] = ()


@dataclass(frozen=True)
class OutputError:
    """One output's relative RMS error against the reference, or a `problem` such as a wrong shape or a new NaN.

    `moved` means that the head changed the model file, and that this compares the new model's output with the old's.
    """

    name: str
    error: Reading = field(default_factory=lambda: math.nan)  # a plain default would put NaN in the schema
    problem: str | None = None
    moved: bool = False

    @property
    def label(self) -> str:
        """A name that is unique within a check."""
        return f"{self.name} (moved)" if self.moved else self.name


@dataclass(frozen=True)
class Check:
    """One side's accuracy check. `problem` says why it could not be made, for example that the reference failed."""

    reference: str
    outputs: tuple[OutputError, ...] = ()
    first_wrong_node: str | None = None
    problem: str | None = None


class Better(StrEnum):
    """The direction in which a metric improves."""

    LOWER = "lower"
    HIGHER = "higher"


class MetricKind(StrEnum):
    """How a metric is compared between the sides."""

    COST = "cost"  # a rough reading, such as a compile time: flagged only if it is clearly worse
    NOISY = "noisy"  # sampled in each pair, and given the paired test
    EXACT = "exact"  # a count or a score: compared as it is


@dataclass(frozen=True)
class Metric:
    """One side's reading of something other than the row's time. A warm cache, say, makes it not `comparable`.

    A noisy metric has a sample for each of the row's pairs, which is NaN if that pair gave none; `value` is their
    median. One that the subject `declared` is gated by default, and any other only if the gate names it.
    """

    name: str
    value: Reading
    unit: str
    comparable: bool = True
    better: Better = Better.LOWER
    kind: MetricKind = MetricKind.COST
    samples: tuple[Reading, ...] = ()
    declared: bool = False


class MetricVerdict(StrEnum):
    """The verdict on one metric of a row."""

    SAME = "same"
    BETTER = "better"
    WORSE = "worse"
    UNSURE = "unsure"
    NEW = "new"  # only the head has it, as in every record
    DROPPED = "dropped"  # only the base has it
    INCOMPARABLE = "incomparable"  # the sides differ in its unit or direction, or in the row's definition


class MetricProblem(StrEnum):
    """Why a gated metric does not pass. The last three do not fail the row, since the head is not their cause."""

    OVER_LIMIT = "over_limit"  # it is worse than the base's by more than its threshold and its margin
    OUT_OF_BOUNDS = "out_of_bounds"
    NOT_A_NUMBER = "not_a_number"
    DROPPED = "dropped"
    UNDECLARED = "undeclared"  # the head still gives it, but would take it out of the gate
    REDEFINED = "redefined"  # the head changed its unit, direction or kind
    STILL_OUT_OF_BOUNDS = "still_out_of_bounds"  # so is the base's, and the head's is no worse
    NOT_MEASURED = "not_measured"
    WRONG_UNIT = "wrong_unit"  # the gate's limits are times, say, and the metric is not


@dataclass(frozen=True)
class JudgedMetric:
    """One metric compared between the sides. It `fails` the row if it is `gated` and has a `problem` that is new.

    `change` is (head - base) / |base|, with its 95% confidence `interval`; both are null if the base is zero.
    `threshold` and `margin` are the relative and absolute losses that it was allowed, and `bound` is the one that it
    breaks. `margin` and `bound` are in the metric's `unit`.
    """

    name: str
    unit: str
    better: Better
    kind: MetricKind
    verdict: MetricVerdict
    gated: bool = False
    fails: bool = False
    base: float | None = None
    head: float | None = None
    change: float | None = None
    interval: tuple[float, float] | None = None
    problem: MetricProblem | None = None
    threshold: float | None = None
    margin: float | None = None
    bound: float | None = None


@dataclass(frozen=True)
class Kernel:
    """One step of a side's schedule. `seconds` has an entry for each profile; the two sides' profiles alternate.

    `label` is the fused nodes' names joined by " + ". `code` is a hash of the generated code.
    """

    label: str
    seconds: tuple[Reading, ...] = ()
    kind: str | None = None
    code: str | None = None
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """What was recorded about one row on one side.

    `message` is the cause and last output when `status` is not `ran`. `definition` is the hash of the row as this
    side defines it: two that differ make the row incomparable. `kernels` are in schedule order.
    `runtime` is what the subject says it runs on. `rate_source` names the output format from which a command's time
    was read, such as `json`. It is free text, because later releases may add formats.
    `options` are the row's, as JSON under dotted names. `not_compared` says why a changed
    model's outputs could not be compared with the base's. A side is `untried` if Pacebot failed before running it.
    """

    status: Status = Status.RAN
    message: str | None = None
    definition: str | None = None
    model_sha256: str | None = None
    runtime: str | None = None
    rate_source: str | None = None
    fingerprint: str | None = None
    check: Check | None = None
    metrics: tuple[Metric, ...] = ()
    kernels: tuple[Kernel, ...] = ()
    options: dict[str, str] = field(default_factory=dict)
    not_compared: str | None = None
    untried: bool = False


@dataclass(frozen=True)
class MetricRule:
    """What the settings say of a metric, apart from its threshold.

    `margin` is the absolute loss allowed. It and the bounds are in `unit`, or in the metric's own if that is null.
    `exact` and `better` override the metric's kind and direction. A `required` metric must be given by this row, and
    any other by some row.
    """

    gated: bool = True
    margin: Limit | None = None
    at_least: Finite | None = None
    at_most: Finite | None = None
    unit: str | None = None
    exact: bool | None = None
    required: bool = False
    better: Better | None = None


@dataclass(frozen=True)
class Gate:
    """The limits that judge a row. Thresholds are fractions: 0.03 is 3%.

    `tolerance` is the limit on each output's error. If it is null, an output fails only when it has a `problem`.
    `metric_thresholds` maps a metric's name to the relative loss above which the row fails. `metric_rules` holds the
    rest of what the settings say of each metric.
    """

    threshold: Limit = 0.03
    tolerance: Limit | None = None
    blocking: bool = True
    metric_thresholds: dict[str, Limit] = field(default_factory=dict)
    unsure_blocks: bool = False
    metric_rules: dict[str, MetricRule] = field(default_factory=dict)


class Difference(StrEnum):
    """How the head's kernels for some nodes differ from the base's."""

    SAME_CODE = "same_code"
    CODE_CHANGED = "code_changed"
    CODE_UNKNOWN = "code_unknown"
    ADDED = "added"
    REMOVED = "removed"
    UNFUSED = "unfused"
    FUSED = "fused"
    REGROUPED = "regrouped"


@dataclass(frozen=True)
class KernelChange:
    """The kernels of each side that compute the same nodes, by label. `seconds` is head minus base, if profiled."""

    base: tuple[str, ...]
    head: tuple[str, ...]
    difference: Difference
    kind: str | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Explanation:
    """Which kernels account for a row's change of rate.

    `culprits` are the kernels whose time moved in the row's direction by more than the profiles' noise, largest first.
    `differences` are those whose code or fusion differs. `identical_code` is null when the adapter does not say.
    """

    culprits: tuple[KernelChange, ...] = ()
    differences: tuple[KernelChange, ...] = ()
    identical_code: bool | None = None


@dataclass(frozen=True)
class Scatter:
    """The noise that an imported change was judged against: the relative standard deviation of one run's rate.

    It is estimated from `runs` imported runs, or is `assumed` because those are too few.
    """

    deviation: Limit
    runs: Size
    assumed: bool = False


@dataclass(frozen=True)
class Row:
    """One model at one batch size and precision on one target. Its identity is its name and target.

    `definition` is the hash of the row's definition (the head's, if it has the row).
    `reproduce` is the command that measures this row again, as an argument list. Reports give a row that `shows_time`
    as the seconds of one run, and not as a rate. Rows with one `process_group` had their first pairs timed in the same
    processes, so their noise is correlated. A row `is_benchmark` if a command or a harness runs it without a model.
    """

    name: str
    target: str = "cpu"
    batch: Count = 1
    precision: str = "fp32"
    threads: int | None = None
    definition: str | None = None
    gate: Gate = field(default_factory=Gate)
    base: Outcome = Outcome(Status.ABSENT)
    head: Outcome = Outcome(Status.ABSENT)
    pairs: tuple[Pair, ...] = ()
    reproduce: tuple[str, ...] = ()
    shows_time: bool = False
    is_benchmark: bool = False
    process_group: str | None = None
    profile: Profile | None = None

    # Judged.
    speed: Speed = Speed.MISSING
    accuracy: Accuracy = Accuracy.UNCHECKED
    rate_base: float | None = None
    rate_head: float | None = None
    rate_change: float | None = None
    rate_interval: tuple[float, float] | None = None
    estimator: Estimator | None = None
    accuracy_error: float | None = None
    explanation: Explanation | None = None
    scatter: Scatter | None = None
    metrics: tuple[JudgedMetric, ...] = ()

    @property
    def is_unchanged(self) -> bool:
        """Whether it was proven unchanged, and so not timed. Its `speed` is then `skipped`."""
        return self.base.status is self.head.status is Status.UNCHANGED


@dataclass(frozen=True)
class PlannedRow:
    """A row of the whole plan, and the shard that is to measure it."""

    name: str
    target: str = "cpu"
    shard: ShardNumber = 1


@dataclass(frozen=True)
class Shard:
    """This file is part `index` of `count`, from 1."""

    index: ShardNumber = 1
    count: ShardNumber = 1


@dataclass(frozen=True)
class Revision:
    """One side's code. `commit` is null for a folder outside git, and `dirty` means uncommitted edits."""

    commit: Commit | None
    name: str | None = None
    dirty: bool = False


@dataclass(frozen=True)
class Behind:
    """How many commits the target branch has gained since the base."""

    branch: str
    commits: Size


@dataclass(frozen=True)
class Settings:
    """The settings in force for the whole run. Each row has its own gate. `config_from` is where the gate came from.

    `has_chosen_rows` says that `--row` or `/pacebot run` chose the rows, so they are not simply those of `suite`.
    """

    threshold: Limit = 0.03
    blocking: bool = True
    suite: str | None = None
    subject: str | None = None
    budget_seconds: Limit | None = None
    config_from: str | None = None
    has_chosen_rows: bool = False


@dataclass(frozen=True)
class Machine:
    """The machine of a run. `load` (one-minute load averages) and `gpu_clocks_mhz` were read during the run."""

    cpu: str = ""
    cores: Size | None = None
    memory_bytes: Size | None = None
    system: str = ""
    gpu: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    pinned_cores: tuple[int, ...] = ()
    load: tuple[Reading, ...] = ()
    gpu_clocks_mhz: tuple[Reading, ...] = ()


@dataclass(frozen=True)
class GeometricMean:
    """The change in the geometric mean of `rows` rows' rates, its 95% confidence interval, and its verdict."""

    rows: int
    rate_change: float
    rate_interval: tuple[float, float]
    threshold: float
    speed: Speed


@dataclass(frozen=True)
class Origin:
    """What an imported file said about a run: its pull request, and whether the file gave the run's `time`.

    `repeat` counts the identical lines that came earlier in the file's table. `details` holds a hash of each other
    value that all these lines share, such as the host, so that a later import can tell its own lines from them.
    """

    pull: Count | None = None
    dated: bool = True
    repeat: Size | None = None
    details: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Result:
    """One run of Pacebot. A record has only a head.

    `time` is when it started, and `seconds` how long it took. `planned` is the whole plan, other shards included.
    `pins_differ` names the dependency files that differ although both sides ran in one environment.
    `edited_benchmarks` names the files in which the head changed a benchmark's own code.
    `unbuilt` names the sides, `base` or `head`, whose `setup` failed.
    `failure` says why Pacebot itself could not finish. `notes` are shown to the reader as they are.
    """

    format: int = FORMAT
    kind: Kind
    trigger: Trigger = Trigger.REQUEST
    verdict: Verdict = Verdict.ERROR  # judged
    time: datetime
    seconds: Limit | None = None
    base: Revision | None = None
    head: Revision
    behind: Behind | None = None
    origin: Origin | None = None
    pins_differ: tuple[str, ...] = ()
    edited_benchmarks: tuple[str, ...] = ()
    unbuilt: tuple[str, ...] = ()
    failure: str | None = None
    notes: tuple[str, ...] = ()
    settings: Settings = Settings()
    machine: Machine = field(default_factory=Machine)
    shard: Shard = Shard()
    planned: tuple[PlannedRow, ...]
    geometric_mean: GeometricMean | None = None  # judged
    rows: tuple[Row, ...]
