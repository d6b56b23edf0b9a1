"""Checks what a report's Reproduce command needs: a remote to fetch commits from, and a way to make environments."""

from dataclasses import dataclass
from pathlib import Path

from bot.store.git_remote import RemoteError, run_remote_git
from runners.errors import SetupError
from runners.git.repository import Repository
from runners.subjects.environments import why_no_environments

ANSWER_SECONDS = 15


@dataclass(frozen=True)
class ReproduceCheck:
    remotes: dict[str, str | None] | None  # why each cannot be read, if it cannot. None outside a repository
    install_error: str | None


def check_reproduce() -> ReproduceCheck:
    try:
        repository = Repository.find(Path.cwd())
    except SetupError:
        return ReproduceCheck(None, why_no_environments())
    remotes = {remote: _read_error(repository, remote) for remote in repository.remotes()}
    return ReproduceCheck(remotes, why_no_environments())


def _read_error(repository: Repository, remote: str) -> str | None:
    try:
        run_remote_git(repository, "ls-remote", "--heads", "--", remote, timeout=ANSWER_SECONDS)
    except RemoteError as error:
        return str(error)
    return None
