"""Installs an import hook in every Python that a subject starts, to redirect imports to this side's own code.

An editable install, a search path or an installed copy would give both sides the same code. If the side has no copy of
its own, the hook also writes the refusal to a file, because the subject may catch the ImportError.
`runners.subjects.isolation` writes the hook's configuration, the `facts`.

A command's time includes this file, so it imports almost nothing, not even pathlib. Any Python 3 may run it.
"""
# ruff: noqa: PTH110, PTH119, PTH120, PTH121, PTH123, PTH208

import marshal
import os
import site
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION_MODULES = ("_version", "version", "__version__")  # an install writes these, and git ignores them
STANDARD_LIBRARY = os.path.dirname(os.path.realpath(os.__file__))


def _within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder + "/")


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _names_in(folder: str, suffix: str) -> "list[str]":
    walk = os.walk(folder)
    return [
        os.path.relpath(f"{top}/{name}", folder) for top, _, names in walk for name in names if name.endswith(suffix)
    ]


def _site_packages(prefix: str) -> str:
    return f"{prefix}/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"


def _distributions(environment: str) -> "list[str]":
    return [environment + entry for entry in os.listdir(environment) if entry.endswith(".dist-info")]


def _distribution_name(record: str) -> str:
    return os.path.basename(record).partition("-")[0].lower().replace(".", "_")


def _recorded_files(record: str) -> "list[str]":
    lines = _read(f"{record}/RECORD").decode(errors="replace").splitlines()
    return [line.partition(",")[0] for line in lines if "_editable" not in line]


