"""The text of a tracking issue, and of a night's summary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from bot import rendering, report
from bot.github.channel import record
from bot.history.alerts import Alert, Cause, Harm, State, TrackedRow
from bot.merge import alone
from bot.nightly.night import Night
from bot.nightly.tracked import Tracked
from bot.reproduce import SHA_DIGITS
from bot.story import Line, Story

MOST_LISTED, TOLD = 200, 5
WORDS = {each.__name__: each for each in (Cause, Harm, State)}


@dataclass(frozen=True)
class Entry:
    """An alert with its evidence, if that can still be read."""

    alert: Alert
    story: Story | None
    line: Line | None

    @property
    def command(self) -> list[str]:
        """With both commits named, whichever was checked out."""
        words = list(self.line.row.reproduce) if self.line else []
        flags = words[len(list(takewhile(lambda word: not word.startswith("--"), words))) :]
        ends = (self.alert.good[:SHA_DIGITS], self.alert.bad[:SHA_DIGITS])
        return ["pacebot", "compare", *ends, *(flags or [f"--row={self.alert.row}", "--target", self.alert.target])]


def entries(alerts: Sequence[Alert], stories: Mapping[str, Story]) -> list[Entry]:
    """The open ones first, and of those the worst."""
    found = []
    for alert in sorted(alerts, key=lambda each: (each.state is not State.OPEN, each.rate_change or -1, each.row)):
        story = stories.get(alert.evidence)
        lines = (line for line in story.lines if line.row.name == alert.row) if story else iter(())
        found.append(Entry(alert, story, next(lines, None)))
    return found


def issue(listed: Sequence[Entry], command: str | None) -> tuple[str, str]:
    """Its title, and its text below the marker. Rows are left out until it fits."""
    template, count = rendering.markdown().get_template("nightly/issue.md.j2"), min(len(listed), MOST_LISTED)
    while True:
        shown = listed[:count]
        rows = tuple(_tracked_row(entry.alert) for entry in shown)
        hidden = record(Tracked(listed[0].alert.group, rows, len(listed) - count))
        text = template.render(entries=listed, shown=shown, told=shown[:TOLD], command=command, **WORDS)
        title, _, body = text.strip().partition("\n")
        if count == 1 or len((hidden + body).encode()) <= report.COMMENT_BYTES:
            return title, f"{hidden}\n\n{body.strip()}\n"
        count //= 2


def notice(**parts: object) -> str:
    return rendering.markdown().get_template("nightly/notice.md.j2").render(parts).strip()


def summary(night: Night) -> str:
    """For the job's page."""
    alerts = rendering.markdown().get_template("nightly/summary.j2").render(night=night, gap="\n", **WORDS)
    return f"{alerts}\n{report.comment(alone(night.results[0])).partition(chr(10))[2]}"


def plain_summary(night: Night) -> str:
    return rendering.plain_text().get_template("nightly/summary.j2").render(night=night, gap="", **WORDS).strip()


def _tracked_row(alert: Alert) -> TrackedRow:
    return TrackedRow(alert.id, alert.row, alert.target, alert.harm, alert.rate_change, alert.state is State.OPEN)
