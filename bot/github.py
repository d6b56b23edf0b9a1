"""One pull request on GitHub, GitHub Enterprise or Gitea. All that Pacebot asks of a forge goes through here."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlsplit

from github import Auth, Github, GithubException, GithubRetry
from requests import RequestException

from bot.errors import UserError
from bot.quoting import printable

T = TypeVar("T")

ACTIONS_LOGIN = "github-actions[bot]"
RETRIES = 4
LONGEST_WAIT = 120  # seconds, for a rate limit
PAGE_SIZE = 100
SHORTEST_SECRET = 8  # hiding a shorter "token" would only garble the text

VARIABLES = {
    "GITHUB_TOKEN": (r"[!-~]+", "a token that may write pull requests and commit statuses"),
    "GITHUB_REPOSITORY": (r"[\w.-]+/[\w.-]+", "OWNER/NAME"),
    "GITHUB_API_URL": (r"https?://[^\s@]+", "https://api.github.com, or your server's, such as https://HOST/api/v1"),
}
ADVICE = {
    401: "Check that GITHUB_TOKEN is current and belongs to this server.",
    403: "The token needs `pull-requests: write` and `statuses: write`; a fork's pull request gets a read-only one.",
    404: "Check --pr, GITHUB_REPOSITORY and GITHUB_API_URL, and that the token can see the repository.",
}


@dataclass(frozen=True)
class Access:
    """Where to publish and with which token. `run_url` is the workflow run's page, if this is one."""

    token: str = field(repr=False)
    repository: str
    api_url: str
    run_url: str | None = None

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        """There is no default server: a token must never go to one that its owner did not name."""
        values = [environment.get(name, "").strip() for name in VARIABLES]
        for value, (name, (pattern, wanted)) in zip(values, VARIABLES.items(), strict=True):
            if not re.fullmatch(pattern, value):
                raise UserError(f"{name} is {'not valid' if value else 'not set'}. Set it to {wanted}.")
        token, repository, api_url = values
        server, run = environment.get("GITHUB_SERVER_URL"), environment.get("GITHUB_RUN_ID")
        run_url = quote(f"{server}/{repository}/actions/runs/{run}", safe=":/") if server and run else None
        return cls(token, repository, api_url.rstrip("/"), run_url)

    def without_token(self, text: str) -> str:
        return text.replace(self.token, "***") if len(self.token) >= SHORTEST_SECRET else text


