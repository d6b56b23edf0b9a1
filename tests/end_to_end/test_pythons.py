"""Installs a fresh copy of Pacebot on the oldest and the newest Python, and compares two commits of the compiler."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from bot.cli.init.distribution import action_files
from tests.support import tools
from tests.support.project import ROOT, chain_model, rows


@pytest.mark.slow  # but .ci/run runs it
@pytest.mark.parametrize("version", ["3.11", "3.14"])
def test_the_scripts_install_pacebot_and_it_compares(project, tmp_path, monkeypatch, version):
    if sys.version.startswith(f"{version}."):
        pytest.skip("all the other tests run on this Python")
    copy = tmp_path / "pacebot"
    for name, content in action_files().items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_bytes(content)
    monkeypatch.setenv("PATH", str(tools.package("python", version) / "bin"), prepend=os.pathsep)
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)
    subprocess.run(["bash", copy / "scripts/install", "--only", "measure"], check=True)

    shutil.copytree(ROOT / "compiler", project.root / "compiler", ignore=shutil.ignore_patterns("__pycache__"))
    chain_model(project.root / "chain.onnx", layers=1)
    project.commit({"pacebot.toml": rows("chain", keys="model = 'chain.onnx'")})
    command = [copy / ".venv/bin/pacebot", "compare", "HEAD", "--row=chain", "--json", tmp_path / "result.json"]
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    shutil.rmtree(copy)  # a gigabyte

    assert "Warning" not in done.stderr
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads((tmp_path / "result.json").read_text())
    assert f'"python": "{version}.' in json.dumps(result)
    assert result["rows"][0]["pairs"] and result["rows"][0]["rate_head"] > 0
