"""Fetches the commits that a Reproduce command names and this clone lacks.

Only git's objects are added. No branch, tag or remote-tracking ref changes, nor the depth of a shallow clone.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from bot.core.errors import UserError
from bot.core.escaping import printable
from bot.core.progress import show_wait
from bot.store.git_remote import ONLY_THESE_REFS, RemoteError, run_remote_git
from runners.git.objects import known_commits
from runners.git.repository import Repository

FULL_SHA = re.compile(r"(?:^|(?<=\.\.))([0-9a-f]{40}|[0-9a-f]{64})(?=$|[.~^])")  # a server knows no abbreviation
FETCH_SECONDS = 600
NOT_ON_SERVER = re.compile("not our ref|unadvertised object|no such remote ref|couldn't find remote ref")


def fetch_missing_commits(folder: Path, revisions: Iterable[str | None]) -> None:
    """Takes the revisions in order. Give the head first, since it usually brings the base."""
    for commit in (commit for revision in revisions for commit in FULL_SHA.findall(revision or "")[::-1]):
        repository = Repository.find(folder)
        if not known_commits(repository, [commit]):
            with show_wait(f"Fetching {commit[:7]}", 10):
                _fetch(repository, commit)


def _fetch(repository: Repository, commit: str) -> None:
    """Asks by SHA, which also finds a fork's commit, a test merge, and a head that has been force-pushed away."""
    failures = {}
    for remote in repository.remotes():
        try:
            run_remote_git(repository, "fetch", *ONLY_THESE_REFS, "--", remote, commit, timeout=FETCH_SECONDS)
            return
        except RemoteError as error:
            failures[printable(remote)] = str(error)
    missing = f"The commit {commit[:12]} is not in this clone"
    for remote, failure in failures.items():
        if not NOT_ON_SERVER.search(failure):
            raise UserError(
                f"{missing}, and {remote} could not be asked for it: {failure}. "
                f"Check the network, and run `git fetch {remote} {commit}`, which may ask for a password."
            )
    elsewhere = f" or on {' or '.join(failures)}" if failures else ", which has no remote"
    raise UserError(
        f"{missing}{elsewhere}. Add the repository that the report came from, with `git remote add NAME URL`. "
        "If the commit was never pushed, or was deleted after a force-push, use a newer report."
    )
