"""Keeps a side from running code that both sides can reach: the working tree's, or an installed copy of the subject.

Otherwise both sides would run the same code, and no regression would show. Search paths and commands are redirected to
the side's own checkout. Python's imports are redirected by the hook in `runners/standalone/startup/`. Where a side has
no copy of its own, the run stops.
"""

import filecmp
import marshal
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from runners.errors import SetupError
from runners.host.system import PROGRAM_MAGIC_NUMBERS
from runners.process.launch import STARTUP, Launch
from runners.subjects.environments import has_install_of, is_layer
from runners.subjects.invocations import first_line, ignores_environment, invocations, python_command
from runners.subjects.source_tree import (
    SOURCE_ROOTS,
    VENDORED,
    is_environment,
    is_third_party,
    python_sources,
    source_folders,
)

SEARCH_PATHS = (
    *("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "LIBRARY_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH"),
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "CLASSPATH", "NODE_PATH", "PERL5LIB", "RUBYLIB"),
    *("JULIA_LOAD_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH", "DYLD_FRAMEWORK_PATH"),
    *("DYLD_FALLBACK_FRAMEWORK_PATH", "DYLD_INSERT_LIBRARIES"),
)
BUILD_FOLDER = re.compile(
    r"(_?build|cmake-build|bazel|dist|out|target|install)([-_.].*|dir)?"
)  # a folder of build outputs
BUILD_EACH_SIDE = 'Have `setup` in pacebot.toml build each side in its own checkout, as in setup = "{}".'


@dataclass(frozen=True)
class SharedTree:
    """A folder that both sides can reach: the working tree, or else the other side's given folder."""

    root: Path
    untracked: tuple[str, ...] = ()  # files and whole folders, ignored or not

    def name_of(self, path: str) -> Path | None:
        """Return the path relative to the tree, or None if it is outside. On macOS, it may differ in case."""
        parts, depth = Path(os.path.realpath(path)).parts, len(self.root.parts)
        with suppress(OSError):
            if self.root.samefile(Path(*parts[:depth])):
                return Path(*parts[depth:])
        return None

    def is_untracked(self, name: Path) -> bool:
        return any(name.is_relative_to(each) for each in self.untracked)

    def is_dependency(self, name: Path) -> bool:
        """Return whether it is in a Python environment, or is untracked and in a folder of third-party code."""
        folders = [self.root / each for each in (name, *name.parents[:-1])]
        return any(map(is_third_party if self.is_untracked(name) else is_environment, folders))


