"""Compares what two traced workers have used, as `runners/standalone/tracer.py` reports it."""

import filecmp
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bot.measure.proof.differences import ChangedFile
from bot.measure.proof.unproven import NoProofGiven, Unproven
from runners.process.tree import TREE_ID_VARIABLE
from runners.standalone.tracer import IMPORT_SYSTEM
from runners.subjects.tree_difference import Change

# These differ in every process, or on every side.
PACEBOTS_VARIABLES = (TREE_ID_VARIABLE, "PACEBOT_ADAPTER", "PACEBOT_OWN_CODE")


@dataclass(frozen=True)
class Footprint:
    """A worker's reply to `footprint`, with the side's cache and the paths that are the side's own."""

    proof: str | None
    cache_modules: Sequence[str]
    accesses: Sequence[tuple[str, str, str]]  # "read", "write" or "list"; the path; the module that did it
    code: Sequence[str]  # the files of the imported modules and of the mapped libraries
    interpreter: Sequence[str]
    variables: Mapping[str, str]
    started_process: bool
    cache: Path
    own_paths: Sequence[str]  # in the same order on both sides

    @property
    def wrote(self) -> bool:
        """Whether it left anything but bytecode in its cache or checkout, so that a later process may act otherwise."""
        return any(kind == "write" and module != IMPORT_SYSTEM for kind, _, module in self.accesses)

    def neutral(self, text: str) -> str:
        """Replace the side's own paths with names that both sides share."""
        for place, path in sorted(enumerate(self.own_paths), key=lambda each: -len(each[1])):
            text = text.replace(path, f"<{place}>")
        return text

    def cache_key_sources(self) -> set[Path]:
        """Return the Python files that the program has read only to find its artefact, unless it imports them too."""
        paths = (path for _, path, module in self.accesses if module in self.cache_modules)
        return {Path(path) for path in paths if path.endswith(".py")}

    def used(self, differing: Mapping[Path, ChangedFile]) -> Iterator[ChangedFile]:
        """Yield the differing files that can have affected the worker."""
        for path in map(Path, self.code):
            if (file := differing.get(path)) and file.change is not Change.COMMENTS:
                yield file
        one_sided = {path.parent: file for path, file in differing.items() if file.change is Change.PRESENCE}
        for kind, name, module in self.accesses:
            is_import, is_cache_key = module == IMPORT_SYSTEM, module in self.cache_modules
            if file := differing.get(Path(name)):
                is_source = file.is_folder or name.endswith(".py")
                if not ((is_import and file.change is Change.COMMENTS) or (is_cache_key and is_source)):
                    yield file
            if kind == "list" and not (is_import or is_cache_key) and (file := one_sided.get(Path(name))):
                yield file

    def cache_files(self) -> set[Path]:
        """Return the cache's files that were used outside `cache_modules`, and that the proof may thus not cover."""
        names = [*self.code, *(path for _, path, module in self.accesses if module not in self.cache_modules)]
        paths = (Path(name) for name in names if name.startswith(f"{self.cache}/") and "/__pycache__/" not in name)
        return {path.relative_to(self.cache) for path in paths if path.is_file()}


def require_same_proof(base: Footprint, head: Footprint) -> None:
    if not (base.proof and head.proof):
        raise NoProofGiven
    if base.proof != head.proof:
        raise Unproven("its compiled program changed")


def require_same_process(base: Footprint, head: Footprint) -> None:
    """Compare the interpreters, variables, loaded code and cached files. One path outside the sides is one file."""
    if list(map(base.neutral, base.interpreter)) != list(map(head.neutral, head.interpreter)):
        raise Unproven("the sides run in different Pythons")
    old, new = ({(name, each.neutral(text)) for name, text in each.variables.items()} for each in (base, head))
    if names := sorted(name for name, _ in old ^ new if name not in PACEBOTS_VARIABLES):
        raise Unproven(f"the variable {names[0]} differs")
    if files := sorted(set(map(base.neutral, base.code)) ^ set(map(head.neutral, head.code))):
        raise Unproven(f"only one side loads {Path(files[0]).name}")
    cached = base.cache_files(), head.cache_files()
    for name in sorted(cached[0] | cached[1]):
        if not (name in cached[0] & cached[1] and filecmp.cmp(base.cache / name, head.cache / name, shallow=False)):
            raise Unproven(f"the cached file {name} differs")
