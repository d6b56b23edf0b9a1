"""The store: a folder of results that only grows.

    results/<first two digits of the head's SHA>/<SHA>/<UTC time>-<kind>-<hash of the contents>.json

A file's name comes from its contents and it appears all at once, so writers need no lock.
"""

import hashlib
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

from bot import resultfile
from bot.errors import UserError
from bot.result import Result

DEFAULT_FOLDER = Path(".pacebot")
NO_COMMIT = "uncommitted"
IGNORE = b"# Written by Pacebot, so that git does not see its results.\n/.gitignore\n/.*.partial\n/results/\n"


@dataclass(frozen=True)
class Contents:
    """The readable results, oldest first, and a message naming each file that was skipped."""

    results: tuple[Result, ...]
    damaged: tuple[str, ...]


def save(result: Result, folder: Path) -> Path:
    """Add a result to the store in `folder` and return its path. Adding it again changes nothing."""
    data = resultfile.encode(result)
    name = f"{result.time.astimezone(UTC):%Y%m%dT%H%M%SZ}-{result.kind}-{hashlib.sha256(data).hexdigest()[:16]}.json"
    path = _commit_folder(folder, result.head.commit or NO_COMMIT) / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not (folder / ".gitignore").exists():
            resultfile.write_atomically(folder / ".gitignore", IGNORE)
        resultfile.write_atomically(path, data)
    except OSError as error:
        raise UserError(f"Cannot store the result in {folder}: {error.strerror}. Choose another --store.") from error
    return path


def load(folder: Path, commit: str | None = None) -> Contents:
    """Every stored result, or only those whose head is the full SHA `commit`."""
    paths = _commit_folder(folder, commit).glob("*.json") if commit else folder.glob("results/*/*/*.json")
    results, damaged = [], []
    for path in sorted(paths, key=lambda path: path.name):
        try:
            results.append(resultfile.read(path))
        except UserError as error:
            damaged.append(str(error))
    return Contents(tuple(results), tuple(damaged))


def _commit_folder(folder: Path, commit: str) -> Path:
    return folder / "results" / commit[:2] / commit
