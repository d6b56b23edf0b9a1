"""Fingerprints what affects a build besides its files and its command: variables, programs, libraries and headers."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from runners.errors import WorkerError
from runners.host.caches import cache_root
from runners.process.launch import Launch
from runners.process.limited import LimitedProcess, Limits

# These differ between two terminals or two jobs on one machine. Any other variable may be one that a build reads.
VOLATILE = re.compile(
    r"(_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|WINDOWID|HOSTNAME|STY|WINDOW|GPG_TTY|PS1"
    r"|COLORTERM|LS_COLORS|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|PYTEST_CURRENT_TEST|BUILD_(ID|NUMBER|TAG|URL)"
    r"|SECURITYSESSIONID|LaunchInstanceID|__CF\w+|(ITERM|XPC)_\w+"
    r"|(PACEBOT|GITHUB|RUNNER|ACTIONS|CI|BUILDKITE|SLURM|SSH|DBUS|XDG_SESSION|VSCODE|GNOME|KITTY)_\w+|(TERM|TMUX)\w*)="
)
# This is a shell script so that it also runs inside a wrapper's container. It asks the compilers for their versions
# because a shim, such as rustup's, stays the same when the toolchain changes. macOS has BSD's `stat`, not GNU's.
PROBE_SCRIPT = r"""
env
if stat -c %n / >/dev/null 2>&1; then option=-c format='%A %s %.9Y %n'; else option=-f format='%Sp %z %Fm %N'; fi
list() { kind=$1; shift; stat -L $option "@$kind $format" "$@" 2>/dev/null; }
list file "$@" /etc/ld.so.cache /var/lib/dpkg/status /var/lib/rpm/rpmdb.sqlite /lib/apk/db/installed
list file /opt/homebrew/opt/*/INSTALL_RECEIPT.json /usr/local/opt/*/INSTALL_RECEIPT.json
list file "$HOME"/.local/lib/python*/site-packages/*.dist-info/RECORD
list file "$HOME"/Library/Python/*/lib/python/site-packages/*.dist-info/RECORD
list program /opt/*/bin/* /usr/local/cuda/bin/*
IFS=:
for folder in $PATH $PACEBOT_PROBED; do
    list program "$folder"/*
    list file "$folder"/../lib/python*/*-packages/*.dist-info/RECORD
done
searched=$CPATH:$C_INCLUDE_PATH:$CPLUS_INCLUDE_PATH:$LIBRARY_PATH:$LD_LIBRARY_PATH:/usr/local/include:/usr/local/lib
for folder in $searched; do
    [ -z "$folder" ] || list file "$folder"/*.h* "$folder"/*/*.h* "$folder"/*.a "$folder"/*.so* "$folder"/*.dylib
done
for tool in cc c++ rustc python3; do "$tool" --version 2>/dev/null; done
go version 2>/dev/null
true
"""
STAT_LINE = re.compile(r"@(?P<kind>file|program) (?P<mode>\S+) (?P<stamp>\S+ \S+) (?P<path>.*)")
ABSOLUTE_PATH = re.compile(r"(?:(?P<searched>-[IL] ?|-isystem ?)|(?<![\w.})/*]))(?P<path>/[\w.+@/-]+)")
HOME = re.compile(r"\$HOME\b|\$[({]HOME[)}]|(?<!\w)~(?=/)")
BUILD_FILE = re.compile(r"(GNUm|[Mm])akefile|CMake(Cache|Lists)\.txt|.*\.(mk|d|cmake|ninja|sh)")
MAX_TEXT_BYTES = 2**24
MAX_FILES_PER_FOLDER = 20_000

Stamp = list[int] | None


@dataclass(frozen=True)
class BuildEnvironment:
    facts: tuple[str, ...]  # variables and versions, which may hold secrets
    files: dict[str, str]  # the size and modification time of each

    def changed_files(self, later: "BuildEnvironment") -> list[str]:
        return sorted({path for path, _ in self.files.items() ^ later.files.items()})


def probe(side: str, launch: Launch, seconds: float, files: Sequence[str], folders: Sequence[str]) -> BuildEnvironment:
    """Inspect the environment, the given `files`, and the programs in `folders`. The side's checkout is left out."""
    launch = launch.with_env({"PACEBOT_PROBED": os.pathsep.join(folders)})
    try:
        with LimitedProcess(
            side, ["/bin/sh", "-c", PROBE_SCRIPT, "sh", *files], launch, Limits(seconds, None)
        ) as process:
            process.run_to_end("setup")
            lines = process.output().replace(str(launch.folder), "{checkout}").splitlines()
    except WorkerError:  # `setup` will fail to start in the same way, and will report why
        return BuildEnvironment((), {})
    facts, stamps = [], {}
    for line in lines:
        if not (found := STAT_LINE.fullmatch(line)):
            facts += [] if VOLATILE.match(line) else [line]
        elif found["path"][0] == "/" and found["mode"][0] == "-" and (found["kind"] == "file" or "x" in found["mode"]):
            stamps[os.path.normpath(found["path"])] = found["stamp"]
    return BuildEnvironment(tuple(sorted(facts)), stamps)


def named_paths(text: str) -> set[str]:
    """Return the absolute paths that appear in the text."""
    return {found["path"] for found in _paths_in(text)}


def external_inputs(words: Iterable[str], log: Path, files: Iterable[Path], started_ns: int) -> dict[str, Stamp]:
    """Stamp the external files that a build names in its arguments, log or build files, except those it wrote."""
    texts = [word for word in words if not VOLATILE.match(word)]
    named: set[tuple[str, bool]] = set()
    for text in (*texts, _read(log)):
        named |= {(found["path"], bool(found["searched"])) for found in _paths_in(text)}
    for file in files:
        if BUILD_FILE.fullmatch(file.name) and file.is_file():
            named |= {(found["path"], bool(found["searched"])) for found in _paths_in(_read(file))}
    skipped = (f"{cache_root()}/", "/proc/", "/sys/", "/dev/")
    paths = {
        each for path, searched in named if not f"{path}/".startswith(skipped) for each in _files_at(path, searched)
    }
    return {path: found for path in paths if (found := stamp(path)) and found[1] < started_ns}


def stamp(path: str) -> Stamp:
    """Return a file's size and modification time, or None if there is no such file."""
    with suppress(OSError):
        if Path(path).is_file():
            status = Path(path).stat()
            return [status.st_size, status.st_mtime_ns]
    return None


def _paths_in(text: str) -> Iterator[re.Match[str]]:
    return ABSOLUTE_PATH.finditer(HOME.sub(lambda _: str(Path.home()), text))


def _read(file: Path) -> str:
    with file.open(errors="replace") as opened:
        return opened.read(MAX_TEXT_BYTES)


def _files_at(path: str, is_searched: bool) -> Iterator[str]:
    """Yield the path, with all files under it if a compiler searches it, or else with the programs in its bin/."""
    yield path
    walk = os.walk(path if is_searched else f"{path}/bin")
    yield from islice((f"{parent}/{name}" for parent, _, names in walk for name in names), MAX_FILES_PER_FOLDER)
