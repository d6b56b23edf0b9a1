"""Makes `import compiler` give the bundled compiler, where nothing else has that name.

`pacebot.pth` imports this file in every Python of the environment, so it imports nothing that is not loaded already.
"""
# ruff: noqa: PTH120

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


class CompilerFallback:
    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "compiler":
            return None
        from importlib.machinery import PathFinder

        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        if any(finder.find_spec(name, None) for finder in later if hasattr(finder, "find_spec")):
            return None
        if spec := PathFinder.find_spec(name, [os.path.dirname(os.path.dirname(__file__))]):
            spec.loader_state = "bundled"  # for the import hook in runners/standalone/startup/
        return spec


sys.meta_path.append(CompilerFallback())
