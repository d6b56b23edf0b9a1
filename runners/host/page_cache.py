"""Moves a compiled program to new pages of physical memory, so that one pair's placement says nothing of the next's.

Every process of a program shares its pages in the page cache, and a processor's caches are indexed by physical address.
An unlucky placement would slow one side in every pair, and so pass any test for a real change.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from runners.host.system import IS_LINUX

MAX_BYTES = 64 * 2**20  # reading a larger file again would take longer than a pair


def reload_programs(arguments: Iterable[str], folder: Path) -> None:
    """Drop from the page cache each executable file that the arguments name by its path, and read it in again."""
    for path in (folder / word for word in arguments if "/" in word and IS_LINUX):
        with suppress(OSError):  # most arguments are not files
            if path.is_file() and os.access(path, os.X_OK) and path.stat().st_size <= MAX_BYTES:
                _reload(path)


def _reload(path: Path) -> None:
    with path.open("rb") as file:
        os.fdatasync(file)  # a page that is still to be written cannot be dropped
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        file.readinto(bytearray(b"\1") * path.stat().st_size)  # filling the buffer first takes the pages just freed
