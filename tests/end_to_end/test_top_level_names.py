"""Tests that a subject's own `bot`, `compiler`, `runners` and `templates` and an installed Pacebot's never meet."""

import itertools
import json
import subprocess

import pytest

from launcher.start import PACKAGES
from tests.support.project import adapter, chain_adapter, chain_model, rows, says
from tests.support.wheel import environment

SHAPES = {"module": "{}.py", "package": "{}/__init__.py", "namespace": "{}/part.py"}
PLACES = ("checkout", "PYTHONPATH", "installed")
SUBJECTS = {
    "adapter": {
        "bench.py": chain_adapter(load="import probe"),
        "pacebot.toml": "[subject]\nadapter = 'bench.py'\n" + rows("a", keys="model = 'chain.onnx'"),
    },
    "command": {
        "bench.sh": f"python probe.py && {says(1)}",
        "pacebot.toml": "[subject]\ncommand = ['sh', 'bench.sh']\n" + rows("a"),
    },
    "pytest": {
        "test_a.py": "import probe\ndef test_a(benchmark):\n    benchmark.pedantic(int)",
        "pacebot.toml": "[subject]\nharness = 'pytest-benchmark'\npython = 'python'\n",
    },
}
QUICK = ("command", "package", "PYTHONPATH")
# As scikit-build-core's editable installs do, and setuptools' for a namespace package.
CLAIMS = {
    "hook": "import sys, importlib.machinery as m; sys.meta_path.insert(0, type('Hook', (), {{'find_spec': "
    "staticmethod(lambda name, *_, m=m: m.PathFinder.find_spec(name, [{!r}]) if '.' not in name else None)}}))",
    "preloaded": "import sys; sys.path.append({!r}); import bot, compiler, runners, templates",
}


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    return environment(tmp_path_factory.mktemp("venv"), wheel)


@pytest.fixture
def site(installed, project, tmp_path, monkeypatch):
    """A folder of installed packages, which comes after Pacebot's. Their Python is first on the PATH."""
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.setenv("PATH", str(installed[0].parent), prepend=":")
    (installed[1] / "subject.pth").write_text(str(tmp_path / "site-packages"))
    return tmp_path / "site-packages"


def run(project, *command):
    return subprocess.run(command, cwd=project.root, capture_output=True, text=True)


def sources(shape, text, folder=""):
    return {f"{folder}{SHAPES[shape].format(name)}": f"WHOSE = {text!r}" for name in PACKAGES}


@pytest.mark.parametrize(
    ("subject", "shape", "place"),
    [
        pytest.param(*case, marks=() if case == QUICK else pytest.mark.slow)
        for case in itertools.product(SUBJECTS, SHAPES, PLACES)
    ],
)
def test_a_subject_gets_its_own_and_pacebot_still_compares_it(
    project, site, tmp_path, monkeypatch, subject, shape, place
):
    modules = [f"{name}.part" if shape == "namespace" else name for name in PACKAGES]
    probe = f"import {', '.join(modules)}\nwith open('{tmp_path}/seen', 'a') as log:\n"
    probe += "".join(f"    print({module}.WHOSE, file=log)\n" for module in modules)
    chain_model(project.root / "chain.onnx")
    project.commit(SUBJECTS[subject] | {"probe.py": probe} | (sources(shape, "base") if place == "checkout" else {}))
    folder = {"checkout": project.root, "PYTHONPATH": tmp_path / "elsewhere", "installed": site}[place]
    project.write(sources(shape, place, f"{folder}/"))
    if place == "PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", str(folder))

    done = run(project, "pacebot", "compare", "HEAD", "--budget=1ms", "--json", tmp_path / "result.json")

    (row,) = json.loads((tmp_path / "result.json").read_text())["rows"]
    assert (row["base"]["status"], row["head"]["status"]) == ("ran", "ran"), done.stdout + done.stderr
    assert {*(tmp_path / "seen").read_text().split()} == ({"base", place} if place == "checkout" else {place})


@pytest.mark.parametrize("claim", CLAIMS)
def test_no_pth_file_takes_a_name_from_pacebot_or_loses_one_to_it(project, site, installed, claim):
    project.write(sources("package", "theirs"))
    (installed[1] / "subject.pth").write_text(CLAIMS[claim].format(str(project.root)))
    assert run(project, "python", "-P", "-c", "import compiler; print(compiler.WHOSE)").stdout == "theirs\n"
    assert "slim-mobilenet" in run(project, "pacebot", "rows").stdout


def test_a_subjects_pacebot_py_is_not_run_in_place_of_pacebot(project, site, monkeypatch):
    project.write({"pacebot.py": "print('theirs')"})
    monkeypatch.setenv("PYTHONPATH", str(project.root))
    done = run(project, "pacebot", "--version")
    assert (done.stdout.split()[0], done.stderr) == ("pacebot", "")


def test_only_compiler_can_be_imported_and_it_yields_to_a_later_hook(project, site, installed):
    script = f"import importlib.util as u; print([s.origin for n in {PACKAGES} if (s := u.find_spec(n))])"
    assert run(project, "python", "-P", "-c", script).stdout == f"['{installed[1]}/_pacebot/compiler/__init__.py']\n"
    project.write({"compiler.py": ""})
    hook = CLAIMS["hook"].replace("insert(0, ", "append(")
    (installed[1] / "subject.pth").write_text(hook.format(str(project.root)))
    assert run(project, "python", "-P", "-c", script).stdout == f"['{project.root}/compiler.py']\n"


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_the_bundled_compiler_does_not_stand_in_for_one_that_the_head_deleted(project, site, shape):
    own = SHAPES[shape].format("compiler")
    project.commit(SUBJECTS["command"] | {"probe.py": "import compiler", own: ""})
    project.commit({own: None})
    done = run(project, "pacebot", "compare", "HEAD~1", "HEAD", "--budget=1ms")
    assert (done.returncode, "No module named 'compiler'" in done.stdout) == (1, True), done.stdout + done.stderr


@pytest.mark.slow
def test_a_subject_without_one_may_use_the_bundled_compiler(project, site):
    project.start_with(adapter(load="from compiler import compile"))
    done = run(project, "pacebot", "compare", "HEAD", "--budget=1ms")
    assert done.returncode == 0, done.stdout + done.stderr
