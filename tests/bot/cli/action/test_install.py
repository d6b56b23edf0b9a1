"""Tests how the action installs Pacebot on a runner: from hashed wheels, with no token and no build."""

import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import tomllib
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.project import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
STEPS = {step["name"]: step for step in yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]}


def pins(path):
    return {canonicalize_name(name): pin for name, pin in re.findall(r"^([\w.-]+)==(\S+)", path.read_text(), re.M)}


def locked(*groups):
    return {name: pin for group in groups for name, pin in pins(ROOT / f"locks/{group}.txt").items()}


def test_the_locks_hold_every_dependency_at_the_version_of_the_constraints():
    for name, needs in ({"base": PROJECT["dependencies"]} | PROJECT["optional-dependencies"]).items():
        found = locked("base", "measure", "history", name)
        assert all(found[canonicalize_name(need.name)] in need.specifier for need in map(Requirement, needs))
    assert pins(ROOT / "constraints.txt").items() <= locked("uv", "base", "measure", "history", "cuda", "test").items()


@pytest.mark.parametrize(
    ("groups", "modules"),
    [
        (["base"], "bot.cli.action.__main__, scipy.special, scipy.cluster.hierarchy"),
        (["base", "measure"], "bot.cli.demo, bot.cli.doctor.family_worker, bot.cli.model.export, compiler.cpu.build"),
        (["base", "history"], "bot.history.nightly.issue_sync, bot.history.dashboard.site"),
    ],
)
def test_a_job_imports_nothing_that_it_does_not_install(groups, modules):
    absent = locked("measure", "history", "cuda", "test").keys() - locked(*groups).keys()
    hidden = [name for name, owners in packages_distributions().items() if {*map(canonicalize_name, owners)} <= absent]
    assert "numba" in hidden or "pandas" in hidden
    script = f"import sys; sys.modules.update(dict.fromkeys({hidden})); import {modules}"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


class Checkout:
    """The real scripts, with locks of tiny packages, and an index on loopback that pip is set to use."""

    def __init__(self, folder):
        self.root, self.index, self.requests = folder / "a clone", folder / "index", []
        for name in ("launcher", "scripts"):
            shutil.copytree(ROOT / name, self.root / name)
        shutil.copy(ROOT / "pyproject.toml", self.root)
        for name in ("locks", "bot"):
            (self.root / name).mkdir()
        (self.root / "bot/__main__.py").write_text(
            "import sys, light, importlib.metadata as m; print(sys.argv[1:], m.version('pacebot'))"
        )
        uv = shutil.which("uv", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        script = f'#!/bin/sh\n[ -z "$GITHUB_TOKEN$BREAK_UV" ] && exec "{uv}" "$@"'
        self.publish("uv", "uv", {"uv-1.data/scripts/uv": script})
        self.publish("base", "light", {"light.py": ""})
        self.publish("measure", "numba", {"numba/__init__.py": "raise SystemExit(9)", "numba/tests/slow.py": ""})
        self.publish("history", "pandas", {"pandas.py": ""})

    def publish(self, group, name, files, suffix="-py3-none-any.whl", digest=None):
        notes = f"{name}-1.dist-info"
        files = files | {f"{notes}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"}
        files[f"{notes}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        files[f"{notes}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{notes}/RECORD"))
        shutil.rmtree(self.index / name, ignore_errors=True)
        (self.index / name).mkdir(parents=True)
        with zipfile.ZipFile(file := self.index / name / f"{name}-1{suffix}", "w") as archive:
            for path, text in files.items():
                (entry := zipfile.ZipInfo(path)).external_attr = 0o100755 << 16
                archive.writestr(entry, text)
        digest = digest or hashlib.sha256(file.read_bytes()).hexdigest()
        (self.root / f"locks/{group}.txt").write_text(f"{name}==1 --hash=sha256:{digest}")

    def run(self, script, *arguments, **more):
        env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "GITHUB_TOKEN": "x", "UV_NO_INDEX": "1"}
        env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": self.url, "PIP_NO_CACHE_DIR": "1"} | more
        return subprocess.run([self.root / "scripts" / script, *arguments], env=env, capture_output=True, text=True)

    def has(self, pattern):
        return any(self.root.glob(f".venv/lib/*/site-packages/{pattern}"))


@pytest.fixture
def checkout(tmp_path):
    made = Checkout(tmp_path)

    class Index(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            made.requests.append((self.headers["User-Agent"].partition("/")[0], self.path))

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Index, directory=made.index)) as server:
        made.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield made
        server.shutdown()


