"""The sides of one run, checked out, with the settings that each runs under and the gate that judges them."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from bot.catalogue import check_suites
from bot.errors import UserError
from bot.result import Behind
from bot.settings import FILE_NAME, SettingsFile, parse_settings, read_settings
from runners.caches import side_cache
from runners.checkout import check_out
from runners.environments import holds_local_code, make_environment
from runners.errors import SetupError
from runners.git import Repository
from runners.pins import differing_pins
from runners.revisions import Version, resolve_commit
from runners.sides import Side, subject_modules

BASE, HEAD = "base", "head"


@dataclass(frozen=True)
class GateSource:
    commit: str
    settings: SettingsFile


@dataclass(frozen=True)
class Sources:
    """What to measure. With no base it is a record; with no repository the versions are folders, used in place."""

    repository: Repository | None
    head: Version
    base: Version | None = None
    gate: GateSource | None = None  # None: the head's settings
    behind: Behind | None = None
    install: str | None = None  # a shell command that fills each side's own environment


@dataclass(frozen=True)
class Tree:
    """One side's files and settings. A side with no pacebot.toml borrows from the other's folder, the `lender`."""

    side: Side
    settings: SettingsFile
    lender: Path | None = None


@dataclass(frozen=True)
class Workspace:
    sources: Sources
    trees: dict[str, Tree]  # by side, the base first
    gate: SettingsFile
    scratch: Path

    def locate(self, side: str, name: str) -> Path | None:
        """A row's file: the side's own, or else one that git does not track and that both sides therefore share."""
        tree, repository = self.trees[side], self.sources.repository
        folders = [tree.side.checkout, tree.lender]
        if (own := tree.side.checkout / name).is_file():
            return own
        if repository and not repository.tracks(name):
            folders.append(repository.root)
        return next((folder / name for folder in folders if folder and (folder / name).is_file()), None)

    def refuse_shared_code(self, side: str, imported: Iterable[Path]) -> None:
        """An editable install can lead both sides to one copy of the subject, and then nothing ever differs."""
        repository, own = self.sources.repository, self.trees[side].side.checkout
        others = [repository.root] if repository else [tree.side.checkout for tree in self.trees.values()]
        for file in (file.resolve() for file in imported):
            home = next((folder for folder in others if file.is_relative_to(folder)), None)
            if home and not file.is_relative_to(own) and (not repository or repository.tracks(str(file))):
                raise UserError(
                    f"The {side} imported {file}, not its own checkout's copy. In the adapter, before that import, "
                    'put its folder first on the path, as in sys.path.insert(0, str(Path(__file__).parent / "python")).'
                )

    def unmeasured_pins(self) -> tuple[str, ...]:
        """The dependency files that differ although both sides run in one environment."""
        sides = [tree.side for tree in self.trees.values()]
        is_shared = len(sides) == 2 and sides[0].python == sides[1].python
        return differing_pins(sides[0].checkout, sides[1].checkout) if is_shared else ()

    def plain(self, text: str) -> str:
        """The text with files named as in the repository, since our checkouts will be gone when it is read."""
        for tree in self.trees.values():
            if tree.side.scratch:
                text = text.replace(f"{tree.side.checkout}/", "")
        return text


@contextmanager
def open_workspace(sources: Sources) -> Iterator[Workspace]:
    versions = {side: version for side, version in ((BASE, sources.base), (HEAD, sources.head)) if version}
    with tempfile.TemporaryDirectory(prefix="pacebot-", ignore_cleanup_errors=True) as temporary:
        scratch = Path(temporary).resolve()
        folders = {side: _folder(sources, version, scratch / side) for side, version in versions.items()}
        own = {side: read_settings(folders[side], _label(versions[side], side)) for side in reversed(versions)}
        trees = _trees(folders, own, scratch=sources.repository is not None)
        _require_subject(trees)
        check_suites(trees[HEAD].settings)
        if sources.install:
            trees = _with_environments(trees, sources.install, scratch)
        yield Workspace(sources, trees, sources.gate.settings if sources.gate else trees[HEAD].settings, scratch)


def _folder(sources: Sources, version: Version, destination: Path) -> Path:
    if sources.repository:
        return check_out(sources.repository, version, destination)
    assert version.folder is not None
    return version.folder


def _label(version: Version, side: str) -> str:
    return str(version.folder / FILE_NAME) if version.folder else f"{FILE_NAME} of the {side} ({version.commit:.7})"


def _trees(folders: dict[str, Path], own: dict[str, SettingsFile | None], scratch: bool) -> dict[str, Tree]:
    owner = next((side for side, settings in own.items() if settings), HEAD)
    settings = {side: own[side] or own[owner] or SettingsFile() for side in folders}
    modules = frozenset().union(*(subject_modules(folders[side], settings[side].subject.adapter) for side in folders))
    trees = {}
    for name, folder in folders.items():
        lender = folders[owner] if own[owner] and not own[name] else None
        adapter = settings[name].subject.adapter
        source = (lender if lender and not (folder / adapter).is_file() else folder) / adapter
        side = Side(name, folder, adapter, source, modules, side_cache(name), scratch)
        trees[name] = Tree(side, settings[name], lender)
    return trees


def _with_environments(trees: dict[str, Tree], install: str, scratch: Path) -> dict[str, Tree]:
    """Even if the pins agree: in a shared one, a command that installs the checkout would give both the same code."""
    pythons: dict[str, Path] = {}
    for side, tree in reversed(trees.items()):
        checkout = tree.side.checkout
        try:
            pythons[side] = make_environment(install, checkout, scratch / f"{side}-environment")
        except SetupError:
            if differing_pins(checkout, trees[HEAD].side.checkout) and not holds_local_code(pythons[HEAD]):
                pythons[side] = pythons[HEAD]  # as when the head adds the file that the command reads
            elif side == BASE and not (checkout / tree.side.adapter).is_file():  # the head is the first with Pacebot
                pythons[side] = make_environment("true", checkout, scratch / "bare-environment")
            else:
                raise
    return {side: replace(tree, side=replace(tree.side, python=pythons[side])) for side, tree in trees.items()}


def _require_subject(trees: dict[str, Tree]) -> None:
    if any(tree.side.adapter_source.is_file() for tree in trees.values()):
        return
    head = trees[HEAD]
    if "adapter" in head.settings.subject.model_fields_set:
        raise UserError(
            f"The adapter '{head.side.adapter}' that {FILE_NAME} names is not in the code being measured. "
            "Check the path, and that the file is committed and not ignored by git."
        )
    raise UserError(
        f"Nothing to measure here: there is no {head.side.adapter}, and no {FILE_NAME} names another adapter. "
        f'Write one with [subject] adapter = "bench.py" (see docs/adapters.md), or try `pacebot demo`.'
    )


def read_gate(repository: Repository, revision: str) -> GateSource:
    """A revision with no pacebot.toml gives the defaults: adding the first one must not loosen the gate either."""
    commit = resolve_commit(repository, revision)
    content = repository.read(commit, FILE_NAME)
    label = f"{FILE_NAME} in {revision}"
    return GateSource(commit, SettingsFile() if content is None else parse_settings(content, label))
