"""Runs git, and wraps the read-only queries that Pacebot makes of a repository."""

import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runners.errors import SetupError
from runners.host.unattended import run_unattended

SHALLOW_CLONE_ADVICE = (
    "This is a shallow clone: run `git fetch --unshallow`, or set `fetch-depth: 0` on actions/checkout."
)
NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "GCM_INTERACTIVE": "never", "SSH_ASKPASS_REQUIRE": "never"}
CAPTURED: dict[str, Any] = {
    "stdout": subprocess.PIPE,
    "stderr": subprocess.PIPE,
    "encoding": "utf-8",
    "errors": "surrogateescape",
}


def run_git(
    folder: Path,
    *arguments: str,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    may_prompt: bool = True,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    # Encode as the output is decoded, whatever the locale, so that a file's name can be passed back to git.
    command: list[str | bytes] = ["git", "-C", str(folder)]
    command += [each.encode("utf-8", "surrogateescape") for each in arguments]
    # Without GIT_OPTIONAL_LOCKS, `git status` rewrites the index.
    environment = {**os.environ, "GIT_OPTIONAL_LOCKS": "0", **({} if may_prompt else NO_PROMPTS), **(env or {})}
    try:
        if may_prompt:
            return subprocess.run(command, input=stdin, timeout=timeout, env=environment, **CAPTURED)
        return run_unattended(command, stdin, timeout, env=environment, **CAPTURED)
    except FileNotFoundError:
        raise SetupError("git was not found on the PATH. Install it and try again.") from None


def without_passwords(message: str) -> str:
    """Removes the user and password from each URL. A token may be either."""
    return re.sub(r"(?<=://)[^/\s]+@", "", message)


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def find(cls, folder: Path) -> "Repository":
        answer = run_git(folder, "rev-parse", "--show-toplevel")
        if answer.returncode:
            raise SetupError(
                f"{folder} is not inside a git repository ({answer.stderr.strip()}). "
                "Run Pacebot in the repository to measure, or try `pacebot demo`."
            )
        return cls(Path(answer.stdout.removesuffix("\n")))

    def git(self, *arguments: str, env: Mapping[str, str] | None = None, stdin: str = "") -> str:
        answer = run_git(self.root, *arguments, env=env, stdin=stdin)
        if answer.returncode:
            raise SetupError(f"`git {' '.join(arguments)}` failed in {self.root}: {answer.stderr.strip()}")
        return answer.stdout

    def _query(self, *arguments: str) -> str | None:
        answer = run_git(self.root, *arguments)
        return None if answer.returncode else answer.stdout.strip()

    def lookup(self, revision: str) -> str | None:
        return self._query("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")

    def merge_base(self, first: str, second: str) -> str | None:
        return self._query("merge-base", first, second)

    def default_branch(self) -> str | None:
        names = ["origin/HEAD", "main", "master", "origin/main", "origin/master"]
        return next((name for name in names if self.lookup(name)), None)

    def remotes(self) -> list[str]:
        """Lists them with origin first."""
        return sorted(self.git("remote").splitlines(), key=lambda name: name != "origin")

    def count_branches(self) -> int:
        return len(self.git("for-each-ref", "refs/heads", "refs/remotes").splitlines())

    def reference_names(self) -> list[str]:
        return ["HEAD", *self.git("for-each-ref", "--format=%(refname:short)").splitlines()]

    def commits_between(self, old: str, new: str) -> int:
        return int(self.git("rev-list", "--count", f"{old}..{new}"))

    def is_shallow(self) -> bool:
        return self._query("rev-parse", "--is-shallow-repository") == "true"

    def is_dirty(self, untracked: str = "normal") -> bool:
        return bool(self.git("status", "--porcelain", f"--untracked-files={untracked}"))

    def tracks(self, path: str) -> bool:
        return bool(self._query("--literal-pathspecs", "ls-files", "--", path))

    def list_files(self, *options: str) -> list[str]:
        return sorted(set(self.git("ls-files", "-z", *options).split("\0")) - {""})

    def working_files(self) -> list[str]:
        """Lists the tracked files, and the untracked ones that git does not ignore."""
        return self.list_files("--cached", "--others", "--exclude-standard")

    def untracked_files(self) -> list[str]:
        """Lists the untracked files that git does not ignore."""
        return self.list_files("--others", "--exclude-standard")

    def read(self, commit: str, path: str) -> bytes | None:
        answer = run_git(self.root, "cat-file", "blob", f"{commit}:{path}")
        return None if answer.returncode else answer.stdout.encode("utf-8", "surrogateescape")
