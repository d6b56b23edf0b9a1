"""A branch's own commits: its tip, and from there each first parent."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Self

from runners.git import Repository


@dataclass(frozen=True)
class Line:
    """`commits` are oldest first, and `times` says when each was committed."""

    commits: tuple[str, ...]
    times: tuple[datetime, ...]

    @classmethod
    def to(cls, repository: Repository, tip: str) -> Self:
        words = repository.git("rev-list", "--first-parent", "--reverse", "--timestamp", tip, "--").split()
        return cls(tuple(words[1::2]), tuple(datetime.fromtimestamp(int(word), UTC) for word in words[::2]))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {commit: place for place, commit in enumerate(self.commits)}

    def place(self, commit: str | None) -> int:
        """-1 for one that is not on the line."""
        return self._places.get(commit or "", -1)

    def between(self, first: str, last: str) -> tuple[str, ...]:
        """With both ends."""
        return self.commits[self.place(first) : self.place(last) + 1]
