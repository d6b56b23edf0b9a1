"""A private copy of one version's files, so that measuring never touches the user's working tree."""

import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from runners.git import Repository
from runners.revisions import Version
from runners.submodules import Origin, find_submodules, origin_of


def check_out(repository: Repository, version: Version, destination: Path) -> Path:
    destination.mkdir(parents=True)
    if version.folder is None:
        assert version.commit is not None
        _write_commit(origin_of(repository), version.commit, destination)
    else:
        _copy_working_tree(repository, destination)
    return destination


def _write_commit(origin: Origin, commit: str, destination: Path) -> None:
    # With an index of our own there is no worktree entry to leave behind, even after a kill. With a work tree of our
    # own, it is this commit's .gitattributes that says which files go through Git LFS.
    with tempfile.TemporaryDirectory(prefix="pacebot-") as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_DIR": str(origin.git_dir), "GIT_WORK_TREE": str(destination)}
        whole_tree = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "core.fsmonitor=false")
        copy = Repository(destination)
        copy.git(*whole_tree, "read-tree", "--no-recurse-submodules", commit, env=env)
        copy.git(*whole_tree, "checkout-index", "--all", env=env)
        index = copy.git(*whole_tree, "ls-files", "--stage", "-z", env=env)
    _write_submodules(origin, index, destination)


def _write_submodules(origin: Origin, index: str, destination: Path, except_for: Collection[str] = ()) -> None:
    for submodule in find_submodules(origin, index, destination):
        if submodule.path not in except_for:
            (destination / submodule.path).mkdir(parents=True, exist_ok=True)
            _write_commit(submodule.fetched(), submodule.commit, destination / submodule.path)


def _copy_working_tree(repository: Repository, destination: Path) -> None:
    """A submodule that was never checked out is taken at its recorded commit, as the other side's will be."""
    nested = []
    for name in repository.working_files():
        source = repository.root / name
        if source.is_symlink() or source.is_file():  # not deleted
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, destination / name, follow_symlinks=False)
        elif (source / ".git").exists() and not name.endswith("/"):  # as git lists a clone that it does not track
            _copy_working_tree(Repository(source), destination / name)
            nested.append(name)
    _write_submodules(origin_of(repository), repository.git("ls-files", "--stage", "-z"), destination, nested)
