"""Plans the rows of a run from the settings and the options: each side's definition, the gate and the shard."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from bot.core.errors import UserError
from bot.core.formats.result import Gate, Shard
from bot.plan.shards import assign_shards, expected_seconds
from bot.plan.workspace import BASE, HEAD, Workspace
from bot.settings.catalogue import build_catalogue, select_rows
from bot.settings.file import GateKeys, Reference, RowTable
from bot.settings.gate import row_gate, row_tolerance
from bot.settings.subject import SubjectTable
from runners.host.machine import Target
from runners.process.limited import Limits, default_memory_limit
from runners.subjects.sides import DEFAULT_ADAPTER
from runners.zoo import ROWS
from runners.zoo.agreement import Task


@dataclass(frozen=True)
class RunOptions:
    """The command line's choice of rows, and of how to run them."""

    suite: str | None = None
    rows: tuple[str, ...] = ()
    target: Target = Target.CPU
    device: int = 0
    threads: int = 1
    batch: int | None = None
    budget_seconds: float | None = None
    shard: Shard = field(default_factory=Shard)
    also: tuple[str, ...] = ()  # further suites and rows, from `/pacebot run`
    may_skip: bool = False  # whether `skip_unchanged` applies. History and bisection need every rate
    rows_may_be_absent: bool = False  # `rows` come from a result, so these commits' harness may not have them
    profiles: bool = False  # whether a red row is sampled to find its slow functions


@dataclass(frozen=True)
class RowDefinition:
    """A row as one side defines it. `batch` is None if the model's own shapes decide it."""

    table: RowTable
    batch: int | None
    precision: str
    subject: SubjectTable | None = None

    @property
    def is_benchmark(self) -> bool:
        return bool(self.subject and (self.subject.command or self.subject.harness)) and not (
            self.table.model or self.table.zoo
        )

    @property
    def task(self) -> Task | None:
        """What the answers of a trained zoo row mean."""
        return ROWS[self.table.zoo].recipe.task if self.table.zoo else None

    def digest(self, batch: int, input_shapes: dict[str, tuple[int, ...]], rate_source: str | None = None) -> str:
        """Hash the definition. Two rates are comparable only if their digests are equal.

        A model file's contents are left out, because they are part of the subject. Results store the digest, so a
        change to what it covers would break every series in the history.
        """
        table = self.table
        model = ROWS[table.zoo].definition if table.zoo else table.model
        shapes = sorted(input_shapes.items())
        parts: list[object] = [model, batch, self.precision, shapes, table.inputs, table.constants]
        if self.subject and self.subject.is_built_in and table.model:  # the file is the subject, whatever its name
            parts[0] = parts[2] = None
        if rate_source:
            parts += [rate_source, table.args]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class RowPlan:
    name: str
    shard: int
    definitions: dict[str, RowDefinition]  # by side, for those that have the row, the base first
    gate: Gate
    reference: Reference
    limits: Limits
    gated: RowDefinition  # as the gate defines the row
    replaces_base_row: bool = False  # the base has a row of this name, but only one side's comes from a harness

    @property
    def is_benchmark(self) -> bool:
        """Whether the row comes from a harness."""
        return any(each.subject and each.subject.harness for each in self.definitions.values())

    @property
    def compares_models(self) -> bool:
        """Whether a changed model file is compared with the base's. Naming another reference turns that off."""
        return self.gated.table.reference in (None, Reference.BASE)

    def with_file_precision(self, precision: str, target: Target) -> "RowPlan":
        """Derive the tolerance again, now that the precision of the head's model file is known."""
        limit = tolerance(self.gated, self.definitions[HEAD], target, precision)
        return replace(self, gate=replace(self.gate, tolerance=limit))


@dataclass(frozen=True)
class Plan:
    rows: tuple[RowPlan, ...]  # of all shards
    undefined: tuple[str, ...]  # rows that the gate asks for but that neither side has


