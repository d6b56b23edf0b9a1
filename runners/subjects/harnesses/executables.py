"""Finds the compiled programs in a checkout, and searches them for a harness's own strings."""

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runners.host.system import PROGRAM_MAGIC_NUMBERS
from runners.subjects.source_tree import is_third_party


def executables(folder: Path) -> Iterator[Path]:
    """Yield the executable files under the folder, except libraries and what third-party code builds."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name != "CMakeFiles" and not is_third_party(Path(parent, name)))
        for path in (Path(parent, name) for name in sorted(names)):
            is_library = ".so" in path.suffixes or path.suffix == ".dylib"
            if not is_library and path.is_file() and not path.is_symlink() and os.access(path, os.X_OK):
                yield path


def is_compiled_with(program: Path, *strings: bytes) -> bool:
    """Return whether it is a compiled program that contains any of the strings."""
    with (
        suppress(OSError, ValueError),
        program.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return data[:4] in PROGRAM_MAGIC_NUMBERS and any(data.find(string) >= 0 for string in strings)
    return False
