"""Each side runs its own checkout, however the subject is installed beside it."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from bot.errors import UserError
from tests.project import ROOT, SUBJECT, adapter, rows

ADAPTER = adapter(load="from compiler import version, optional\nself.fingerprint = f'{version.NAME} {optional.NAME}'")
# Editable installs come as a path in a .pth file, or as an import hook that also supplies missing submodules.
EDITABLE_HOOK = """
import sys
from importlib.machinery import PathFinder
class Hook:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name.partition(".")[0] == "compiler":
            return PathFinder.find_spec(name, ["/".join([{root!r}, *name.split(".")[:-1]])])
sys.meta_path.append(Hook)
"""


def package(name, optional=True):
    files = {"compiler/__init__.py": "", "compiler/adapter.py": ADAPTER, "compiler/version.py": f"NAME = '{name}'"}
    return files | {"compiler/optional.py": f"NAME = '{name}'" if optional else None}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT], check=True, capture_output=True
    )
    return next(folder.glob("*.whl"))


def environment(folder):
    """An empty environment that borrows our dependencies, but not our .pth files and so not our Pacebot."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin/python", site


@pytest.mark.parametrize("install", ["wheel", "editable path", "editable hook"])
def test_each_side_runs_its_own_checkout(project, tmp_path, monkeypatch, request, install):
    project.write({"pacebot.toml": rows("tiny")})
    base, head = project.commit(package("base")), project.commit(package("head"))
    deleted = project.commit(package("head", optional=False))
    project.write(package("installed"))
    python, site = environment(tmp_path / "venv")
    monkeypatch.delenv("PYTHONPATH")
    if install == "wheel":
        options = ["--no-deps", "--no-index", "--target", site, request.getfixturevalue("wheel")]
        subprocess.run([sys.executable, "-m", "pip", "install", *options], check=True, capture_output=True)
        (site / "compiler/optional.py").write_text("NAME = 'installed'")
    else:
        (site / "hook.py").write_text(EDITABLE_HOOK.format(root=str(project.root)))
        (site / "editable.pth").write_text(f"{project.root if 'path' in install else 'import hook'}\n{ROOT}\n")

    def compare(*revisions):
        done = project.pacebot("compare", *revisions, "--budget=1ms", "--json", tmp_path / "r.json", python=python)
        assert "Traceback" not in done.stderr
        return done.returncode, json.loads((tmp_path / "r.json").read_text())["rows"][0]

    status, row = compare(base, head)
    assert (status, row["base"]["fingerprint"], row["head"]["fingerprint"]) == (0, "base base", "head head")
    status, row = compare(head, deleted)
    assert (status, row["speed"]) == (1, "error")
    assert "cannot import name 'optional'" in row["head"]["message"]


def test_a_package_that_one_side_lacks_is_not_supplied_by_the_environment(project, monkeypatch):
    project.write({"src/engine/__init__.py": ""})
    base = project.start_with(adapter(load="import engine"))
    head = project.commit({"src/engine/__init__.py": None})
    project.write({"src/engine/__init__.py": ""})
    monkeypatch.setenv("PYTHONPATH", str(project.root / "src"))
    (row,) = project.compare(base, head).rows
    assert row.base.status == "ran"
    assert "No module named 'engine' in this side's checkout" in row.head.message


def test_a_side_without_settings_borrows_the_adapter_but_runs_its_own_code(project):
    base = project.commit({"engine.py": "NAME = 'base'"})
    load = "import engine\nself.fingerprint = engine.NAME + ' ' + Path(__file__).with_name('engine.py').read_text()"
    project.commit({"engine.py": "NAME = 'head'", "bench.py": adapter(load=load), "pacebot.toml": SUBJECT + rows("a")})
    (row,) = project.compare(base, "HEAD").rows
    assert (row.base.fingerprint, row.head.fingerprint) == ("base NAME = 'base'", "head NAME = 'head'")


def test_the_head_starts_from_the_bases_cache_and_leaves_it_alone(project):
    load = """
        note = Path(os.environ["PACEBOT_CACHE"], "note")
        self.fingerprint = note.read_text() if note.exists() else "nothing"
        note.write_text("from the %s")"""
    project.start_with(adapter(load=load % "base"))
    project.write({"bench.py": adapter(load=load % "head")})
    first, second = (project.compare(pairs=0).rows[0] for _ in range(2))
    assert (first.base.fingerprint, first.head.fingerprint) == ("nothing", "from the base")
    assert (second.base.fingerprint, second.head.fingerprint) == ("from the base", "from the base")


def test_a_subject_that_is_installed_from_deeper_in_the_tree_stops_the_run(project, monkeypatch):
    project.write({"python/engine/__init__.py": "", ".gitignore": "vendor", "vendor/library.py": ""})
    project.start_with(adapter(load="import engine, library"))
    monkeypatch.setenv("PYTHONPATH", f"{project.root / 'python'}:{project.root / 'vendor'}")
    with pytest.raises(UserError, match=r"The base imported .*python/engine/__init__\.py") as refusal:
        project.compare("HEAD", pairs=0)
    advice = str(refusal.value).partition("as in ")[2].removesuffix(".")
    project.start_with(adapter(load=f"{advice}; import engine, library"))
    assert project.compare("HEAD", pairs=0).rows[0].accuracy == "passed"
