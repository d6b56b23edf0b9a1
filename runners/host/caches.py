"""Locates and fills the on-disk caches: models, reference outputs and a compilation cache for each side."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runners.host.files import atomic_write

# Smaller files are copied, so that an adapter that rewrites one in place cannot reach the base's.
LINK_FROM_BYTES = 8 * 2**20


def cache_root() -> Path:
    """Return the real path. Through a link, such as macOS's /tmp, a build's tools would see two names for each file."""
    if not (chosen := os.environ.get("PACEBOT_CACHE")):
        chosen = f"{os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache'}/pacebot"
    return Path(os.path.realpath(chosen))  # `resolve` would raise on a loop of links


def side_cache(side: str) -> Path:
    folder = cache_root() / "sides" / side
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def files_under(folder: Path) -> set[str]:
    return {entry.path for entry in _files(folder)}


class CacheSeeder:
    """Copies new files from one side's cache to the other's. The source's version wins, so both sides tune alike."""

    def __init__(self, source: Path, destination: Path) -> None:
        self._source = source
        self._destination = destination
        self._copied: set[tuple[str, int]] = set()
        self._lock = threading.Lock()

    def seed(self) -> None:
        """Skip temporary files, which another row may be writing."""
        with self._lock:
            for entry in _files(self._source):
                is_temporary = entry.name.startswith("partial-") or entry.name.endswith((".partial", ".tmp"))
                if not is_temporary and (entry.path, entry.inode()) not in self._copied:
                    with suppress(FileNotFoundError):  # evicted meanwhile
                        self._copy(Path(entry.path))
                    self._copied.add((entry.path, entry.inode()))

    def forget(self) -> None:
        """Call this after an eviction, since a file that is made again may get its old inode."""
        self._copied.clear()

    def _copy(self, file: Path) -> None:
        copy, is_large = self._destination / file.relative_to(self._source), file.stat().st_size >= LINK_FROM_BYTES
        with suppress(FileNotFoundError):
            if copy.samefile(file) if is_large else copy.read_bytes() == file.read_bytes():
                return
        with atomic_write(copy) as partial:
            if is_large:
                partial.hardlink_to(file)
            else:
                shutil.copy2(file, partial)


def _files(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _files(entry.path)
            elif entry.is_file(follow_symlinks=False):
                yield entry
