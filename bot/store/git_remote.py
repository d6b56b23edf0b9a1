"""Runs git commands that contact a server.

GITHUB_TOKEN is offered only to GITHUB_SERVER_URL, and is never written to disk.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from bot.core.errors import UserError
from bot.core.escaping import printable
from runners.git.repository import Repository, run_git, without_passwords

# Git asks this for a host's password, again after a redirect. A header would follow the redirect to another host.
CREDENTIAL_HELPER = """!f() { printf 'username=x-access-token\\npassword=%s\\n' $GITHUB_TOKEN; }; f"""
GIVE_UP_WHEN_STALLED = ("-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=300")
ONLY_THESE_REFS = (
    "--quiet",
    "--no-tags",
    "--no-prune",
    "--no-recurse-submodules",
    "--no-write-fetch-head",
    "--no-auto-gc",
)


class RemoteError(UserError):
    """Git's error message, with any password removed."""


def run_remote_git(
    repository: Repository, *arguments: str, env: Mapping[str, str] | None = None, timeout: float | None = None
) -> str:
    """With a timeout, git asks the user nothing."""
    token, server = os.environ.get("GITHUB_TOKEN", "").strip(), os.environ.get("GITHUB_SERVER_URL", "").strip()
    options = [*GIVE_UP_WHEN_STALLED]
    if token and server:  # the empty helper disables the user's own, which might save the token
        options += ["-c", f"credential.{server}.helper=", "-c", f"credential.{server}.helper={CREDENTIAL_HELPER}"]
    try:
        answer = run_git(repository.root, *options, *arguments, env=env, may_prompt=timeout is None, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise RemoteError(f"`git {arguments[0]}` did not finish in {timeout:g} s") from None
    if answer.returncode:
        message = " ".join(line for line in answer.stderr.splitlines() if not line.startswith("hint:"))
        message = without_passwords(message.replace(token, "***") if token else message)
        raise RemoteError(f"`git {arguments[0]}` failed ({printable(message, 600)})")
    return answer.stdout


def fetch_refs(repository: Repository, *wanted: str, env: Mapping[str, str] | None = None) -> None:
    """Fetch from origin. `wanted` are refspecs and further options for `git fetch`."""
    run_remote_git(repository, "fetch", *ONLY_THESE_REFS, "origin", *wanted, env=env)


def tracking_refspec(branch: str) -> str:
    """The refspec that brings a branch to where `git fetch` would put it."""
    return f"+refs/heads/{branch}:refs/remotes/origin/{branch}"


@contextmanager
def empty_clone(url: str) -> Iterator[Repository]:
    """A temporary empty repository whose origin is `url`, for a job that has no checkout."""
    with tempfile.TemporaryDirectory(prefix="pacebot-", ignore_cleanup_errors=True) as folder:
        repository = Repository(Path(folder))
        repository.git("init", "--quiet", "--template=")
        repository.git("remote", "add", "origin", url)
        yield repository
