"""Merges the shards and targets of one comparison into one table, and judges it again from the samples."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bot.core.errors import UserError
from bot.core.formats.alert import TrackedRow
from bot.core.formats.coverage_summary import Coverage
from bot.core.formats.result import GeometricMean, Kind, PlannedRow, Result, Revision, Row, Speed, Verdict
from bot.judge.acceptance import Acceptance, apply_acceptances, covers_mean, has_accepted_loss
from bot.judge.table import Finding, VerdictReason, findings, gated_geometric_mean, judge, overall_verdict


@dataclass(frozen=True)
class MergedResults:
    """The judged table that a report shows. Each of `means` and `missing_shards` is paired with its plan's target."""

    results: tuple[Result, ...]
    rows: tuple[Row, ...]
    means: tuple[tuple[str, GeometricMean], ...]
    findings: tuple[Finding, ...]
    missing_shards: tuple[tuple[str, str], ...] = ()
    accepted: tuple[Acceptance, ...] = ()
    coverage: Coverage | None = None
    alerts: tuple[tuple[int, TrackedRow], ...] = ()  # the default branch's open alerts, after their issue numbers
    is_from_fork: bool = False

    @property
    def verdict(self) -> Verdict:
        return overall_verdict(self.findings)

    @property
    def kind(self) -> Kind:
        return self.results[0].kind

    @property
    def has_two_sides(self) -> bool:
        return self.kind is Kind.COMPARISON or (self.kind is Kind.IMPORTED and self.base is not None)

    @property
    def base(self) -> Revision | None:
        return self.results[0].base

    @property
    def head(self) -> Revision:
        return replace(self.results[0].head, dirty=any(result.head.dirty for result in self.results))


def from_single_result(result: Result) -> MergedResults:
    """The table of one result. If that is a shard, the other shards do not count as missing."""
    result = judge(result)
    means = [result.geometric_mean] if result.geometric_mean else []
    labelled = tuple((_targets(result), mean) for mean in means)
    return MergedResults((result,), result.rows, labelled, tuple(findings([result], result.rows, means)))


def merge(
    results: Sequence[Result], accepted: Sequence[Acceptance] = (), coverage: Coverage | None = None
) -> MergedResults:
    """Judge the results together, ignoring the verdicts that they hold. A shard that is not among them is missing."""
    _require_same_commits(results)
    if coverage and coverage.head_commit != results[0].head.commit:
        raise UserError(f"The coverage is of commit {coverage.head_commit[:7]}, which is not the results' head.")
    judged = sorted(map(judge, results), key=lambda result: (_targets(result), result.shard.index))
    plans: dict[tuple[frozenset[PlannedRow], int], list[Result]] = defaultdict(list)
    for result in judged:
        plans[frozenset(result.planned), result.shard.count].append(result)

    rows, means, missing = [], [], []
    for shards in plans.values():
        target, plan_rows = _targets(shards[0]), _plan_rows(shards)
        rows += plan_rows
        missing += [(target, shard) for shard in _missing_shards(shards)]
        if mean := gated_geometric_mean(
            [row for row in plan_rows if not has_accepted_loss(accepted, row)], shards[0].settings
        ):
            means.append((target, mean))
    _require_each_row_once(rows)

    open_means = [mean for target, mean in means if not covers_mean(accepted, target, mean)]
    found = apply_acceptances(findings(judged, rows, open_means), accepted)
    if any(mean.speed is Speed.SLOWER and mean not in open_means for _, mean in means):
        found.append(Finding(VerdictReason.MEAN_ACCEPTED))
    if missing:
        found.append(Finding(VerdictReason.MISSING_SHARD))
    found.sort(key=lambda finding: finding.reason.value)
    return MergedResults(
        tuple(judged), tuple(rows), tuple(means), tuple(found), tuple(missing), tuple(accepted), coverage
    )


def _targets(result: Result) -> str:
    return ", ".join(sorted({row.target for row in result.planned} or {row.target for row in result.rows}))


def _plan_rows(shards: Sequence[Result]) -> list[Row]:
    """The rows in the plan's order, with a `missing` row for each that no shard has."""
    order = {(row.name, row.target): place for place, row in enumerate(shards[0].planned)}
    rows = [row for shard in shards for row in shard.rows]
    rows += [Row(*identity) for identity in order.keys() - {(row.name, row.target) for row in rows}]
    return sorted(rows, key=lambda row: order.get((row.name, row.target), len(order)))


def _missing_shards(shards: Sequence[Result]) -> list[str]:
    count, present = shards[0].shard.count, {result.shard.index for result in shards}
    return [f"{index}/{count}" for index in range(1, count + 1) if index not in present]


def _require_same_commits(results: Sequence[Result]) -> None:
    def identify(side: Revision | None, kind: Kind) -> str | None:
        return (side.commit or (side.name if kind is Kind.IMPORTED else None)) if side else None

    identities = list(dict.fromkeys((r.kind, identify(r.base, r.kind), identify(r.head, r.kind)) for r in results))
    if len(identities) > 1:
        first, second = (
            f"{'an import' if kind is Kind.IMPORTED else f'a {kind}'} of {head or 'a folder'}"
            + (f" against {base}" if base else "")
            for kind, base, head in identities[:2]
        )
        raise UserError(f"These results do not belong together: {first}, and {second}. Report them separately.")


def _require_each_row_once(rows: Sequence[Row]) -> None:
    for (name, target), count in Counter((row.name, row.target) for row in rows).items():
        if count > 1:
            raise UserError(
                f"Row {name!r} on {target!r} comes {count} times in these results. "
                "Give each shard and target once, all from the same plan."
            )
