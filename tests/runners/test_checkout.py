"""Submodules and Git LFS, with the real programs."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from runners.checkout import check_out
from runners.errors import SetupError
from runners.git import Repository
from runners.revisions import Version, working_tree
from tests import tools
from tests.project import Project, rows

LOCAL = ("-c", "protocol.file.allow=always")


def files_of(project, commit=None):
    repository = Repository(project.root)
    version = Version(commit) if commit else working_tree(repository)
    return check_out(repository, version, Path(tempfile.mkdtemp(), "side"))


def repository(folder, files):
    folder.mkdir()
    made = Project(folder)
    made.git("init", "--initial-branch=main")
    made.commit(files)
    return made


@pytest.fixture
def commits(project, tmp_path):
    """Two commits that differ in a submodule, which has one of its own."""
    repository(tmp_path / "inner", {"deep": "deep"})
    library = repository(tmp_path / "library", {"version": "1"})
    library.git(*LOCAL, "submodule", "add", "../inner", "inner")
    library.commit()
    project.git(*LOCAL, "submodule", "add", "../library", "third party/lib")
    project.git(*LOCAL, "submodule", "update", "--init", "--recursive")
    old = project.commit()
    library.commit({"version": "2"})
    project.git(*LOCAL, "submodule", "update", "--remote")
    return old, project.commit()


def test_each_side_gets_its_own_submodules_and_the_working_tree_its_edits(project, commits):
    project.write({"third party/lib/version": "edited"})
    sides = [files_of(project, commit) / "third party/lib" for commit in (*commits, None)]
    assert [(side / "version").read_text() for side in sides] == ["1", "2", "edited"]
    assert [(side / "inner/deep").read_text() for side in sides] == ["deep"] * 3
    assert (project.root / "third party/lib/version").read_text() == "edited"


def test_a_clone_without_its_submodules_fetches_them_as_git_would(project, commits, tmp_path, monkeypatch):
    project.git("clone", project.root, tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    with pytest.raises(SetupError, match=r"'third party/lib' is at commit .*git submodule update"):
        files_of(clone, commits[0])  # git lets no commit name a local path, unless the user allows it
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    sides = [files_of(clone, commit) / "third party/lib" for commit in (commits[0], None)]
    assert [(side / "version").read_text() + (side / "inner/deep").read_text() for side in sides] == ["1deep", "2deep"]
    assert not list((clone.root / "third party/lib").iterdir())


def test_a_submodule_that_is_never_updated_is_left_out(project, commits):
    project.git("config", "--file", ".gitmodules", "submodule.third party/lib.update", "none")
    assert not (files_of(project, project.commit()) / "third party/lib/version").exists()


@pytest.fixture
def with_lfs(project, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tools.program('git-lfs').parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    project.git("lfs", "install", "--skip-repo")
    project.git("lfs", "track", "*.bin")
    settings = "[subject]\ncommand = ['cat', '{model}']\n" + rows("one", keys="model = 'model.bin'")
    old = project.commit({"model.bin": "old weights", "pacebot.toml": settings})
    project.commit({"model.bin": "new weights"})
    assert project.git("show", f"{old}:model.bin").startswith("version https://git-lfs")
    return old


def test_git_lfs_gives_an_older_commit_its_file_even_if_that_must_be_fetched(project, with_lfs, tmp_path):
    project.git("clone", project.root.as_uri(), tmp_path / "clone")
    assert (files_of(Project(tmp_path / "clone"), with_lfs) / "model.bin").read_text() == "old weights"
    project.commit({".gitattributes": None, "model.bin": None})
    assert (files_of(project, with_lfs) / "model.bin").read_text() == "old weights"


def test_a_git_lfs_file_that_is_nowhere_is_an_error(project, with_lfs):
    shutil.rmtree(project.root / ".git/lfs/objects")
    with pytest.raises(SetupError, match=r"model\.bin"):
        files_of(project, with_lfs)


def test_a_pointer_is_never_measured(project, with_lfs, monkeypatch):
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    done = project.pacebot("compare", with_lfs, "HEAD")
    assert (done.returncode, "model.bin is a Git LFS pointer" in done.stderr) == (2, True)
