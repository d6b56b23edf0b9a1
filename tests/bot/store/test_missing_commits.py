"""Tests fetching a report's commits into real clones, and what is said when that cannot work."""

import os
import pty
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from bot.core.errors import UserError
from bot.store import missing_commits
from bot.store.missing_commits import fetch_missing_commits
from runners.git.checkout import check_out
from runners.git.repository import Repository
from runners.git.revisions import SourceVersion
from tests.support.project import Project, is_alive, wait_until

ABSENT, TOKEN = "1" * 40, "s3cr3t-t0ken"


@pytest.fixture
def commits(project):
    """A base that main has left behind, and a head that only refs/pull holds."""
    base = project.commit({"file": "base"})
    head = project.commit({"file": "head"})
    project.git("update-ref", "refs/pull/1/head", head)
    project.git("reset", "--hard", base)
    project.commit({"file": "later"})
    return base, head


def clone(project, *options):
    project.git("config", "uploadpack.allowFilter", "true")
    project.git("clone", *options, project.root.as_uri(), project.root.with_name("clone"))
    return Project(project.root.with_name("clone"))


def all_but_objects(copy):
    files = (path for path in copy.root.rglob("*") if path.is_file() and "objects" not in path.parts)
    return {path: path.read_bytes() for path in files}


def refusal(copy, commit=ABSENT):
    with pytest.raises(UserError) as raised:
        fetch_missing_commits(copy.root, [commit])
    return str(raised.value)


@pytest.mark.parametrize("option", ["--tags", "--depth=1", "--single-branch", "--filter=blob:none", "--origin=hub"])
def test_any_clone_gains_both_sides_and_nothing_else_changes(project, commits, tmp_path, option):
    copy = clone(project, option)
    project.git("tag", "new", commits[1])
    copy.git("tag", "mine")
    for key in "prune", "pruneTags":
        copy.git("config", f"fetch.{key}", "true")
    copy.write({"file": "edited", "folder/new": ""})
    before = all_but_objects(copy)

    fetch_missing_commits(copy.root / "folder", ["..".join(commits)])

    for side, commit in zip(("base", "head"), commits, strict=True):
        assert (check_out(Repository(copy.root), SourceVersion(commit), tmp_path / side) / "file").read_text() == side
    assert all_but_objects(copy) == before
    copy.git("fsck", "--connectivity-only")


def test_a_fork_that_lacks_the_commit_is_told_to_add_the_other_remote(project, commits, tmp_path):
    fork = clone(project, "--bare")
    project.git("clone", fork.root, tmp_path / "own")
    own = Project(tmp_path / "own")
    assert "not in this clone or on origin. Add the repository" in refusal(own, commits[1])
    own.git("remote", "add", "gone", tmp_path / "gone")
    own.git("remote", "add", "upstream", project.root)
    fetch_missing_commits(own.root, [commits[1]])
    assert own.git("show", f"{commits[1]}:file") == "head"


def test_only_a_full_sha_that_is_missing_is_asked_for(project, commits):
    assert "which has no remote. Add the repository" in refusal(project)
    fetch_missing_commits(project.root, [*commits, None, "main", ABSENT[:12], f"branch-{ABSENT}"])


@pytest.mark.parametrize("listens", [False, True], ids=["no network", "a silent server"])
def test_an_unreachable_remote_is_named_without_its_password(project, commits, monkeypatch, listens):
    monkeypatch.setattr(missing_commits, "FETCH_SECONDS", 0.5 if listens else 60)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        project.git("remote", "add", "hub", f"http://me:{TOKEN}@127.0.0.1:{server.getsockname()[1]}/a.git")
        message = refusal(project)
    assert f"Check the network, and run `git fetch hub {ABSENT}`" in message
    assert (TOKEN in message, "did not finish in 0.5 s" in message) == (False, listens)


def test_a_fetch_that_is_given_up_leaves_no_process(project, commits, tmp_path, monkeypatch):
    monkeypatch.setattr(missing_commits, "FETCH_SECONDS", 1)
    monkeypatch.setenv("GIT_SSH_COMMAND", f"echo $$ > {tmp_path}/pid; exec sleep 1000; :")
    project.git("remote", "add", "origin", "ssh://127.0.0.1/a.git")
    assert "did not finish" in refusal(project)
    wait_until(lambda: not is_alive((tmp_path / "pid").read_text()))


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["http", "ssh"])
def test_on_a_terminal_nothing_waits_for_a_password(project, commits, monkeypatch, scheme):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()

    monkeypatch.setenv("GIT_SSH_COMMAND", "read passphrase < /dev/tty; :")
    terminal, other_end = pty.openpty()
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        project.git("remote", "add", "origin", f"{scheme}://127.0.0.1:{server.server_port}/a.git")
        done = subprocess.run(
            [sys.executable, "-P", "-m", "bot", "compare", commits[0], ABSENT],
            cwd=project.root,
            stdin=other_end,
            capture_output=True,
            text=True,
            timeout=120,
            start_new_session=True,
            preexec_fn=lambda: Path(os.ttyname(0)).open().close(),  # makes it the controlling terminal
        )
        server.shutdown()
    os.close(terminal)
    os.close(other_end)
    assert (done.returncode, "which may ask for a password" in done.stderr) == (2, True)