class PullRequest:
    """Every method raises UserError, without the token, if the forge refuses or cannot be reached.

    `pace` scales the pauses between requests and before retries.
    """

    def __init__(self, access: Access, number: int, pace: float = 1.0) -> None:
        self.access, self.number, self._pace = access, number, pace
        # PyGithub's default would repeat a POST, and one that landed but lost its answer would be a second comment.
        retry = GithubRetry(
            total=RETRIES,
            backoff_factor=pace,
            allowed_methods={"GET", "PATCH", "DELETE"},
            status_forcelist=[429, *range(500, 600)],
            max_rate_limit_wait=LONGEST_WAIT,
        )
        with self._explained("use GITHUB_API_URL"):
            self._client = Github(
                auth=Auth.Token(access.token),
                base_url=access.api_url,
                api_version="2022-11-28",
                retry=retry,
                per_page=PAGE_SIZE,
                lazy=True,
                seconds_between_requests=pace / 4,
                seconds_between_writes=pace,
            )
        self._repository = self._client.get_repo(access.repository)
        self._issue = self._repository.get_issue(number)

    def __str__(self) -> str:
        return f"pull request {self.number} of {self.access.repository}"

    def head(self) -> str:
        """The newest commit, asked afresh."""
        with self._explained(f"read {self}"):
            return self._repository.get_pull(self.number).head.sha

    def has_commit(self, commit: str) -> bool:
        with self._explained(f"list the commits of {self}"):
            return any(item["sha"] == commit for item in self._pages(f"pulls/{self.number}/commits"))

    def was_force_pushed(self) -> bool:
        with self._explained(f"read the timeline of {self}"):
            return any(map(_is_force_push, self._pages(f"issues/{self.number}/timeline")))

    def set_status(self, commit: str, context: str, state: str, description: str) -> str:
        """Set a commit status, and return the login that the token writes as."""
        link: dict[str, Any] = {"target_url": self.access.run_url} if self.access.run_url else {}
        with self._explained(f"set the status of commit {commit[:7]}"):
            target = self._repository.get_commit(commit)
            status = self._persist(
                lambda: target.create_status(state, description=description, context=context, **link)
            )
            return status.creator.login if status.creator else self._login()

    def put_comment(self, author: str, marker: str, text: str) -> str:
        """Leave exactly one comment by `author` that starts with `marker`, holding `text`; return its address.

        Each attempt lists the comments first, so a POST that landed unanswered is found and not sent again.
        """
        body = f"{marker}\n{self.access.without_token(text)}"
        with self._explained(f"comment on {self}"):
            return self._persist(lambda: self._put_once(author, marker, body))

    def _put_once(self, author: str, marker: str, body: str) -> str:
        ours = [
            comment
            for comment in self._issue.get_comments()
            if comment.user and comment.user.login == author and comment.body.startswith(marker)
        ]
        if not ours:
            return self._issue.create_comment(body).html_url
        if ours[0].body != body:
            self._issue.get_comment(ours[0].id).edit(body)  # by its id: Gitea's listed comments have no address
        for duplicate in ours[1:]:  # left by two first publishes at the same moment
            self._issue.get_comment(duplicate.id).delete()
        return ours[0].html_url

    def _login(self) -> str:
        """For a status that names no creator, as the API allows. Only a workflow's token may not ask who it is."""
        try:
            return self._client.get_user().login
        except GithubException as error:
            if error.status in (403, 404):
                return ACTIONS_LOGIN
            raise

    def _pages(self, path: str) -> Iterator[dict[str, Any]]:
        """Page by number, since PyGithub cannot read Gitea's Link header. Gitea calls the page size `limit`."""
        previous = None
        for page in count(1):
            parameters = {"page": page, "per_page": PAGE_SIZE, "limit": PAGE_SIZE}
            url = f"/repos/{self.access.repository}/{path}"
            _, items = self._client.requester.requestJsonAndCheck("GET", url, parameters)
            if not items or items == previous:
                return
            yield from items
            previous = items

    def _persist(self, action: Callable[[], T]) -> T:
        """Repeat an action that holds a POST, while its failure may pass."""
        for attempt in range(RETRIES):
            try:
                return action()
            except (GithubException, RequestException) as error:
                wait = _wait_before_retry(error, attempt)
                if wait is None:
                    raise
                time.sleep(wait * self._pace)
        return action()

    @contextmanager
    def _explained(self, purpose: str) -> Iterator[None]:
        try:
            yield
        except GithubException as error:
            said = error.data.get("message") if isinstance(error.data, dict) else None
            advice = "Try again later." if _rate_limited(error) else ADVICE.get(error.status, "Try again later.")
            cause = f"the server answered {error.status}" + (f" ({said})" if said else "")
            raise self._refusal(purpose, cause, advice) from None
        except RequestException as error:
            cause = f"no usable answer from {urlsplit(self.access.api_url).netloc} ({type(error).__name__})"
            raise self._refusal(purpose, cause, "Check GITHUB_API_URL and the network, then try again.") from None
        except (AssertionError, AttributeError, TypeError, ValueError):  # PyGithub, given a web page or another host
            advice = "Set it to the API's root, under the host name that the server itself uses."
            raise self._refusal(purpose, "GITHUB_API_URL does not answer like GitHub's API", advice) from None

    def _refusal(self, purpose: str, cause: str, advice: str) -> UserError:
        return UserError(f"Could not {purpose}: {printable(self.access.without_token(cause), 400)}. {advice}")


def _is_force_push(event: dict[str, Any]) -> bool:
    on_gitea = event.get("type") == "pull_push" and '"is_force_push":true' in event.get("body", "")
    return on_gitea or event.get("event") == "head_ref_force_pushed"


def _rate_limited(error: GithubException) -> bool:
    return error.status == 429 or (error.status == 403 and "rate limit" in str(error.data).lower())


def _wait_before_retry(error: GithubException | RequestException, attempt: int) -> float | None:
    """Seconds, or None if trying again cannot help. For a rate limit, as GitHub's documentation asks."""
    if isinstance(error, RequestException) or error.status >= 500:
        return 2.0**attempt
    if not _rate_limited(error):
        return None
    headers = {name.lower(): value for name, value in (error.headers or {}).items()}
    wait = 60.0
    if "retry-after" in headers:
        wait = float(headers["retry-after"])
    elif headers.get("x-ratelimit-remaining") == "0" and "x-ratelimit-reset" in headers:
        wait = max(float(headers["x-ratelimit-reset"]) - time.time(), 1.0)
    return wait if wait <= LONGEST_WAIT else None
