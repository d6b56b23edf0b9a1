"""Finds a repository that has a submodule's commit: the user's own copy, or else a mirror fetched into the cache."""

import hashlib
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from runners.errors import SetupError
from runners.git.repository import Repository, run_git
from runners.host.caches import cache_root

GITLINK = re.compile(r"(?:^|(?<=\0))160000 (?:commit )?([0-9a-f]+)(?: 0)?\t([^\0]+)")


@dataclass(frozen=True)
class GitSource:
    """A repository to read objects from. Its submodules' relative URLs are resolved against `url`."""

    git_dir: Path
    url: str
    work_tree: Path | None = None
    options: tuple[str, ...] = ()  # for git, such as a credential helper. Its submodules inherit them

    def query(self, *arguments: str, **env: str) -> str | None:
        """Returns git's output, or None if it fails. --work-tree overrides a submodule's own, which may be gone."""
        places = (f"--git-dir={self.git_dir}", f"--work-tree={self.git_dir}")
        answer = run_git(self.git_dir, *places, *self.options, *arguments, env=env, may_prompt=False)
        return None if answer.returncode else answer.stdout.strip()

    def common_dir(self) -> Path:
        """Returns the folder with the objects and tags. A linked worktree has them in the main worktree's."""
        return Path(self.query("rev-parse", "--path-format=absolute", "--git-common-dir") or self.git_dir)

    def has(self, commit: str) -> bool:
        return self.query("cat-file", "-e", f"{commit}^{{commit}}") is not None


@dataclass(frozen=True)
class Submodule:
    parent: GitSource
    name: str
    path: str
    commit: str
    listed_url: str  # in .gitmodules

    def find_or_fetch(self, suspect: bool = False) -> GitSource:
        """Returns a repository that has the commit. `suspect` checks a cached mirror for damage even if it has it."""
        parent = self.parent
        chosen_url = parent.query("config", f"submodule.{self.name}.url")
        url = chosen_url or _resolve_relative_url(self.listed_url, parent.url)
        work_tree = parent.work_tree / self.path if parent.work_tree else None
        copies = [folder / "modules" / self.name for folder in (parent.git_dir, parent.common_dir())]
        if work_tree:
            copies.append(work_tree / ".git")
        own = (GitSource(folder, url, work_tree, parent.options) for folder in copies if folder.is_dir())
        found = next((copy for copy in own if copy.has(self.commit)), None)
        return found or self._fetch(url, bool(chosen_url), suspect)

    def _fetch(self, url: str, is_trusted: bool, suspect: bool) -> GitSource:
        """Fetches into the cache. A URL known only from .gitmodules is untrusted, so git refuses local paths for it."""
        folder = cache_root() / "submodules" / hashlib.sha256(url.encode(errors="replace")).hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        mirror = GitSource(folder, url, options=self.parent.options)
        trust = {"GIT_PROTOCOL_FROM_USER": str(int(is_trusted))}
        with FileLock(folder.with_suffix(".lock")):
            if (suspect or not mirror.has(self.commit)) and mirror.query("fsck", "--no-dangling") is None:
                shutil.rmtree(folder)
                folder.mkdir()
            Repository(folder).git("init", "--bare", "--quiet", str(folder), env={"GIT_DIR": str(folder)})
            mirror.query("config", "--", "remote.origin.url", url)  # where Git LFS looks too
            # Not every server gives out a commit by its hash.
            for wanted in (f"{self.commit}:refs/kept/{self.commit}", "+refs/heads/*:refs/remotes/origin/*"):
                if not mirror.has(self.commit):
                    mirror.query("fetch", "--no-recurse-submodules", "origin", wanted, **trust)
        if not mirror.has(self.commit):
            raise SetupError(
                f"The submodule '{self.path}' is at commit {self.commit:.12}, which is not here and could not be "
                "fetched. Run `git submodule update --init --recursive`, and `git fetch` inside it. "
                "In a workflow, give the action a `token` that can read it. "
                "If nothing measured needs it, give it `update = none` in .gitmodules."
            )
        return mirror


def git_source_of(repository: Repository) -> GitSource:
    git_dir = Path(repository.git("rev-parse", "--absolute-git-dir").removesuffix("\n"))
    remote = next(iter(repository.remotes()), "origin")
    url = run_git(repository.root, "config", f"remote.{remote}.url").stdout.strip()
    return GitSource(git_dir, url or str(repository.root), repository.root)


def find_submodules(parent: GitSource, index: str, gitmodules: Path | str) -> list[Submodule]:
    """Lists the submodules that `gitmodules`, a file or a blob's name, asks for.

    `index` is the output of `git ls-files --stage -z` or `git ls-tree -r -z`.
    """
    commits = {path: commit for commit, path in GITLINK.findall(index)}
    if not commits:
        return []
    source = "--file" if isinstance(gitmodules, Path) else "--blob"
    listing = parent.query("config", source, str(gitmodules), "--no-includes", "--list", "-z") or ""
    keys = dict(entry.partition("\n")[::2] for entry in listing.split("\0"))
    found = []
    for key, path in keys.items():
        name = key.removeprefix("submodule.").removesuffix(".path")
        if key == f"submodule.{name}.path" and path in commits and ".." not in Path(name).parts:
            update = parent.query("config", f"submodule.{name}.update") or keys.get(f"submodule.{name}.update")
            if update != "none":
                found.append(
                    Submodule(parent, name.lstrip("/"), path, commits[path], keys.get(f"submodule.{name}.url", ""))
                )
    return found


def _resolve_relative_url(url: str, start: str) -> str:
    """Resolves ./ and ../ as git does in .gitmodules. The colon of host:path also ends a component."""
    if not url.startswith(("./", "../")):
        return url
    start = start.rstrip("/") + "/"
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == "..":
            start = re.sub(r"[^/:]*/$", "", start)
    return start + url
