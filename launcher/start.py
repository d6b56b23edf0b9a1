"""Starts a process of Pacebot's own: the `pacebot` command, or any module as `python start.py MODULE ARGS`."""

import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("bot", "compiler", "runners", "templates")


class OwnPackageFinder:
    """Finds Pacebot's packages beside this folder. Unlike an entry of `sys.path`, it comes before any import hook."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path or [str(ROOT)]) if _is_ours(name) else None


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] in PACKAGES


def main(module: str = "bot") -> None:
    for name in list(filter(_is_ours, sys.modules)):  # a .pth file may have imported a subject's namespace package
        del sys.modules[name]
    sys.meta_path.insert(0, OwnPackageFinder())
    runpy.run_module(module, run_name="__main__")


if __name__ == "__main__":
    main(sys.argv.pop(1))
