"""A side's own Python environment, so that a changed dependency is measured."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

from runners.errors import SetupError
from runners.launch import subject_environment

LOG_CHARACTERS = 1500
WITH_NUMPY = "python -c 'import numpy' 2>/dev/null || python -m pip install --quiet numpy"  # all that a worker needs


def make_environment(command: str, checkout: Path, folder: Path) -> Path:
    """Run a shell command in the checkout with a fresh virtual environment active; return its Python."""
    venv.create(folder, with_pip=True, symlinks=True)
    env = subject_environment() | activation(folder)
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", f"({command}\n)\n{WITH_NUMPY}"],
        cwd=checkout,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    print(done.stdout, end="", file=sys.stderr)
    if done.returncode:
        raise SetupError(f"Installing the {checkout.name}'s dependencies failed.\n{done.stdout[-LOG_CHARACTERS:]}")
    return folder / "bin" / "python"


def activation(folder: Path) -> dict[str, str]:
    return {"VIRTUAL_ENV": str(folder), "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}


def holds_local_code(python: Path) -> bool:
    """Whether anything in that environment was installed from a folder, as a checkout is."""
    origins = python.parent.parent.glob("lib/*/site-packages/*.dist-info/direct_url.json")
    return any("dir_info" in json.loads(origin.read_bytes()) for origin in origins)
