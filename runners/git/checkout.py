"""Writes a private copy of one version's files, so that measuring never touches the user's working tree."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from runners.errors import SetupError
from runners.git.repository import Repository, run_git, without_passwords
from runners.git.revisions import SourceVersion
from runners.git.submodules import GitSource, Submodule, find_submodules, git_source_of
from runners.host.system import PROGRAM_MAGIC_NUMBERS

WHOLE_TREE = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "core.fsmonitor=false")
BINARY_MAGIC_NUMBERS = (*PROGRAM_MAGIC_NUMBERS, b"!<arch>", b"BC\xc0\xde")  # with archives and bitcode
LONG_AGO = 10**9  # in 2001: a zip file, and so a wheel, can hold no time before 1980


def check_out(repository: Repository, version: SourceVersion, destination: Path, with_git: bool = False) -> Path:
    """Writes `version` to `destination`. `with_git` makes it a repository, for builds that ask git for a version."""
    destination.mkdir(parents=True)
    writer = _CheckoutWriter(int(time.time()), with_git)
    if version.folder is None:
        assert version.commit is not None
        writer.write_commit(git_source_of(repository), version.commit, destination)
    else:
        writer.copy_working_tree(repository, destination)
    return destination


@dataclass(frozen=True)
class _CheckoutWriter:
    """Gives every tracked file the modification time `now`, so that make treats a commit and a working tree alike."""

    now: int
    with_git: bool

    def write_commit(self, source: GitSource, commit: str, destination: Path) -> None:
        # With an index of our own there is no worktree entry to leave behind, even after a kill. With a work tree of
        # our own, it is this commit's .gitattributes that says which files go through Git LFS.
        with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
            env, copy = _git_locations(source, Path(scratch), destination), Repository(destination)
            copy.git(*WHOLE_TREE, "read-tree", "--no-recurse-submodules", commit, env=env)
            # Git LFS and a partial clone download what they lack here.
            written = run_git(destination, *WHOLE_TREE, "checkout-index", "--all", env=env, may_prompt=False)
            if written.returncode:
                raise SetupError(
                    f"Could not write the files of {commit:.12}. If some are not downloaded yet, check the network, "
                    f"or check that commit out once yourself, so that git can ask for a password.\n"
                    + without_passwords(written.stderr.strip())
                )
            index = copy.git(*WHOLE_TREE, "ls-files", "--stage", "-z", env=env)
        self._finish(source, commit, index, destination)

    def copy_working_tree(self, repository: Repository, destination: Path) -> None:
        """Copies the files as they are. A submodule that was never checked out is taken at its recorded commit."""
        nested = []
        for name in repository.working_files():
            path = repository.root / name
            if path.is_symlink() or path.is_file():  # not deleted
                (destination / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, destination / name, follow_symlinks=False)
            elif (path / ".git").exists() and not name.endswith("/"):  # as git lists a clone that it does not track
                (destination / name).mkdir(parents=True, exist_ok=True)
                self.copy_working_tree(Repository(path), destination / name)
                nested.append(name)
        source, index = git_source_of(repository), repository.git("ls-files", "--stage", "-z")
        skipped = [entry[2:] for entry in repository.list_files("-t") if entry.startswith("S ")]
        if outside_sparse_checkout := [name for name in skipped if not os.path.lexists(destination / name)]:
            _write_from_index(source, index, outside_sparse_checkout, destination)
        for name in repository.untracked_files():
            self._backdate(destination / name)
        self._finish(source, repository.lookup("HEAD"), index, destination, nested)

    def _backdate(self, untracked: Path) -> None:
        """Makes an untracked file look older than its sources, because it may be stale output of a manual build."""
        if untracked.is_file() and not untracked.is_symlink():
            with untracked.open("rb") as file:
                is_compiled = file.read(8).startswith(BINARY_MAGIC_NUMBERS)
            _set_time(untracked, LONG_AGO if is_compiled else min(untracked.stat().st_mtime, self.now - 1))

    def _finish(
        self, source: GitSource, commit: str | None, index: str, destination: Path, copied: Collection[str] = ()
    ) -> None:
        for entry in filter(None, index.split("\0")):
            path = destination / entry.partition("\t")[2]
            if path.is_file():
                _set_time(path, self.now)
        if self.with_git and commit:
            _make_repository(source, commit, index, destination)
        for submodule in find_submodules(source, index, destination / ".gitmodules"):
            if submodule.path not in copied:
                self._write_submodule(submodule, destination / submodule.path)

    def _write_submodule(self, submodule: Submodule, destination: Path) -> None:
        source = submodule.find_or_fetch()
        destination.mkdir(parents=True, exist_ok=True)
        try:
            self.write_commit(source, submodule.commit, destination)
        except SetupError:  # the cache's copy may be damaged
            shutil.rmtree(destination)
            destination.mkdir()
            self.write_commit(submodule.find_or_fetch(suspect=True), submodule.commit, destination)


def _set_time(path: Path, seconds: float) -> None:
    os.utime(path, (seconds, seconds), follow_symlinks=False)


def _git_locations(source: GitSource, scratch: Path, destination: Path) -> dict[str, str]:
    return {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_DIR": str(source.git_dir), "GIT_WORK_TREE": str(destination)}


def _write_from_index(source: GitSource, index: str, names: Iterable[str], destination: Path) -> None:
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        env, copy = _git_locations(source, Path(scratch), destination), Repository(destination)
        copy.git(*WHOLE_TREE, "update-index", "-z", "--index-info", env=env, stdin=index)
        copy.git(*WHOLE_TREE, "checkout-index", "-z", "--stdin", env=env, stdin="\0".join(names))


def _make_repository(source: GitSource, commit: str, index: str, destination: Path) -> None:
    """Makes the copy a repository that shares the source's objects and tags, but no hooks, settings or credentials."""
    git_dir, copy = destination / ".git", Repository(destination)
    env = _git_locations(GitSource(git_dir, source.url), git_dir, destination)
    common = source.common_dir()
    hashes = "sha256" if len(commit) == 64 else "sha1"
    copy.git("init", "--quiet", "--template=", f"--object-format={hashes}", env=env)
    (git_dir / "objects/info/alternates").write_bytes(bytes(common / "objects") + b"\n")
    (git_dir / "HEAD").write_text(f"{commit}\n")
    tags = source.query("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    (git_dir / "packed-refs").write_text(f"{tags}\n" if tags else "", "utf-8", "surrogateescape")
    if (common / "shallow").exists():
        shutil.copy(common / "shallow", git_dir)
    if os.path.lexists(destination / ".gitmodules"):  # `git submodule update` starts relative URLs there
        copy.git("config", "--", "remote.origin.url", re.sub(r"^(https?://)[^/]*@", r"\1", source.url), env=env)
    copy.git(*WHOLE_TREE, "update-index", "-z", "--index-info", env=env, stdin=index)