@dataclass(frozen=True)
class IsolationGuard:
    """Isolates one side. `sides` are the folders of all sides, before any build."""

    side: str
    sides: tuple[Path, ...]
    shared: SharedTree | None
    scratch: Path
    shares_environment: bool

    @property
    def _refusals(self) -> Path:
        """The file in which the import hook lists the imports that it refused."""
        return self.scratch / f"{self.side}-refusals"

    def redirect_search_paths(self, launch: Launch) -> Launch:
        """Replace each folder of the shared tree in PATH and similar variables with the side's own."""
        variables, changed = dict(launch.env) if launch.wrapper else launch.environment(), {}
        for name in filter(variables.get, SEARCH_PATHS):
            entries = variables[name].split(os.pathsep)
            own = [each for entry in entries for each in self._own_entries(name, entry, launch.folder)]
            if own != entries:
                changed[name] = os.pathsep.join(own)
        return launch.with_env(changed)

    def _own_entries(self, variable: str, entry: str, checkout: Path) -> list[str]:
        name = self._shared_name(entry, checkout)
        if not self.shared or name is None or self.shared.is_dependency(name):
            return [entry]
        is_built = any(map(BUILD_FOLDER.fullmatch, name.parts))
        # The hook checks Python's imports one by one, so the folder may stay on PYTHONPATH.
        stays = self.shared.is_untracked(name) and (variable == "PYTHONPATH" or not is_built)
        return [str(checkout / name), *([entry] if stays else [])]

    def _shared_name(self, path: str, checkout: Path) -> Path | None:
        ours = (checkout, self.scratch, checkout.parent / "environment")
        if not (self.shared and path.startswith("/")) or any(map(Path(path).is_relative_to, ours)):
            return None
        return self.shared.name_of(path)

    def with_import_hook(self, launch: Launch, layer: Path | None, is_setup: bool = False) -> Launch:
        """Install the import hook. It refuses nothing during `setup`, which is what builds the side's own copy."""
        sources = python_sources(self.sides)
        own = [launch.folder, *([layer] if layer else []), self.scratch]
        untracked = self.shared.untracked if self.shared else ()
        facts = {
            "checkout": str(launch.folder.resolve()),
            "own": [str(folder.resolve()) for folder in own],
            "layer": layer and str(layer),
            "sides": [str(side) for side in self.sides],
            "shared": self.shared and str(self.shared.root),
            "untracked": untracked,
            "shares_environment": self.shares_environment,
            "packages": sources.packages,
            "published": sources.published,
            "names": sources.names,
            "projects": [(self.shared.root / name).as_uri() for name in sources.projects if self.shared],
            "refusals": None if is_setup else str(self._refusals),
            "built": [name for name in untracked if any(map(BUILD_FOLDER.fullmatch, name.split("/")))],
            "roots": SOURCE_ROOTS,
            "vendored": VENDORED,
        }
        with tempfile.NamedTemporaryFile(dir=self.scratch, prefix="own-code-", delete=False) as file:
            file.write(marshal.dumps(facts, 2))  # a version that every Python reads
        return replace(launch.with_env({"PACEBOT_OWN_CODE": file.name}), python_path=str(STARTUP))

    def require_own_imports(self) -> None:
        if self._refusals.exists():
            file = self._refusals.read_text(errors="replace").partition("\n")[0]
            raise SetupError(
                f"The {self.side} imports {file}, which was built from the working tree or installed, so both sides "
                f"would run the same code. {BUILD_EACH_SIDE.format('pip install .')}"
            )

    def redirect_command(self, words: Sequence[str], launch: Launch) -> tuple[str, ...]:
        """Replace each named file of the shared tree with the side's own, and refuse a shared program."""
        own = list(words)
        if self.shared:
            path = re.compile(rf"(?<![\w./-]){re.escape(str(self.shared.root))}(?![\w.-])(/[^\s'\";:|&)]*)?", re.I)
            own = [path.sub(lambda found: self._own_file(found[0], launch.folder), word) for word in words]
        for each in invocations(own):
            # A wrapper may have a PATH and programs of its own.
            if not launch.wrapper or self._shared_name(each[0], launch.folder):
                self._require_own_program(each, launch)
        return tuple(own)

    def _own_file(self, path: str, checkout: Path) -> str:
        name = self._shared_name(path, checkout)
        if not self.shared or name is None or self.shared.is_dependency(name):
            return path
        return str(checkout / name) if (checkout / name).exists() else path

    def _require_own_program(self, words: list[str], launch: Launch) -> None:
        word = words[0]
        if "/" in word and not word.startswith("/"):
            return
        found = shutil.which(word, path=launch.environment().get("PATH")) or shutil.which(word)
        if not found or Path(found).is_relative_to(launch.folder):
            return
        program, name = Path(found), self._shared_name(found, launch.folder)
        if self.shared and name is not None and not self.shared.is_dependency(name):
            raise SetupError(
                f"The {self.side} would run {program}, from the working tree, so both sides would run the same code. "
                f"{BUILD_EACH_SIDE.format('make')} If it is only a tool, move it out of the repository."
            )
        if python := python_command(program, words[1:]):
            self._require_guarded_imports(python)
        elif self.shares_environment and (own := self._original_of(program, launch.folder)):
            raise SetupError(
                f"The {self.side} would run {program}, not its own checkout's, so both sides would run the "
                f'same code. In pacebot.toml, name it as "./{own}".'
            )

    def _require_guarded_imports(self, python: list[str]) -> None:
        """Refuse Python's -E and -I, which skip the import hook, except in a layer, which starts the hook itself."""
        prefix = Path(python[0]).parent.parent
        if (
            self.shared
            and ignores_environment(python)
            and not is_layer(prefix)
            and has_install_of(prefix, self.shared.root)
        ):
            raise SetupError(
                f"The {self.side} would run {python[0]} with -E or -I, and import the working tree's install, so both "
                f'sides would run the same code. Start the command with "{python[0]}" and neither flag.'
            )

    def _original_of(self, program: Path, checkout: Path) -> Path | None:
        """Find the checkout's program of the same name, if it is compiled or if `program` is a copy of a side's."""
        for folder, files in source_folders(checkout):
            name = folder / program.name
            if program.name in files and not (checkout / name).is_symlink() and os.access(checkout / name, os.X_OK):
                copies = filter(Path.is_file, (side / name for side in self.sides))
                if first_line(checkout / name).startswith(PROGRAM_MAGIC_NUMBERS) or any(
                    filecmp.cmp(one, program) for one in copies
                ):
                    return name
        return None
