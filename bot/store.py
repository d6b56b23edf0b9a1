"""The store: results and alerts, in files that never change.

    results/<first two digits of the head's SHA>/<SHA>/<UTC time>-<kind>-<hash of the contents>.json
    alerts/<id>/<version>-<hash of the contents>.json

A file's name is its path in the store. It comes from the contents and appears all at once, so writers need no lock.
The data branch has the same layout. It is read from git's objects as last fetched, never over the network.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

from bot import resultfile
from bot.errors import UserError
from bot.gitobjects import ObjectReader, list_files
from bot.history.alerts import Alert, latest
from bot.result import Result
from bot.resultfile import Stored
from runners.errors import SetupError
from runners.git import Repository

DEFAULT_FOLDER = Path(".pacebot")
DATA_BRANCH = "pacebot-data"
DATA_REF = f"refs/remotes/origin/{DATA_BRANCH}"
RESULTS, ALERTS, INDEX, DASHBOARD = "results", "alerts", "index.npz", "dashboard"
NO_COMMIT = "uncommitted"
IGNORE = f"""# Written by Pacebot, so that git does not see its results.
/.gitignore
/.*.partial
/{INDEX}
/{ALERTS}/
/{DASHBOARD}/
/{RESULTS}/
""".encode()


@dataclass(frozen=True)
class File:
    """A file in the folder, or on the data branch. `stamp` changes with its contents; on the branch it is the blob."""

    name: str
    stamp: str
    on_branch: bool = False


@dataclass(frozen=True)
class Store:
    """A folder, which takes what is saved, read together with the data branch of `repository` if there is one."""

    folder: Path
    repository: Repository | None = None

    @classmethod
    def at(cls, cwd: Path, folder: Path | None = None) -> "Store":
        """Only the `folder` that the user gave, or else the store of the repository around `cwd`."""
        if folder:
            return cls(cwd / folder)
        try:
            repository = Repository.find(cwd)
        except SetupError:
            return cls(cwd / DEFAULT_FOLDER)
        return cls(repository.root / DEFAULT_FOLDER, repository)

    def save(self, result: Result, data: bytes | None = None) -> str:
        """Add a result and return its name. Adding it again changes nothing. `data` is the file that it came from."""
        commit, time = result.head.commit or NO_COMMIT, result.time.astimezone(UTC)
        return self._add(
            f"{RESULTS}/{commit[:2]}/{commit}/{time:%Y%m%dT%H%M%SZ}-{result.kind}", data or resultfile.encode(result)
        )

    def save_alert(self, alert: Alert, data: bytes | None = None) -> str:
        return self._add(f"{ALERTS}/{alert.id}/{alert.version}", data or resultfile.encode(alert))

    def write(self, name: str, data: bytes) -> None:
        """Put a whole file in the folder, where git does not see it."""
        path = self._path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        self.hide_from_git()
        resultfile.write_atomically(path, data)

    def hide_from_git(self) -> None:
        if not (self.folder / ".gitignore").exists():
            resultfile.write_atomically(self.folder / ".gitignore", IGNORE)

    def names(self) -> list[str]:
        """Every result and alert, in the folder or on the branch."""
        return [file.name for part in (ALERTS, RESULTS) for file in self.files(part)]

    def files(self, part: str) -> list[File]:
        """What is under a folder of the store, by name. Of two copies the branch's is taken, as git guards it."""
        found = {file.name: file for file in _walk(str(self._path(part)), part)}
        if self.repository and self.repository.lookup(DATA_REF):
            for name, blob in list_files(self.repository, DATA_REF, part):
                if _is_ours(name.rpartition("/")[2]):
                    found[name] = File(name, blob, on_branch=True)
        return [found[name] for name in sorted(found)]

    def read(self, name: str) -> Result:
        files = [file for file in self.files(name.rpartition("/")[0] or RESULTS) if file.name == name]
        for _, found in self.read_each(Result, files):
            if isinstance(found, UserError):
                raise found
            return found
        raise UserError(f"{name} is not in {self.folder}. If it is on {DATA_BRANCH}, `git fetch` brings it.")

    def alerts(self) -> tuple[Alert, ...]:
        """Each alert's latest version that can be read."""
        return latest(found for _, found in self.read_each(Alert, self.files(ALERTS)) if isinstance(found, Alert))

    def read_each(self, sort: type[Stored], files: Iterable[File]) -> Iterator[tuple[File, Stored | UserError]]:
        """Each file with its contents, or with the error that names it and says what is wrong."""
        with closing(ObjectReader(self.repository, resultfile.MAX_BYTES + 1)) as objects:
            for file in files:
                label = f"{DATA_BRANCH}:{file.name}" if file.on_branch else str(self.folder / file.name)
                try:
                    data = objects.read(file.stamp) if file.on_branch else resultfile.read_bytes(Path(label))
                    yield file, resultfile.decode(sort, data, label, "Restore it or delete it.")
                except OSError as error:
                    yield file, UserError(f"Cannot read {label}: {error.strerror}.")
                except UserError as error:
                    yield file, error

    def _add(self, stem: str, data: bytes) -> str:
        name = f"{stem}-{hashlib.sha256(data).hexdigest()[:16]}.json"
        try:
            self.write(name, data)
        except OSError as error:
            raise UserError(
                f"Cannot store {name} in {self.folder}: {error.strerror}. Choose another --store."
            ) from error
        return name

    def _path(self, name: str) -> Path:
        if name.startswith("/") or ".." in name.split("/"):  # names are also read from alerts
            raise UserError(f"{name} would lie outside the store. Delete the alert that names it.")
        return self.folder / name


def _is_ours(filename: str) -> bool:
    return filename.endswith(".json") and not filename.startswith(".")


def _walk(path: str, name: str) -> Iterator[File]:
    """With plain strings, as `Path` would take three times as long over ten thousand folders."""
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(path) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(entry.path, f"{name}/{entry.name}")
            elif _is_ours(entry.name) and entry.is_file():
                status = entry.stat()
                yield File(f"{name}/{entry.name}", f"{status.st_size} {status.st_mtime_ns}")
