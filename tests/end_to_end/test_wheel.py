"""Checks that Pacebot works from its wheel, installed outside the checkout."""

import subprocess
import zipfile

import pytest

from bot.cli.init import distribution
from tests.support.project import chain_model
from tests.support.wheel import environment


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """The environment's Python and site-packages."""
    return environment(tmp_path_factory.mktemp("venv"), wheel)


@pytest.fixture
def pacebot(installed, project, monkeypatch):
    """Runs the installed command, which must succeed, and returns all that it printed."""
    monkeypatch.delenv("PYTHONPATH")

    def run(*arguments):
        command = [installed[0].with_name("pacebot"), *arguments]
        done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_the_wheel_holds_the_whole_action_and_only_under_its_own_name(wheel):
    wanted = {f"_pacebot/{name}" for name in distribution.action_files().keys() - distribution.GIT_FILES.keys()}
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == wanted | {"pacebot.pth", "_pacebot/__init__.py"}


@pytest.mark.slow
def test_doctor_checks_the_installed_compiler(pacebot):
    report = pacebot("doctor", "--target=cpu")
    assert "PASSED" in report and "FAILED" not in report


def test_init_copies_the_whole_action_and_its_settings_work(pacebot, installed, project):
    chain_model(project.root / "chain.onnx")
    pacebot("init")
    copy = project.root / distribution.VENDORED_PATH
    copied = {path.relative_to(copy).as_posix() for path in copy.rglob("*") if path.is_file()}
    assert copied == set(distribution.action_files())
    assert "chain" in pacebot("rows")
    project.write({"compiler/__init__.py": "", "compiler/adapter.py": ""})  # not a version of ours
    report = pacebot("model", "verify", "chain")
    assert "chain: PASSED" in report and f"Using {installed[1]}/_pacebot/compiler" in report


@pytest.mark.zoo
def test_the_demo_finds_its_slowdown(pacebot):
    assert "not recommended to merge" in pacebot("demo")