def make_plan(workspace: Workspace, options: RunOptions, benchmarks: Mapping[str, Sequence[str]] | None = None) -> Plan:
    """Plan the rows. `benchmarks` has the names that each side with a harness offers."""
    benchmarks, checkouts = benchmarks or {}, workspace.checkouts
    offered = {side: build_catalogue(each.settings, benchmarks.get(side, ())) for side, each in checkouts.items()}
    known = [name for names in benchmarks.values() for name in names]
    in_gate = build_catalogue(workspace.gate, [*known, *(options.rows if options.rows_may_be_absent else ())])
    names = select_rows(in_gate, offered[HEAD], offered.get(BASE), options.suite, options.rows)
    for word in options.also:
        is_suite = any(word in one.suites for one in (in_gate, *offered.values()))
        suite, patterns = (word, []) if is_suite else (None, [word])
        names += select_rows(in_gate, offered[HEAD], offered.get(BASE), suite, patterns)
    names = list(dict.fromkeys(names))
    tables = {name: {side: one.rows[name] for side, one in offered.items() if name in one.rows} for name in names}
    required = [name for name in names if not tables[name]] if _gate_has_rows(workspace) else []
    # A zoo row needs no file, so it can always run. Otherwise the first [[row]] would drop the zoo from the gate.
    tables |= {name: dict.fromkeys(offered, in_gate.rows[name]) for name in required if in_gate.rows[name].zoo}
    rows, names = [], [name for name in names if tables[name]]
    costs = [expected_seconds(tables[name].get(HEAD) or tables[name][BASE]) for name in names]
    for name, shard in zip(names, assign_shards(costs, options.shard.count), strict=True):
        definitions = {
            side: replace(define_row(table, options), subject=checkouts[side].subject)
            for side, table in tables[name].items()
        }
        if replaces := len({bool(checkouts[side].subject.harness) for side in definitions}) > 1:
            del definitions[BASE]
        keys = workspace.gate.gate_for(in_gate.rows.get(name))
        newest = definitions.get(HEAD) or definitions[BASE]
        gated = define_row(in_gate.rows[name], options) if name in in_gate.rows else newest
        gate = row_gate(keys, tolerance(gated, newest, options.target))
        reference = _choose_reference(gated.table, newest.table)
        rows.append(RowPlan(name, shard, definitions, gate, reference, row_limits(keys), gated, replaces))
    return Plan(tuple(rows), tuple(name for name in required if not tables[name]))


def check_options(workspace: Workspace, options: RunOptions) -> None:
    """Report a mistake, such as a misspelt row, before a long build and not after it."""
    if not workspace.has_harness:
        make_plan(workspace, options)
    elif options.batch:
        raise UserError("--batch does not apply to a `harness`, whose benchmarks choose their own sizes. Remove it.")


def _gate_has_rows(workspace: Workspace) -> bool:
    """A gate without rows of its own means the zoo, but only if the base has the bundled compiler."""
    base = workspace.checkouts.get(BASE)
    gate = workspace.gate
    return bool(gate.row or gate.subject.harness or (base and (base.folder / DEFAULT_ADAPTER).exists()))


def row_limits(keys: GateKeys) -> Limits:
    return Limits(keys.timeout, keys.memory_limit or default_memory_limit())


def define_row(table: RowTable, options: RunOptions) -> RowDefinition:
    """Fill in the row's batch and precision from the options and the zoo."""
    zoo = ROWS[table.zoo] if table.zoo else None
    batch = options.batch or table.batch or (zoo.batch(options.target) if zoo else None)
    return RowDefinition(table, batch, table.precision or (zoo.precision if zoo else "fp32"))


def tolerance(gated: RowDefinition, measured: RowDefinition, target: Target, file_precision: str = "fp32") -> float:
    return row_tolerance(
        gated.table,
        zoo_model=measured.table.zoo,
        precision=measured.precision,
        target=target,
        file_precision=file_precision,
    )


def _choose_reference(gated: RowTable, measured: RowTable) -> Reference:
    reference = gated.reference or Reference.ONNXRUNTIME
    return Reference.BASE if reference is Reference.ONNXRUNTIME and not (measured.model or measured.zoo) else reference
