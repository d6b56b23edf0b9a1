"""Fetches what later checkouts will need while a token is available.

The step that runs the repository's code has none.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from bot.core.errors import UserError
from bot.core.escaping import printable
from bot.core.formats.result import Kind
from bot.plan.workspace import read_gate
from bot.store.git_remote import CREDENTIAL_HELPER, RemoteError, fetch_refs
from bot.store.local import RESULTS, Store
from runners.errors import SetupError
from runners.git.repository import Repository
from runners.git.submodules import GitSource, find_submodules, git_source_of


def prefetch(repository: Repository, commits: Sequence[str]) -> None:
    """Fetch the tags, and these commits' Git LFS files and submodules.

    Failures only warn here; the checkout that needs the file reports the error.
    """
    try:
        fetch_refs(repository, "+refs/tags/*:refs/tags/*")
    except RemoteError as error:
        _warn(f"Could not fetch the tags: {error}")
    _fetch_lfs_and_submodules(replace(git_source_of(repository), options=_token_options()), set(commits))


def prefetch_for_night(repository: Repository) -> None:
    """Prefetch every commit that a nightly run may compare or bisect: from the anchor or the first measured one."""
    mainline = repository.git("rev-list", "--first-parent", "HEAD").split()
    files = [PurePosixPath(file.name) for file in Store(repository.root / ".pacebot", repository).files(RESULTS)]
    starts = {file.parent.name for file in files if Kind.IMPORTED not in file.name}
    with suppress(UserError):  # the night itself says what is wrong with the settings
        if anchor := read_gate(repository, "HEAD").settings.history.anchor:
            starts.add(repository.merge_base(repository.lookup(anchor) or "HEAD", "HEAD") or mainline[0])
    oldest = max((index for index, commit in enumerate(mainline) if commit in starts), default=0)
    prefetch(repository, mainline[: oldest + 2])


def _token_options() -> tuple[str, ...]:
    """Options for git that offer the token to our server alone, and reach its ssh addresses over https."""
    server = os.environ.get("GITHUB_SERVER_URL", "").strip().rstrip("/")
    if not (server and os.environ.get("GITHUB_TOKEN", "").strip()):
        return ()
    host = urlsplit(server).hostname
    settings = [f"credential.{server}.helper=", f"credential.{server}.helper={CREDENTIAL_HELPER}"]
    settings += [f"url.{server}/.insteadOf={start}" for start in (f"git@{host}:", f"ssh://git@{host}/")]
    return tuple(word for setting in settings for word in ("-c", setting))


def _fetch_lfs_and_submodules(origin: GitSource, commits: Collection[str]) -> None:
    history = ("log", "-1", "--format=%H", "--full-history", *commits)
    uses_lfs = origin.query(*history, "-Gfilter=lfs", "--", ":(top,glob)**/.gitattributes")
    if uses_lfs and origin.query("lfs", "fetch", "origin", *commits) is None:
        _warn("Could not fetch every Git LFS file. Check that git-lfs is installed, and that the token can read them.")
    if not origin.query(*history, "--", ":(top).gitmodules"):
        return
    submodules = {
        submodule
        for commit in commits
        for submodule in find_submodules(
            origin, origin.query("ls-tree", "-r", "-z", "--full-tree", commit) or "", f"{commit}:.gitmodules"
        )
    }
    wanted = defaultdict(set)
    for submodule in submodules:
        try:
            wanted[submodule.find_or_fetch()].add(submodule.commit)
        except SetupError as error:
            _warn(str(error))
    for inner, its_commits in wanted.items():
        _fetch_lfs_and_submodules(inner, its_commits)


def _warn(message: str) -> None:
    print(f"Warning: {printable(message, 600)}", file=sys.stderr)
