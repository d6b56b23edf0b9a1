"""Checks this install of Pacebot: its Python, its dependencies' versions, and what `import compiler` gives."""

import platform
import subprocess
import sys
import sysconfig
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from bot.cli.init.distribution import PACEBOT_ROOT, project_metadata

LOCATE_COMPILER = """import importlib.util
if spec := importlib.util.find_spec("compiler"):
    print(next(iter(spec.submodule_search_locations or [spec.origin])))"""


@dataclass(frozen=True)
class Installation:
    version: str
    root: Path
    python: str
    is_python_supported: bool
    conflicts: dict[str, str]  # the installed version of each requirement that it does not meet
    compiler: Path | None  # what `import compiler` finds in the current directory


def check_installation() -> Installation:
    project, conflicts = project_metadata(), {}
    is_supported = platform.python_version() in SpecifierSet(project["requires-python"])
    for need in map(Requirement, project["dependencies"]):
        with suppress(metadata.PackageNotFoundError):  # the scripts install only what a command needs
            if not need.specifier.contains(found := metadata.version(need.name), prereleases=True):
                conflicts[str(need)] = found
    compiler = subprocess.run([sys.executable, "-c", LOCATE_COMPILER], capture_output=True, text=True).stdout.strip()
    return Installation(
        project["version"],
        PACEBOT_ROOT,
        sys.executable,
        is_supported and not sysconfig.get_config_var("Py_GIL_DISABLED"),
        conflicts,
        Path(compiler).resolve() if compiler else None,
    )
