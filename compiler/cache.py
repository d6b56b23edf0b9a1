"""Caches kernels, programs and weights on disk, under $PACEBOT_CACHE.

An entry's key is a hash of everything that affects it, including the compiler's own source: a stale hit would hide the
very change under test. Entries are immutable and are written by an atomic rename, so any number of processes can share
them.
"""

import ast
import hashlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

MAX_BYTES = 32 << 30  # the zoo's packed weights fit
SETTLED_SECONDS = 2  # a file changed more recently might change again within one tick of its file system's clock
TOOLCHAIN_PACKAGES = {
    "cpu": ("numpy", "ml_dtypes", "onnx", "onnx-ir", "numba", "llvmlite"),
    "cuda": (
        *("numpy", "ml_dtypes", "onnx", "onnx-ir", "numba-cuda", "llvmlite"),
        *("nvidia-nvvm", "nvidia-nvjitlink", "nvidia-cuda-nvcc-cu12", "nvidia-nvjitlink-cu12"),
    ),
    "rocm": ("numpy", "ml_dtypes", "onnx", "onnx-ir", "numba", "llvmlite"),
}


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@cache
def _source_digests() -> dict[str, str]:
    """Hash each source file's syntax tree, so that comments and layout do not count. Parsing is slow, so cache it."""
    package = Path(__file__).parent
    sources = {path.relative_to(package).as_posix(): path.read_bytes() for path in sorted(package.rglob("*.py"))}
    texts = {file: hashlib.sha256(source).hexdigest() for file, source in sources.items()}
    entries, name = Cache(), "source-" + digest(texts, sys.version)
    if stored := entries.read(name):
        return json.loads(stored)
    digests = {file: _syntax_digest(source) for file, source in sources.items()}
    entries.write(name, json.dumps(digests).encode())
    return digests


def _syntax_digest(source: bytes) -> str:
    try:
        return digest(ast.dump(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):  # it matters only if something imports the file
        return digest(source)


@cache
def toolchain_digest(target: str, without: tuple[str, ...] = ()) -> str:
    """Hash the compiler's source, except the folders in `without`, and the versions of the tools that it runs on."""
    versions = _package_records(TOOLCHAIN_PACKAGES[target])
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    source = {name: content for name, content in _source_digests().items() if not name.startswith(without)}
    return digest(source, versions, settings, sys.version)


def _package_records(packages: Iterable[str]) -> list[tuple[str, str]]:
    """Identify each installed copy of these packages by its metadata. importlib.metadata is too slow to import."""
    wanted, records = {name.replace("-", "_") for name in packages}, []
    for folder in sys.path:
        with suppress(OSError):
            for entry in sorted(os.listdir(folder or ".")):  # noqa: PTH208
                stem, _, kind = entry.lower().rpartition(".")
                if kind in ("dist-info", "egg-info") and stem.partition("-")[0] in wanted:
                    record = Path(folder, entry)
                    files = [file for file in (record, record / "METADATA", record / "PKG-INFO") if file.is_file()]
                    records.append((entry, hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()))
    return records


class Cache:
    def __init__(self) -> None:
        default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pacebot"
        self.folder = Path(os.environ.get("PACEBOT_CACHE") or default) / "compiler"
        self.folder.mkdir(parents=True, exist_ok=True)

    def find(self, name: str) -> Path | None:
        """Return the entry's file, if it exists, and mark it as recently used."""
        try:
            os.utime(self.folder / name)
        except FileNotFoundError:
            return None
        return self.folder / name

    def read(self, name: str) -> bytes | None:
        """Return the entry's content, or None if it is missing or fails its checksum."""
        try:
            stored = (self.folder / name).read_bytes()
        except FileNotFoundError:
            return None
        self.find(name)
        return stored[32:] if hashlib.sha256(stored[32:]).digest() == stored[:32] else None

    def write(self, name: str, content: bytes) -> None:
        self.write_file(name, [hashlib.sha256(content).digest(), content])

    def write_file(self, name: str, chunks: Iterable[bytes | memoryview]) -> None:
        with tempfile.NamedTemporaryFile(dir=self.folder, prefix="partial-", delete=False) as file:
            try:
                file.writelines(chunks)
                file.close()
                Path(file.name).replace(self.folder / name)
            finally:
                Path(file.name).unlink(missing_ok=True)

    def file_digest(self, path: Path) -> str:
        """Hash a file's contents. Hashing a model takes most of a load, so the hash is cached by `stat`, as in git."""
        status = path.stat()
        name = "file-" + digest(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if known := self.read(name):
            return known.decode()
        is_settled = time.time() - status.st_ctime > SETTLED_SECONDS
        with path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        if is_settled:
            self.write(name, found.encode())
        return found

    def trim(self, limit: int = MAX_BYTES) -> None:
        """Evict the least recently used (LRU) entries until the rest fit in `limit` bytes."""
        entries = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):  # another process is trimming too
                entries.append((path.stat(), path))
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            total += status.st_size
            if total > limit:
                path.unlink(missing_ok=True)
