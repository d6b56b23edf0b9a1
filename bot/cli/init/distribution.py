"""Chooses where a repository's workflows get the action: from Pacebot's repository on GitHub, or a vendored copy."""

import json
import re
import tomllib
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from runners.git.repository import Repository, run_git

PACEBOT_ROOT = Path(__file__).resolve().parents[3]
VENDORED_PATH = ".github/actions/pacebot"
ACTION_FILES = (  # pyproject.toml puts the same in the wheel
    *("bot", "compiler", "launcher", "runners", "templates"),
    *("action.yml", "LICENSE", "locks", "pyproject.toml", "scripts/action", "scripts/install", "scripts/install.py"),
)
# These stop the repository's own rules from ignoring a file of the copy, as `coverage/` would, or from rewriting it.
GIT_FILES = {
    ".gitignore": b"!*\n__pycache__/\n/.venv/\n",
    ".gitattributes": b"* -filter text=auto eol=lf linguist-vendored\n",
}
GITHUB_URL = re.compile(r"github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$")


def project_metadata() -> dict[str, Any]:
    """Returns this Pacebot's `[project]` table, which it has even where it is not installed."""
    return tomllib.loads((PACEBOT_ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def action_reference(repository: Repository) -> str:
    """Returns the value for `uses:`: this Pacebot's repository and commit if GitHub has them, or else the copy."""
    if repository.root == PACEBOT_ROOT:
        return "./"
    return (
        f"./{VENDORED_PATH}"
        if (repository.root / VENDORED_PATH).exists()
        else _github_reference() or f"./{VENDORED_PATH}"
    )


def action_files() -> dict[str, bytes]:
    """Returns every file of the vendored copy, by its relative path."""
    files = dict(GIT_FILES)
    for path in (each for name in ACTION_FILES for each in (PACEBOT_ROOT / name, *(PACEBOT_ROOT / name).rglob("*"))):
        if path.is_file() and "__pycache__" not in path.parts:
            files[path.relative_to(PACEBOT_ROOT).as_posix()] = path.read_bytes()
    return files


def _github_reference() -> str | None:
    """Returns OWNER/NAME@COMMIT for the clone or URL that Pacebot was installed from, if that is on GitHub."""
    notes = (each.read_text("direct_url.json") for each in metadata.distributions(name="pacebot"))
    origin = {} if (PACEBOT_ROOT / ".git").exists() else json.loads(next(notes, None) or "{}")
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    clone = Path(unquote(urlsplit(url).path)) if url.startswith("file:") else PACEBOT_ROOT
    if (clone / ".git").exists():
        url = run_git(clone, "remote", "get-url", "origin").stdout.strip()
        commit = _pushed_commit(Repository(clone), commit)
    found = GITHUB_URL.search(url)
    return f"{found[1]}@{commit}" if found and commit else None


def _pushed_commit(clone: Repository, installed: str | None) -> str | None:
    """Returns the commit that was installed, unless it has local edits or no branch of origin holds it."""
    commit = installed or (None if clone.is_dirty("no") else clone.lookup("HEAD"))
    if commit and run_git(clone.root, "for-each-ref", "--contains", commit, "refs/remotes/origin").stdout:
        return commit
    return None
