"""One pull request: what it is now, and its comments."""

from dataclasses import dataclass
from typing import Any

from bot.github.client import persist
from bot.github.forge import Forge

MOST_LISTED_FILES = 3000  # GitHub's list stops there


@dataclass(frozen=True)
class PullState:
    head: str
    target: str  # the branch that it is to be merged into
    labels: frozenset[str]
    is_fork: bool


@dataclass(frozen=True)
class Comment:
    id: int
    author: str
    body: str
    address: str


class PullRequest:
    """Every method asks afresh, and fails as `Forge`'s do."""

    def __init__(self, forge: Forge, number: int) -> None:
        self.forge, self.number, self._client = forge, number, forge.client

    def __str__(self) -> str:
        return f"pull request {self.number} of {self._client.access.repository}"

    def state(self) -> PullState:
        with self._client.doing(f"read {self}"):
            pull = self._client.ask("GET", f"pulls/{self.number}")
            is_fork = (pull["head"]["repo"] or {}).get("id") != pull["base"]["repo"]["id"]
            labels = frozenset(label["name"].lower() for label in pull["labels"])
            return PullState(pull["head"]["sha"], pull["base"]["ref"], labels, is_fork)

    def changed_files(self) -> list[str] | None:
        """Under their old names too. None if there are too many to list."""
        with self._client.doing(f"list the files of {self}"):
            files = list(self._client.pages(f"pulls/{self.number}/files"))
            names = [name for file in files for name in (file["filename"], file.get("previous_filename")) if name]
        return names if len(files) < MOST_LISTED_FILES else None

    def has_commit(self, commit: str) -> bool:
        with self._client.doing(f"list the commits of {self}"):
            return any(item["sha"] == commit for item in self._client.pages(f"pulls/{self.number}/commits"))

    def was_force_pushed(self) -> bool:
        with self._client.doing(f"read the timeline of {self}"):
            return any(map(_is_force_push, self._client.pages(f"issues/{self.number}/timeline")))

    def comments(self) -> list[Comment]:
        """Oldest first."""
        with self._client.doing(f"read the comments of {self}"):
            return self._comments()

    def put_comment(self, author: str, marker: str, text: str, may_create: bool = True) -> str | None:
        """Leave exactly one comment by `author` that starts with `marker`, holding `text`; return its address.

        Each attempt lists the comments first, so a POST that landed unanswered is found and not sent again.
        """
        body = f"{marker}\n{self._client.access.without_token(text)}"

        def put() -> str | None:
            ours = [each for each in self._comments() if each.author == author and each.body.startswith(marker)]
            if not ours:
                path = f"issues/{self.number}/comments"
                return self._client.once("POST", path, body=body)["html_url"] if may_create else None
            if ours[0].body != body:
                self._client.ask("PATCH", f"issues/comments/{ours[0].id}", body=body)
            for duplicate in ours[1:]:  # left by two first publishes at the same moment
                self._client.optional("DELETE", f"issues/comments/{duplicate.id}")
            return ours[0].address

        with self._client.doing(f"comment on {self}", "pull-requests: write"):
            return persist(put)

    def _comments(self) -> list[Comment]:
        by_id = {each["id"]: each for each in self._client.pages(f"issues/{self.number}/comments")}  # pages can overlap
        return [
            Comment(number, (each["user"] or {}).get("login", ""), each["body"], each["html_url"])
            for number, each in by_id.items()
        ]


def _is_force_push(event: dict[str, Any]) -> bool:
    on_gitea = event.get("type") == "pull_push" and '"is_force_push":true' in event.get("body", "")
    return on_gitea or event.get("event") == "head_ref_force_pushed"
