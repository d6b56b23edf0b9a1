"""What is asked of a repository as a whole: statuses, files, people, commits and workflow runs."""

from base64 import b64decode
from dataclasses import dataclass
from functools import cached_property
from time import sleep
from typing import Any, Self
from urllib.parse import quote

from github import GithubException

from bot.github.client import Client, persist, rate_limited
from bot.quoting import printable

ACTIONS_LOGIN = "github-actions[bot]"
STATUS_CHARACTERS = 140
POLL_SECONDS, LONGEST_RUN = 30, 5 * 3600  # a hosted job ends after six hours


@dataclass(frozen=True)
class Status:
    state: str
    link: str


@dataclass(frozen=True)
class WorkflowRun:
    """`conclusion` is None until it has ended. `source` is the repository that its branch is in."""

    id: int
    workflow: int
    event: str
    commit: str
    branch: str
    source: str | None
    attempt: int
    conclusion: str | None

    @classmethod
    def of(cls, run: dict[str, Any]) -> Self:
        source = (run["head_repository"] or {}).get("full_name")
        conclusion = run["conclusion"] if run["status"] == "completed" else None
        return cls(
            run["id"],
            run["workflow_id"],
            run["event"],
            run["head_sha"],
            run["head_branch"],
            source,
            run["run_attempt"],
            conclusion,
        )


class Forge:
    """Every method raises UserError, without the token, if the forge refuses or cannot be reached."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._files: dict[tuple[str, str], bytes | None] = {}

    @cached_property
    def login(self) -> str:
        """Who the token is. A workflow's token may not ask, and neither may a narrow one on Gitea."""
        with self.client.doing("ask who the token is"):
            try:
                return self.client.ask("GET", "/user")["login"]
            except GithubException as error:
                if error.status in (403, 404) and not rate_limited(error):
                    return ACTIONS_LOGIN
                raise

    def may_write(self, login: str) -> bool:
        """`author_association` would not do: it is no permission, and hides private members."""
        with self.client.doing(f"ask what {printable(login)} may do"):
            found = self.client.optional("GET", f"collaborators/{quote(login)}/permission")
            return found is not None and found["permission"] in ("admin", "owner", "write")

    def set_status(self, commit: str, context: str, state: str, description: str, link: str | None) -> str | None:
        """Returns the login that the token writes as, if the server says."""
        text = "".join(c for c in self.client.access.without_token(description) if " " <= c <= "\uffff")
        text = text if len(text) <= STATUS_CHARACTERS else text[: STATUS_CHARACTERS - 1] + "…"
        fields = {"state": state, "context": context, "description": text} | ({"target_url": link} if link else {})
        with self.client.doing(f"set the status of commit {commit[:7]}", "statuses: write"):
            return (self.client.ask("POST", f"statuses/{commit}", **fields)["creator"] or {}).get("login")

    def status(self, commit: str, context: str) -> Status | None:
        with self.client.doing(f"read the status of commit {commit[:7]}", "statuses: read"):
            for status in self.client.pages(f"commits/{commit}/status", "statuses"):
                if status["context"] == context:
                    return Status(status.get("state") or status["status"], status["target_url"] or "")  # or Gitea's
            return None

    def file(self, branch: str, path: str) -> bytes | None:
        """Read once, so that all of a step's decisions rest on the same text."""
        if (branch, path) not in self._files:
            with self.client.doing(f"read {path} on {printable(branch)}", "contents: read"):
                found = self.client.optional("GET", f"contents/{path}", ref=branch)
                self._files[branch, path] = found and b64decode(found["content"])
        return self._files[branch, path]

    def is_on_branch(self, commit: str, branch: str) -> bool:
        with self.client.doing(f"look for commit {commit[:7]} on {printable(branch)}", "contents: read"):
            found = self.client.optional("GET", f"compare/{quote(branch)}...{commit}", per_page=1)
            return found is not None and not found["total_commits"]

    def pull_of(self, run: WorkflowRun) -> int | None:
        """The one whose newest commit the run measured. The event itself names none for a fork."""
        owner = (run.source or "").partition("/")[0]
        with self.client.doing("find the run's pull request"):
            for state in ("open", "closed"):
                for pull in self.client.pages("pulls", state=state, head=f"{owner}:{run.branch}"):
                    if (pull["head"]["sha"], (pull["head"]["repo"] or {}).get("full_name")) == (run.commit, run.source):
                        return pull["number"]
            return None

    def pull_that_merged(self, commit: str) -> int | None:
        with self.client.doing(f"find the pull request of commit {commit[:7]}"):
            found = self.client.optional("GET", f"commits/{commit}/pulls")
            if found is None:
                found = [self.client.optional("GET", f"commits/{commit}/pull")]  # Gitea's name for it
            return next((pull["number"] for pull in found if pull and pull["merged_at"]), None)

    def commits_between(self, old: str, new: str, most: int) -> list[str]:
        """None of them if there are more than `most`."""
        with self.client.doing(f"list the commits after {old[:7]}", "contents: read"):
            found = self.client.optional("GET", f"compare/{old}...{new}", per_page=most)
            return [each["sha"] for each in found["commits"]] if found and found["total_commits"] <= most else []

    def newest_run(self, like: WorkflowRun) -> WorkflowRun:
        """Of the same workflow on the same commit, as it stands now: events come late, and in any order."""
        with self.client.doing("list the workflow's runs", "actions: read"):
            found = self.client.pages("actions/runs", "workflow_runs", head_sha=like.commit, event=like.event)
            same_workflow = (WorkflowRun.of(run) for run in found if run.get("workflow_id") == like.workflow)
            runs = [run for run in same_workflow if (run.source, run.branch) == (like.source, like.branch)]
        # The list and the event may each lag behind the other.
        ordered = sorted([like, *runs], key=lambda run: (run.id, run.attempt, run.conclusion is not None))
        *_, newest = latest = {run.id: run for run in ordered}.values()
        return next((run for run in reversed(latest) if run.conclusion != "skipped"), newest)

    def run(self, number: int) -> WorkflowRun | None:
        with self.client.doing("read the workflow's run", "actions: read"):
            found = self.client.optional("GET", f"actions/runs/{number}")
            return found and WorkflowRun.of(found)

    def artifact_bytes(self, run: int, prefix: str) -> int:
        """Of those whose names start so, while they are still packed."""
        with self.client.doing("list the run's artifacts", "actions: read"):
            found = self.client.pages(f"actions/runs/{run}/artifacts", "artifacts")
            return sum(each["size_in_bytes"] for each in found if each["name"].startswith(prefix))

    def run_again(self, run: WorkflowRun) -> None:
        def start() -> None:
            if (self.run(run.id) or run).attempt == run.attempt:
                self.client.once("POST", f"actions/runs/{run.id}/rerun")

        with self.client.doing("start the workflow again", "actions: write"):
            persist(start)

    def wait_for_next_attempt(self, run: WorkflowRun) -> str | None:
        """Its conclusion, or None if it outlasts what a job can wait."""
        for _ in range(LONGEST_RUN // POLL_SECONDS):
            if (now := self.run(run.id) or run).attempt > run.attempt and now.conclusion:
                return now.conclusion
            sleep(POLL_SECONDS)
        return None
