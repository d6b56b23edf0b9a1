"""A private copy of one version's files, so that measuring never touches the user's working tree."""

import shutil
from pathlib import Path

from runners.git import Repository
from runners.revisions import Version


def check_out(repository: Repository, version: Version, destination: Path) -> Path:
    destination.mkdir(parents=True)
    if version.folder is None:
        assert version.commit is not None
        _write_commit(repository, version.commit, destination)
    else:
        _copy_working_tree(repository, destination)
    return destination


def _write_commit(repository: Repository, commit: str, destination: Path) -> None:
    # With an index of our own there is no worktree entry to leave behind, even after a kill.
    index = {"GIT_INDEX_FILE": str(destination.with_suffix(".index"))}
    whole_tree = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
    repository.git(*whole_tree, "read-tree", commit, env=index)
    repository.git(*whole_tree, "checkout-index", "--all", f"--prefix={destination}/", env=index)


def _copy_working_tree(repository: Repository, destination: Path) -> None:
    for name in repository.working_files():
        source = repository.root / name
        if source.is_symlink() or source.is_file():  # not deleted, and not a nested repository
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, destination / name, follow_symlinks=False)
