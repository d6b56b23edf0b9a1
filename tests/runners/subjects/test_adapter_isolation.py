"""Tests that an adapter runs its own side's checkout, however the subject is installed beside it."""

import json
import subprocess
import sys

import pytest

from bot.core.errors import UserError
from runners.host.caches import side_cache
from runners.subjects.sides import DEFAULT_ADAPTER, adapter_declares
from tests.support.clone import Clone, Edit, make_clone
from tests.support.project import ROOT, SUBJECT, adapter, rows
from tests.support.wheel import environment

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
        (site / "_pacebot/compiler/optional.py").write_text("NAME = 'installed'")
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


def test_an_adapters_package_finds_the_version_that_an_install_wrote(project):
    project.write({"src/engine/__init__.py": "", "src/engine/_version.py": "NAME = '1'", ".gitignore": "_version.py"})
    project.start_with(adapter(load="from engine._version import NAME; self.fingerprint = NAME"))
    assert project.compare("HEAD", pairs=0).rows[0].base.fingerprint == "1"


def test_a_side_without_settings_borrows_the_adapter_but_runs_its_own_code(project):
    base = project.commit({"engine.py": "NAME = 'base'"})
    load = "import engine\nself.fingerprint = engine.NAME + ' ' + Path(__file__).with_name('engine.py').read_text()"
    project.commit({"engine.py": "NAME = 'head'", "bench.py": adapter(load=load), "pacebot.toml": SUBJECT + rows("a")})
    (row,) = project.compare(base, "HEAD").rows
    assert (row.base.fingerprint, row.head.fingerprint) == ("base NAME = 'base'", "head NAME = 'head'")


@pytest.mark.parametrize("method", ["forkserver", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_process_that_is_not_forked_runs_its_sides_adapter(project, method):
    load = f"""
        import concurrent.futures, multiprocessing
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("{method}")) as pool:
            self.fingerprint = pool.submit(whose).result()"""
    project.start_with(adapter(load=load) + "def whose(): return 'base'")
    project.write({"bench.py": adapter(load=load) + "def whose(): return 'head'"})
    (row,) = project.compare(pairs=0).rows
    assert (row.base.fingerprint, row.head.fingerprint) == ("base", "head")


NOTE = """
    note = Path(os.environ["PACEBOT_CACHE"], "note")
    self.fingerprint = note.read_text() if note.exists() else "nothing"
    note.write_text("from the %s")"""


@pytest.mark.parametrize(("line", "key"), [("SHARE_CACHE = True", ""), ("", "share_cache = true\n")])
def test_a_head_that_asks_starts_from_the_bases_cache_and_leaves_it_alone(project, line, key):
    project.start_with(adapter(load=NOTE % "base") + line, tables=key + rows("tiny"))
    project.write({"bench.py": adapter(load=NOTE % "head") + line})
    (row,) = project.compare(pairs=0).rows
    assert (row.base.fingerprint, row.head.fingerprint) == ("nothing", "from the base")
    assert (side_cache("base") / "note").read_text() == "from the base"


def test_a_file_under_a_fixed_name_reaches_no_other_side_row_or_run(project):
    project.start_with(adapter(load=NOTE % "past"), tables=rows("one", "two"))
    found = [row for _ in range(2) for row in project.compare("HEAD", pairs=0).rows]
    assert {side.fingerprint for row in found for side in (row.base, row.head)} == {"nothing"}


def test_the_bundled_compiler_shares_its_cache():
    assert adapter_declares(ROOT / DEFAULT_ADAPTER, "SHARE_CACHE")


def test_a_file_that_is_loaded_from_the_working_tree_by_its_path_stops_the_run(project):
    load = f"""
        import importlib.machinery as machinery
        machinery.SourceFileLoader("engine", "{project.root}/deep/engine.py").load_module()"""
    project.write({"deep/engine.py": ""})
    project.start_with(adapter(load=load))
    with pytest.raises(UserError, match=r"The base imported .*deep/engine\.py"):
        project.compare("HEAD", pairs=0)


def test_pacebot_can_measure_the_checkout_that_it_runs_from(project, tmp_path):
    folder = make_clone(ROOT, tmp_path / "pacebot").folder
    bench = adapter(load="import multiprocessing")  # which lists the worker's file under a second name
    clone = Clone(folder, source=folder)
    commit = clone.commit(Edit("bench.py", "", bench), Edit("pacebot.toml", "", SUBJECT + rows("tiny")))
    (row,) = clone.compare(commit, "--budget=1ms").result["rows"]
    assert (row["base"]["status"], row["head"]["status"]) == ("ran", "ran")
