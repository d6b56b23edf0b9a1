"""Runs `setup` on a copy of a checkout, and caches the build between runs.

A build is never moved, because a virtual environment or an rpath in a moved copy would point to another commit's files.
ccache is told to ignore that part of the path. Each attempt has its own folder, so that a process left from an earlier
attempt cannot write into it.
"""

import fcntl
import hashlib
import json
import os
import platform
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from runners.host.caches import cache_root
from runners.host.checksums import file_sha256
from runners.host.files import atomic_write, flocked, remove_tree
from runners.host.resources import core_count
from runners.host.system import processor_name
from runners.process.launch import Launch
from runners.process.limited import LimitedProcess, Limits
from runners.subjects import build_environment
from runners.subjects.environments import create_layer

MAX_LOG_BYTES = 2**30
BUILD_CACHE_BYTES = 40 * 2**30


class Manifest(BaseModel):
    contents: dict[str, str]  # each file's fingerprint, by its path in the build's folder
    inputs: dict[str, build_environment.Stamp]  # the external files that it was made from


@dataclass(frozen=True)
class Build:
    folder: Path

    @property
    def checkout(self) -> Path:
        return self.folder / "checkout"

    @property
    def layer(self) -> Path:
        """The Python environment that takes what `setup` installs with pip."""
        return self.folder / "environment"

    @property
    def log(self) -> Path:
        return self.folder / "setup.log"

    @property
    def _manifest_file(self) -> Path:
        """The manifest's file, which is written last. Its modification time is when the build was last used."""
        return self.folder / "finished"

    @cached_property
    def _manifest(self) -> Manifest:
        return Manifest.model_validate(json.loads(self._manifest_file.read_bytes()))

    def is_valid(self) -> bool:
        """Return whether the build finished, and neither its files nor its external inputs have changed since."""
        try:
            manifest = self._manifest
            return all(build_environment.stamp(path) == stamp for path, stamp in manifest.inputs.items()) and all(
                _fingerprint(self.folder / name) == content for name, content in manifest.contents.items()
            )
        except (OSError, ValueError):
            return False

    def contents(self) -> set[str]:
        """Return the files that existed when `setup` ended, relative to the build's folder."""
        return set(self._manifest.contents)

    def make(self, files: Path, command: Sequence[str], launch: Launch, seconds: float, side: str) -> None:
        """Run the command in a copy of the files. A failure leaves only the log."""
        variables = {
            "CCACHE_BASEDIR": str(self.checkout),
            "CCACHE_NOHASHDIR": "true",
            "PACEBOT_CORES": str(core_count()),
        }
        launch = launch.with_defaults(variables | {"PACEBOT_CACHE": str(self.folder / "cache")})
        limits = Limits(seconds, None, MAX_LOG_BYTES, "setup_timeout")
        try:
            (self.folder / "cache").mkdir()
            started_ns = self.folder.stat().st_mtime_ns  # the file system's clock, not the process's
            shutil.copytree(files, self.checkout, symlinks=True)
            with LimitedProcess(side, command, create_layer(launch, self.layer), limits, log=self.log) as process:
                process.run_to_success("setup")
            made = [*_walk_files(self.checkout), *_walk_files(self.layer)]
            words = [*command, *launch.wrapper, *(f"{name}={value}" for name, value in launch.environment().items())]
            manifest = Manifest(
                contents={str(path.relative_to(self.folder)): _fingerprint(path) for path in made},
                inputs=build_environment.external_inputs(words, self.log, made, started_ns),
            )
            with atomic_write(self._manifest_file) as partial:
                partial.write_text(json.dumps(dict(manifest)))
        except BaseException:
            for folder in (self.checkout, self.layer, self.folder / "cache"):
                remove_tree(folder)
            raise

    def touch(self) -> None:
        self._manifest_file.touch()

    def last_used(self) -> float:
        with suppress(FileNotFoundError):
            return self._manifest_file.stat().st_mtime
        return 0.0

    def size(self) -> int:
        total = 0
        for path in _walk_files(self.folder):
            with suppress(FileNotFoundError):
                total += path.lstat().st_size
        return total

    def remove_if_idle(self) -> bool:
        with suppress(BlockingIOError, FileNotFoundError), flocked(self.folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            self._manifest_file.unlink(missing_ok=True)
            remove_tree(self.folder)
            return True
        return False


@contextmanager
def claim_build(key: str, in_use: ExitStack) -> Iterator[tuple[Build, bool]]:
    """Yield a valid cached build and True, or an empty one and False. No run evicts it until `in_use` closes.

    If two runs want the same build, the second waits here and then finds it finished.
    """
    home = cache_root() / "builds"
    home.mkdir(parents=True, exist_ok=True)
    (lock := home / f"{key}.lock").touch()
    with flocked(lock, fcntl.LOCK_EX):
        if kept := next((build for build in map(Build, home.glob(f"{key}-*/")) if _lock_if_valid(build, in_use)), None):
            kept.touch()
            yield kept, True
        else:
            fresh = Build(home / f"{key}-{uuid.uuid4().hex:.8}")
            fresh.folder.mkdir()
            in_use.enter_context(flocked(fresh.folder, fcntl.LOCK_SH))
            yield fresh, False


def _lock_if_valid(build: Build, in_use: ExitStack) -> bool:
    with suppress(FileNotFoundError), ExitStack() as held:
        held.enter_context(flocked(build.folder, fcntl.LOCK_SH))
        if build.is_valid():
            in_use.enter_context(held.pop_all())
            return True
    build.remove_if_idle()
    return False


def build_key(commit: str, recipe: object, files: Path, settings: str) -> str:
    """Hash the files as well as their commit, because they may have edits, or Git LFS pointers that were since filled.

    The file named `settings` counts only through `recipe`, so that editing a row does not force a build.
    """
    digest = hashlib.sha256(json.dumps([commit, recipe, platform.machine(), processor_name()], sort_keys=True).encode())
    for path in sorted(set(_walk_files(files)) - {files / settings}):
        digest.update(json.dumps([str(path.relative_to(files)), _fingerprint(path)]).encode())
    return f"{commit:.12}-{digest.hexdigest():.16}"


def trim_builds() -> None:
    """Evict the least recently used builds until the rest fit, except those that a run is using."""
    builds = sorted(map(Build, cache_root().glob("builds/*/")), key=Build.last_used)
    sizes = [build.size() for build in builds]
    excess = sum(sizes) - BUILD_CACHE_BYTES
    for build, size in zip(builds, sizes, strict=True):
        if excess > 0 and size and build.remove_if_idle():
            excess -= size


def _fingerprint(path: Path) -> str:
    if path.is_symlink():
        return f"link to {path.readlink()}"
    if not (path.is_file() and os.access(path, os.R_OK)):  # such as a socket that a build's server left
        return f"mode {path.stat().st_mode}"
    return f"{file_sha256(path)} {os.access(path, os.X_OK)}"


def _walk_files(folder: Path) -> Iterator[Path]:
    """Yield files and links, without following links. `.git` is left out, because any git command may rewrite it."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        yield from (Path(parent, name) for name in names)
        yield from (Path(parent, name) for name in folders if Path(parent, name).is_symlink())
