"""Defines a side (one version's checkout, environment and cache) and a job (one row on one side's adapter)."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runners import standalone
from runners.process.launch import Launch
from runners.process.limited import Limits
from runners.process.worker_client import Worker
from runners.standalone import worker

DEFAULT_ADAPTER = "compiler/adapter.py"
ONNXRUNTIME = "onnxruntime"  # the adapter that is built in
ONNXRUNTIME_SOURCE = standalone.FOLDER / "onnxruntime_adapter.py"


@dataclass(frozen=True)
class Side:
    name: str
    launch: Launch
    cache: Path
    is_copy: bool  # whether the checkout is Pacebot's own copy, to which workers may write bytecode
    python: str | None = None  # of its own environment, if it does not run in Pacebot's
    shares_cache: bool = False  # with its other rows, with other commits and with the other side
    adapter_env: Mapping[str, str] = field(default_factory=dict)  # numbers the GPUs as `row["device"]` does

    @property
    def checkout(self) -> Path:
        return self.launch.folder

    def for_row(self, name: str) -> "Side":
        """Give the row its own cache unless the subject shares one, because rows might use the same file names."""
        if self.shares_cache:
            return self
        cache = self.row_cache(name)
        cache.mkdir(parents=True, exist_ok=True)
        return replace(self, cache=cache)

    def row_cache(self, name: str) -> Path:
        return self.cache / hashlib.sha256(name.encode()).hexdigest()[:16]

    def launch_for(self, threads: int) -> Launch:
        """A worker imports NumPy, which sizes its pools, before the adapter can. Spare threads would spin on a core."""
        launch = self.launch.with_threads(threads).with_env({"PACEBOT_CACHE": str(self.cache)})
        return launch.with_defaults({"PYTHONDONTWRITEBYTECODE": "" if self.is_copy else "1"})

    def adapter_launch(self, threads: int) -> Launch:
        return self.launch_for(threads).with_env(self.adapter_env)


@dataclass(frozen=True)
class Adapter:
    """Where a worker finds the adapter and the modules that it imports."""

    source: Path  # in the side's checkout, in the other's if this side has none, or Pacebot's own
    location: Path  # its `__file__`
    roots: tuple[Path, ...] = ()  # where its imports start
    modules: frozenset[str] = frozenset()  # top-level names that may be imported only from `roots`


@dataclass(frozen=True)
class AdapterRow:
    """The `row` that an adapter's load() receives. It is public, so keys may be added but never removed."""

    name: str
    model: Path | None
    batch: int
    precision: str
    target: str
    device: int
    threads: int
    input_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    constants: Path | None = None  # arrays, which the worker reads into a dict
    calibration: Path | None = None
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class AdapterJob:
    side: Side
    adapter: Adapter
    row: AdapterRow
    inputs: Path | None
    limits: Limits

    def start(self) -> Worker:
        side = self.side.for_row(self.row.name)
        return Worker(side.name, [worker.__file__], side.adapter_launch(self.row.threads), self.limits, side.python)

    def send_load(self, process: Worker) -> None:
        process.send("load", **self.load_arguments())

    def load_arguments(self) -> dict[str, object]:
        return vars(self.adapter) | {"modules": sorted(self.adapter.modules), "row": vars(self.row)}


def adapter_declares(adapter: Path, constant: str) -> bool:
    """Return whether the adapter sets the constant to True. It is not run, because the answer decides how it runs."""
    pattern = rb"^%b *= *True\b" % constant.encode()
    return adapter.is_file() and bool(re.search(pattern, adapter.read_bytes(), re.MULTILINE))


def import_roots(checkout: Path, adapter: str) -> list[Path]:
    """Return the folders that imports start from: the adapter's (unless it is a package), the root, and src/."""
    folders = [(checkout / adapter).parent, checkout / "src"]
    beside, source = ([] if (folder / "__init__.py").exists() else [folder] for folder in folders)
    return [folder for folder in dict.fromkeys([*beside, checkout, *source]) if folder.is_dir()]


def subject_modules(checkout: Path, adapter: str) -> frozenset[str]:
    """Return the top-level modules and packages of a checkout, and that of the default adapter."""
    names = {"compiler"} if adapter == DEFAULT_ADAPTER else set()
    for root in import_roots(checkout, adapter):
        names |= {path.stem for path in root.glob("*.py")} | {path.parent.name for path in root.glob("*/__init__.py")}
    return frozenset(names)
