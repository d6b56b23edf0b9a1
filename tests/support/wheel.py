"""Builds Pacebot's wheel, and makes virtual environments to install it in."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.support.project import ROOT


def build_wheel(folder):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT], check=True, capture_output=True
    )
    return next(folder.glob("*.whl"))


def environment(folder, wheel=None):
    """Makes an environment that borrows our dependencies, but not our .pth files and so not our Pacebot.

    Returns its Python and its site-packages.
    """
    venv.create(folder, symlinks=True)
    python, site = folder / "bin/python", Path(sysconfig.get_path("purelib", vars={"base": folder}))
    if wheel:  # before pip can see the Pacebot among our dependencies
        install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel]
        subprocess.run(install, check=True, capture_output=True)
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return python, site