def test_each_job_adds_what_it_needs_from_pips_index_and_passes_on_no_token(checkout):
    assert checkout.run("action", "install", PACEBOT_INPUT_STEP="report", PACEBOT_INPUT_TARGET="cuda").returncode == 0
    assert (checkout.has("light.py"), checkout.has("numba"), checkout.has("pandas.py")) == (True, False, False)
    assert {path for client, path in checkout.requests if client == "pip"} == {"/uv/", "/uv/uv-1-py3-none-any.whl"}
    assert "inputs.token" not in str(STEPS["Install"])

    assert checkout.run("pacebot", "demo", "a b").stdout == f"['demo', 'a b'] {PROJECT['version']}\n"
    assert checkout.has("numba/__pycache__/__init__.*.pyc")
    assert not (checkout.has("numba/tests/__pycache__") or checkout.has("pandas.py"))

    assert "Trying pip" in checkout.run("pacebot", "history", BREAK_UV="1").stderr
    assert checkout.has("pandas.py")
    assert checkout.run("install").stderr == ""
    assert "There is no group 'cdua'" in checkout.run("install", "cdua").stderr


def test_only_a_wheel_with_the_locked_hash_is_installed(checkout):
    checkout.publish("base", "light", {"light.py": ""}, digest="0" * 64)
    tampered = checkout.run("install", "--only")
    checkout.publish("base", "light", {"light-1/setup.py": f"open('{checkout.root}/built', 'w')"}, suffix=".zip")
    source = checkout.run("install", "--only")
    for done, words in ((tampered, "DO NOT MATCH THE HASHES"), (source, "No matching distribution")):
        assert (done.returncode, words in done.stderr, "Could not set up" in done.stderr) == (2, True, True)
    assert not (checkout.has("light.py") or (checkout.root / "built").exists())


def programs(folder, **scripts):
    """A PATH that has only these shell scripts, and what scripts/install needs besides a Python."""
    folder.mkdir()
    for name in {"bash", "dirname", "realpath", "uname"} - scripts.keys():
        (folder / name).symlink_to(shutil.which(name))
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}")
        (folder / name).chmod(0o755)
    return str(folder)


def python_that(change):
    """Stands in for another Python, as far as `python -I -S -c CODE ARGUMENT` can tell."""
    return f'exec {sys.executable} -c "import sys, sysconfig, platform; {change}\n$4" "$5"'


@pytest.mark.parametrize(
    "change",
    [
        "sys.version_info = (3, 10, 0)",
        "sys.version_info = (3, 15, 0)",
        "sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1",
        "platform.machine = lambda: 'emulated'",
    ],
)
def test_a_python_without_wheels_is_passed_over_for_a_runners_other_one(checkout, tmp_path, change):
    path = programs(tmp_path / "path", python3=python_that(change))
    alone = checkout.run("install", "cdua", PATH=path)
    assert (alone.returncode, "CPython 3.11 to 3.14" in alone.stderr, alone.stderr.count("\n")) == (2, True, 1)
    (other := tmp_path / "tools/Python/3.12.1/x64/bin/python3").parent.mkdir(parents=True)
    other.symlink_to(Path(sys.executable).resolve())
    assert "no group 'cdua'" in checkout.run("install", "cdua", PATH=path, RUNNER_TOOL_CACHE=tmp_path / "tools").stderr


@pytest.mark.parametrize(
    ("system", "words"), [("Darwin x86_64", "Intel Macs"), ("MINGW64_NT-10.0 x86_64", "WSL"), ("Linux s390x", "s390x")]
)
def test_a_system_without_wheels_gets_one_line(checkout, tmp_path, system, words):
    done = checkout.run("pacebot", "demo", PATH=programs(tmp_path / "path", uname=f"echo {system}"))
    assert (done.returncode, words in done.stderr, done.stderr.count("\n")) == (2, True, 1)


@pytest.mark.slow
def test_the_driver_decides_which_cuda_is_installed(checkout, tmp_path):
    for group in ("cuda", "cuda12"):
        checkout.publish(group, f"for{group}", {f"for{group}.py": ""})
    for version, is_old in ((12090, True), (13000, False)):
        source = f"int cuDriverGetVersion(int *version) {{ *version = {version}; return 0; }}"
        subprocess.run(["cc", "-shared", "-xc", "-", "-o", tmp_path / "libcuda.so.1"], input=source.encode())
        assert checkout.run("install", "--only", "cuda", LD_LIBRARY_PATH=tmp_path).returncode == 0
        assert (checkout.has("forcuda12.py"), checkout.has("forcuda.py")) == (is_old, not is_old)


@pytest.mark.parametrize("name", [name for name, step in STEPS.items() if "scripts/action" in step.get("run", "")][1:])
def test_a_cancel_reaches_python(tmp_path, name):
    """GitHub writes the step to a file, and signals only the shell that runs it."""
    (python := tmp_path / "python").write_text("#!/bin/sh\necho $$\nexec cat")
    python.chmod(0o755)
    (tmp_path / "step.sh").write_text(STEPS[name]["run"])
    env = os.environ | {"GITHUB_ACTION_PATH": str(ROOT), "PACEBOT_PYTHON": str(python)}
    command = ["bash", "--noprofile", "--norc", "-e", "-o", "pipefail", tmp_path / "step.sh"]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as step:
        assert int(step.stdout.readline()) == step.pid
        step.terminate()
        assert step.wait() == -signal.SIGTERM
