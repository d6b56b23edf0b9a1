"""What `nightly` has found and confirmed, as the store keeps it. Field names are public, like a result's."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from pydantic import AwareDatetime

from bot.result import Commit

FORMAT = 1


class Harm(StrEnum):
    SLOWER = "slower"
    WRONG = "wrong"
    BROKEN = "broken"


class Cause(StrEnum):
    """How much is known of the commits after `good`, up to and including `bad`."""

    COMMIT = "commit"  # `bad` did it, and `good` is its parent
    DRIFT = "drift"  # each did a little
    UNTESTABLE = "untestable"  # those between do not run
    UNFINISHED = "unfinished"  # the search ran out of time, and goes on the next night


class State(StrEnum):
    OPEN = "open"
    ACCEPTED = "accepted"
    RECOVERED = "recovered"


@dataclass(frozen=True, kw_only=True)
class Alert:
    """One harm to one row. The store never changes a file, so news of it is a later version with the same `id`.

    `evidence` is the store's name for the comparison that showed it. Alerts of one `group` have one cause, and share
    an issue. `checked` is the last commit that still had it, and `ended` the first that was seen without it.
    `part_of` is the id of the unfinished alert in whose range it was found.
    """

    format: int = FORMAT
    id: str
    version: int = 1
    time: AwareDatetime
    opened: AwareDatetime
    row: str
    target: str
    machine: str
    harm: Harm
    cause: Cause
    good: Commit
    bad: Commit
    rate_change: float | None = None
    evidence: str
    group: str = ""
    part_of: str | None = None
    state: State = State.OPEN
    checked: Commit | None = None
    ended: Commit | None = None
    accepted_by: str | None = None
    reason: str | None = None
    pull: int | None = None
    issue: int | None = None


@dataclass(frozen=True)
class TrackedRow:
    """As much of an alert as its issue holds in a hidden line."""

    id: str
    name: str
    target: str
    harm: Harm
    rate_change: float | None
    is_open: bool


def latest(versions: Iterable[Alert]) -> tuple[Alert, ...]:
    """Each alert as it stands now, the oldest first."""
    newest = {alert.id: alert for alert in sorted(versions, key=lambda alert: (alert.version, alert.time))}
    return tuple(sorted(newest.values(), key=lambda alert: (alert.opened, alert.row, alert.id)))
