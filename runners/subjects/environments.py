"""Creates a side's own Python environment, so that a changed dependency is measured.

`make_environment` creates an empty one. A layer is a virtual environment that also sees the packages of the Python
beneath it; `runners/standalone/venv_layer.py` builds those.
"""

import json
import os
import shutil
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

from runners import standalone
from runners.errors import SetupError
from runners.host.unattended import run_unattended
from runners.process.launch import STARTUP, Launch, subject_environment
from runners.process.tree import RUN_ID, TREE_ID_VARIABLE

LOG_CHARACTERS = 1500
ENSURE_NUMPY = "python -c 'import numpy' 2>/dev/null || python -m pip install --quiet numpy"  # all that a worker needs


def make_environment(command: str, checkout: Path, folder: Path) -> Path:
    """Run a shell command in the checkout with a fresh virtual environment active; return its Python."""
    if reason := why_no_environments():
        raise SetupError(reason)
    venv.create(folder, with_pip=True, symlinks=True)
    env = subject_environment() | activation_variables(folder) | {TREE_ID_VARIABLE: RUN_ID}
    done = run_unattended(
        ["bash", "-eo", "pipefail", "-c", f"({command}\n)\n{ENSURE_NUMPY}"],
        cwd=checkout,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    print(done.stdout, end="", file=sys.stderr)
    if done.returncode:
        raise SetupError(
            f"Installing the {checkout.name}'s dependencies failed. Give this machine what the install command needs, "
            f"such as the network, or change the command.\n{done.stdout[-LOG_CHARACTERS:]}"
        )
    return folder / "bin" / "python"


def why_no_environments() -> str | None:
    """Debian and Ubuntu leave the module that installs pip out of their Python."""
    if find_spec("ensurepip"):
        return None
    return "This Python cannot make an environment for each side, as it lacks ensurepip. Install python3-venv."


def activation_variables(folder: Path) -> dict[str, str]:
    return {"VIRTUAL_ENV": str(folder), "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}


def holds_local_code(python: Path) -> bool:
    """Return whether any package in that environment was installed from a local folder, such as a checkout."""
    origins = python.parent.parent.glob("lib/*/site-packages/*.dist-info/direct_url.json")
    return any("dir_info" in json.loads(origin.read_bytes()) for origin in origins)


def create_layer(launch: Launch, folder: Path) -> Launch:
    """Put a new layer over the Python on the PATH, and activate it. A wrapper's Python cannot be layered."""
    python = _python_on_path(launch)
    if not python:
        return launch
    command = [python, str(standalone.FOLDER / "venv_layer.py"), str(folder), str(STARTUP)]
    env = {
        name: value for name, value in launch.environment().items() if name not in ("PACEBOT_OWN_CODE", "PYTHONPATH")
    }
    if subprocess.run(command, cwd=launch.folder, env=env, stdin=subprocess.DEVNULL, capture_output=True).returncode:
        return launch  # it may be Python 2, for example, which the build may never call
    return activate_layer(launch, folder)


def activate_layer(launch: Launch, folder: Path) -> Launch:
    active = {"VIRTUAL_ENV": str(folder)} if "VIRTUAL_ENV" in launch.environment() else {}
    return launch.with_first_on_path(folder / "bin").with_env(active)


def is_layer(prefix: Path) -> bool:
    return (prefix / "beneath").is_file()


def has_packages(layer: Path) -> bool:
    return len(list(layer.glob("lib/*/site-packages/*"))) > 1  # every layer has one .pth file


def python_has_install_of(launch: Launch, tree: Path) -> bool:
    """Return whether the Python on the PATH has anything installed from that folder, editable or not."""
    python = _python_on_path(launch)
    homes = [Path(python).parent.parent, Path.home() / ".local"] if python else []
    return any(has_install_of(home, tree) for home in homes)


def has_install_of(prefix: Path, tree: Path) -> bool:
    patterns = [f"lib/*/*-packages/{name}" for name in ("*.pth", "*.dist-info/direct_url.json")]
    files = (file for pattern in patterns for file in prefix.glob(pattern))
    names = bytes(tree).lower(), tree.as_uri().encode().lower()  # macOS ignores their case
    return any(name in text for text in (file.read_bytes().lower() for file in files) for name in names)


def _python_on_path(launch: Launch) -> str | None:
    path = launch.environment().get("PATH")
    found = None if launch.wrapper else shutil.which("python", path=path) or shutil.which("python3", path=path)
    return None if not found or Path(found).is_relative_to(launch.folder) else found
