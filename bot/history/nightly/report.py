"""Renders tracking issues and the summary of a night."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from bot.core.formats.alert import Alert, BisectOutcome, RegressionKind, State, TrackedRow
from bot.core.formats.result import Result, Row
from bot.core.metric_units import SECONDS
from bot.github.issue_state import TRACKED_RECORD, Tracked
from bot.history.bisect.metric_loss import metric_named
from bot.history.bisect.regression import Regression, row_named
from bot.history.nightly.run import NightOutcome
from bot.plan.reproduce import row_argument
from bot.report import markdown, rendering
from bot.report.view import ReportView, RowView

MAX_LISTED, MAX_DETAILED = 200, 5
TEMPLATE_ENUMS = {each.__name__: each for each in (BisectOutcome, RegressionKind, State)}


@dataclass(frozen=True)
class AlertView:
    """An alert with the views of its evidence, which are None if that cannot be read."""

    alert: Alert
    view: ReportView | None
    row_view: RowView | None

    @property
    def evidence(self) -> Result | None:
        return self.view.table.results[0] if self.view else None

    @property
    def values(self) -> list[tuple[float | None, str | None]]:
        """The old and the new value, each with its unit, which is None for a rate."""
        alert, row = self.alert, self.row_view.row if self.row_view else Row(self.alert.row)
        old, new = row.rate_base, row.rate_head
        if alert.metric_name is not None:
            if not (found := metric_named(row, alert.metric_name)):
                return [(None, None)] * 2
            if found.base is None:  # perhaps since its unit was another
                before = ((each.value, each.unit) for each in row.base.metrics if each.name == found.name)
                return [next(before, (None, None)), (found.head, found.unit)]
            old, new = found.base, found.head
        if old is not None and alert.change:  # the evidence of a drift may hold other causes too
            new = old + alert.change if alert.metric and alert.metric.is_absolute else old * (1 + alert.change)
        if alert.metric_name is not None and found:
            return [(old, found.unit), (new, found.unit)]
        return [(row.batch / rate, SECONDS) if rate and row.shows_time else (rate, None) for rate in (old, new)]

    @property
    def command(self) -> list[str]:
        """The command that reproduces the alert. It names both commits, so it works from any checkout."""
        names = Regression.of(self.alert).rows
        words = row_named(self.evidence, names[0]).reproduce if self.evidence else ()
        flags = list(dropwhile(lambda word: not word.startswith("--"), words))
        flags = flags or [*row_argument(names[0]), "--target", self.alert.target]
        ends = self.alert.good, self.alert.bad
        return ["pacebot", "compare", *ends, *flags, *(word for name in names[1:] for word in row_argument(name))]


def alert_views(alerts: Sequence[Alert], views: Mapping[str, ReportView]) -> list[AlertView]:
    """Open alerts come first, the worst first. An alert for a geometric mean has no row view."""
    found = []
    for alert in sorted(
        alerts,
        key=lambda one: (one.state is not State.OPEN, one.harm.has_size, one.metric_name or "", -one.loss, one.row),
    ):
        view = views.get(alert.evidence)
        row_views = (
            (row_view for row_view in view.row_views if row_view.row.name == alert.row)
            if view and not alert.rows
            else iter(())
        )
        found.append(AlertView(alert, view, next(row_views, None)))
    return found


def render_issue(listed: Sequence[AlertView], command: str | None) -> tuple[str, str]:
    """The issue's title, and its body below the marker. Rows are dropped until it fits GitHub's limit."""
    template, count = rendering.markdown().get_template("nightly/issue.md.j2"), min(len(listed), MAX_LISTED)
    while True:
        shown = listed[:count]
        rows = tuple(_tracked_row(item.alert) for item in shown)
        hidden = TRACKED_RECORD.encode(Tracked(listed[0].alert.group, rows, len(listed) - count))
        text = template.render(
            items=listed, shown=shown, detailed=shown[:MAX_DETAILED], command=command, **TEMPLATE_ENUMS
        )
        title, _, body = text.strip().partition("\n")
        if count == 1 or len((hidden + body).encode()) <= markdown.COMMENT_BYTES:
            return title, f"{hidden}\n\n{body.strip()}\n"
        count //= 2


def render_notice(**parts: object) -> str:
    return rendering.markdown().get_template("nightly/notice.md.j2").render(parts).strip()


def markdown_summary(night: NightOutcome) -> str:
    """The summary for the job's page: the alerts, and then the report of the first comparison."""
    alerts = rendering.markdown().get_template("nightly/summary.j2").render(night=night, gap="\n", **TEMPLATE_ENUMS)
    return f"{alerts}\n{markdown.comment(night.table).partition(chr(10))[2]}"


def plain_summary(night: NightOutcome) -> str:
    return (
        rendering.plain_text().get_template("nightly/summary.j2").render(night=night, gap="", **TEMPLATE_ENUMS).strip()
    )


def _tracked_row(alert: Alert) -> TrackedRow:
    is_open = alert.state is State.OPEN
    facts = alert.id, alert.row, alert.target, alert.harm, alert.rate_change, is_open
    return TrackedRow(*facts, alert.cost_change, alert.metric, alert.shows_time)
