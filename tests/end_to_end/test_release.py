"""Makes a release of a clone with `scripts/release`, and installs it as a tool."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bot.cli.init.distribution import project_metadata
from tests.support.clone import make_clone
from tests.support.project import ROOT, Project

VERSION = project_metadata()["version"]


@pytest.fixture
def clone(project, tmp_path):
    made = Project(make_clone(ROOT, tmp_path / "pacebot").folder)
    made.git("config", "remote.origin.url", "git@github.com:test/pacebot.git")
    made.git("update-ref", "-d", f"refs/tags/v{VERSION}")
    return made


def release(clone):
    return subprocess.run([clone.root / "scripts/release"], capture_output=True, text=True)


def test_a_release_is_one_commit_that_the_changelog_describes(clone):
    clone.write({"CHANGELOG.md": f"## Unreleased\n## {VERSION}\n"})
    assert "Commit or stash" in release(clone).stderr
    clone.commit()
    assert "The first section of CHANGELOG.md" in release(clone).stderr
    clone.git("tag", f"v{VERSION}")
    clone.commit({"CHANGELOG.md": f"## {VERSION}\n"})
    assert "is on another commit" in release(clone).stderr
    assert not (clone.root / "dist").exists()


@pytest.mark.slow
def test_the_wheel_installs_as_a_tool_and_the_ref_pins_the_workflows(clone, project, tmp_path, monkeypatch):
    commit = clone.commit({"CHANGELOG.md": f"## {VERSION}\n"})
    clone.write({"bot/untracked.py": ""})
    wheel, ref = (line.split()[1] for line in release(clone).stdout.splitlines()[:2])
    assert (ref, clone.git("rev-parse", f"v{VERSION}^{{commit}}")) == (f"test/pacebot@{commit}", commit)

    monkeypatch.delenv("PYTHONPATH")
    for name, folder in (("UV_TOOL_DIR", "tools"), ("UV_TOOL_BIN_DIR", "bin")):
        monkeypatch.setenv(name, str(tmp_path / folder))
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "tool", "install", "--system-certs", "-p", sys.executable, clone.root / wheel], check=True)
    shutil.rmtree(clone.root)
    assert not list(tmp_path.glob("tools/pacebot/lib/*/site-packages/_pacebot/bot/untracked.py"))

    project.start_with()
    for arguments in (["init", "--action", ref], ["compare", "HEAD", "--budget=1ms"]):
        subprocess.run([tmp_path / "bin/pacebot", *arguments], cwd=project.root, check=True)
    assert f"uses: {ref}" in (project.root / ".github/workflows/pacebot.yml").read_text().replace('"', "")