class OwnCodeFinder:
    """A meta path finder that asks the other finders first, and replaces a shared module with the side's own."""

    def __init__(self, facts: "dict[str, Any]") -> None:
        self.facts, self.checkout, self.shared = facts, facts["checkout"], facts["shared"]
        self.real: dict[str, str] = {}
        self.installed: dict[str, tuple[set[str], set[str]]] = {}
        self.replaced: dict[str, list[str]] = {}  # by package: the folders of the shared copy that it replaced

    def own_entry(self, entry: str) -> str:
        """Redirect an entry of sys.path from the shared tree to the side's checkout."""
        name = self._in_shared_tree(self._resolve(entry))
        if name is None or self._is_untracked(name):
            return entry
        return os.path.normpath(f"{self.checkout}/{name}")

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        others = [finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None:
            return self.find_generated(name, path)
        if not (spec.has_location and spec.origin):
            return spec
        folder, file = os.path.split(spec.origin)
        if folder not in self.real:
            self.real[folder] = self._resolve(folder)
        origin = f"{self.real[folder]}/{file}"
        if self._is_own(origin) or (_within(origin, STANDARD_LIBRARY) and "-packages/" not in origin):
            return spec
        if spec.loader_state == "bundled" and self._is_a_sides_name(name):  # from launcher/compiler_fallback.py
            return self._own_copy(spec, origin, is_tracked=True)
        if (in_tree := self._in_shared_tree(origin)) is not None:
            return self._from_shared_tree(spec, origin, in_tree)
        return self._own_copy(spec, origin) if self._is_installed_copy(spec, origin) else spec

    def _resolve(self, path: str) -> str:
        """Follow links, and spell the shared tree as the facts do, since macOS ignores the case of a name."""
        real = os.path.realpath(path)
        if self.shared and _within(real.lower(), self.shared.lower()):
            top = real[: len(self.shared)]
            if os.path.exists(top) and os.path.samefile(top, self.shared):
                return self.shared + real[len(top) :]
        return real

    def _is_own(self, path: str) -> bool:
        return any(_within(path, folder) for folder in self.facts["own"])

    def _is_a_sides_name(self, name: str) -> bool:
        """Return whether any side has such a module, package or namespace package."""
        folders = (f"{side}/{root}/{name}" for side in self.facts["sides"] for root in self.facts["roots"])
        return name in self.facts["packages"] or any(_names_in(folder, ".py") for folder in folders)

    def _in_shared_tree(self, path: str) -> "str | None":
        """Return the path relative to the shared tree, or None. An environment inside the tree is not part of it."""
        if not self.shared or not _within(path, self.shared) or self._is_own(path):
            return None
        name = os.path.relpath(path, self.shared)
        is_python = _within(path, STANDARD_LIBRARY) or path.endswith(".zip")
        return None if is_python or {"site-packages", "dist-packages"} & set(name.split("/")) else name

    def _is_untracked(self, name: str) -> bool:
        return any(_within(name, each) for each in self.facts["untracked"])

    def _from_shared_tree(self, spec: ModuleSpec, origin: str, name: str) -> ModuleSpec:
        in_a_side = any(os.path.exists(f"{side}/{name}") for side in (self.checkout, *self.facts["sides"]))
        if in_a_side or not self._is_untracked(name):
            folder = os.path.dirname(name.rpartition("/__init__.")[0] or name)
            return self._own_copy(spec, origin, f"{self.checkout}/{folder}", is_tracked=True)
        parts = name.split("/")
        if spec.name.rpartition(".")[2] in VERSION_MODULES or set(parts) & set(self.facts["vendored"]):
            return spec
        is_built = name.endswith(".so") or any(_within(name, folder) for folder in self.facts["built"])
        return self._own_copy(spec, origin) if is_built or spec.name in self.facts["packages"] else spec

    def _is_installed_copy(self, spec: ModuleSpec, origin: str) -> bool:
        """A dependency may share a name with one of the subject's folders, so a name alone is not enough."""
        if not self.facts["shares_environment"]:
            return False
        environment, separator, name = origin.rpartition("-packages/")
        environment = environment + separator
        if separator and self._is_of_a_project(environment, name):
            return True
        if spec.name not in self.facts["packages"]:
            return False
        if spec.name in self.facts["published"] and not (separator and self._is_of_a_dependency(environment, name)):
            return True
        is_package = spec.submodule_search_locations is not None
        top = os.path.dirname(origin)
        names = _names_in(top, ".py") if is_package else [os.path.basename(origin)]
        inner = spec.name if is_package else ""
        ours = [f"{side}/{at}/{inner}" for side in self.facts["sides"] for at in self.facts["packages"][spec.name]]
        sources = ((_read(f"{folder}/{name}"), name) for folder in ours for name in names)
        return any(source.strip() and source == _read(f"{top}/{name}") for source, name in sources)

    def _is_of_a_project(self, environment: str, name: str) -> bool:
        """Return whether the file was installed from the shared tree, or has a side's path and a project's name."""
        if environment not in self.installed:
            from_tree, by_name = self.installed[environment] = set(), set()
            for record in _distributions(environment):
                source = _read(f"{record}/direct_url.json")
                if any(f'"{url}"'.encode() in source for url in self.facts["projects"]):
                    from_tree.update(_recorded_files(record))
                elif _distribution_name(record) in self.facts["names"]:
                    by_name.update(_recorded_files(record))
        from_tree, by_name = self.installed[environment]
        own = (f"{side}/{root}/{name}" for side in self.facts["sides"] for root in self.facts["roots"])
        return name in from_tree or (name in by_name and any(map(os.path.exists, own)))

    def _is_of_a_dependency(self, environment: str, name: str) -> bool:
        """Return whether another distribution owns the file, as `evaluate` may beside the subject's src/evaluate.py."""
        others = (each for each in _distributions(environment) if _distribution_name(each) not in self.facts["names"])
        return any(name.encode() in _read(f"{each}/RECORD") and name in _recorded_files(each) for each in others)

    def _own_copy(self, spec: ModuleSpec, origin: str, *first: str, is_tracked: bool = False) -> ModuleSpec:
        """Find the side's own version of the module, looking in the `first` folders before the usual ones."""
        *parents, _ = parts = spec.name.split(".")
        homes = self.facts["packages"].get(parts[0], self.facts["roots"])
        folders = [*first, *("/".join([self.checkout, home, *parents]) for home in homes)]
        own = PathFinder.find_spec(spec.name, [*map(os.path.normpath, folders), *self._in_layer(parents)])
        if own is None or own.origin is None:
            if is_tracked or (parts[0] in self.facts["packages"] and not origin.endswith(".so")):
                raise ModuleNotFoundError(f"No module named '{spec.name}' in this side's checkout", name=spec.name)
            return self._refuse(spec, origin)
        theirs = list(spec.submodule_search_locations or ())
        compiled = [f"{folder}/{name}" for folder in theirs for name in _names_in(folder, ".so")]
        if self.facts["refusals"] and compiled and not _names_in(os.path.dirname(own.origin), ".so"):
            return self._refuse(spec, compiled[0])
        self.replaced[spec.name] = theirs
        return own

    def _in_layer(self, package: "list[str]") -> "list[str]":
        """Return the folder in which `setup` would have installed that package."""
        return ["/".join([_site_packages(self.facts["layer"]), *package])] if self.facts["layer"] else []

    def _refuse(self, spec: ModuleSpec, origin: str) -> ModuleSpec:
        if not self.facts["refusals"]:
            return spec
        with open(self.facts["refusals"], "ab") as file:
            file.write(os.fsencode(origin) + b"\n")
        raise ImportError(f"{origin} was not built from this side's checkout", name=spec.name)

    def find_generated(self, name: str, path: "list[str] | None") -> "ModuleSpec | None":
        """Find a module that the side's package lacks because an install generates it.

        One from this side's `setup` comes first. A shared version module is harmless, but a shared compiled extension
        is refused: without it, the package might silently run a slower fallback.
        """
        package, _, module = name.rpartition(".")
        ours = [each for each in path or () if _within(each, self.checkout)]
        if ours and (own := PathFinder.find_spec(name, self._in_layer(package.split(".")))):
            return own
        folders = [self.shared + each[len(self.checkout) :] for each in ours if self.shared]
        spec = PathFinder.find_spec(name, folders + self.replaced.get(package, []))
        if spec is None or spec.origin is None:
            return None
        in_tree = self._in_shared_tree(spec.origin)
        if in_tree is not None and not self._is_untracked(in_tree):
            return None
        if spec.origin.endswith(".so") and self.facts["refusals"]:
            return self._refuse(spec, spec.origin)
        return spec if module in VERSION_MODULES else None


def _add_layer(folder: str) -> None:
    """Put what `setup` installed before the environment beneath it on sys.path."""
    if _read(f"{folder}/beneath") == os.fsencode(sys.prefix):
        before = list(sys.path)
        site.addsitedir(_site_packages(folder))
        first = next((place for place, entry in enumerate(before) if entry.endswith("-packages")), len(before))
        sys.path[:] = [*before[:first], *(entry for entry in sys.path if entry not in before), *before[first:]]


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    if stored := _read(os.environ.get("PACEBOT_OWN_CODE", "")):
        facts = marshal.loads(stored)
        if facts["layer"]:
            _add_layer(facts["layer"])
        finder = OwnCodeFinder(facts)
        sys.path[:] = map(finder.own_entry, sys.path)
        sys.meta_path.insert(0, finder)
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the environment's own, which this file hides
    except ImportError:
        sys.modules[__name__] = ours


if __name__ == "sitecustomize":
    _start()
