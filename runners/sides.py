"""A side is one version's checkout, adapter and cache. A job is one row on one side."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runners import worker
from runners.protocol import Limits, Worker

DEFAULT_ADAPTER = "compiler/adapter.py"
# A worker imports NumPy, which sizes these pools, before the adapter can. Spare threads would spin on a pinned core.
THREAD_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Side:
    name: str
    checkout: Path
    adapter: str  # relative to the checkout
    adapter_source: Path  # in this checkout, or in the other's if it is borrowed
    modules: frozenset[str]  # top-level names that come from the checkout or from nowhere
    cache: Path
    scratch: bool  # whether the checkout is our own copy, which workers may write bytecode to
    python: Path | None = None  # of its own environment, if it does not run in Pacebot's


@dataclass(frozen=True)
class AdapterRow:
    """The `row` that an adapter's load() receives. Keys are only ever added."""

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
class Job:
    side: Side
    row: AdapterRow
    inputs: Path | None
    limits: Limits

    def start(self) -> Worker:
        env = worker_environment() | {"PACEBOT_CACHE": str(self.side.cache)}
        env |= dict.fromkeys(THREAD_POOLS, str(self.row.threads))
        if self.side.scratch:
            env.pop("PYTHONDONTWRITEBYTECODE", None)
        else:
            env["PYTHONDONTWRITEBYTECODE"] = "1"
        return Worker(self.side.name, Path(worker.__file__), self.side.checkout, env, self.limits, self.side.python)

    def send_load(self, process: Worker) -> None:
        side = self.side
        process.send(
            "load",
            roots=import_roots(side.checkout, side.adapter),
            modules=sorted(side.modules),
            source=side.adapter_source,
            location=side.checkout / side.adapter,
            row=vars(self.row),
        )


def worker_environment() -> dict[str, str]:
    """Ours, for a process that starts in another folder."""
    env = dict(os.environ)
    if paths := env.get("PYTHONPATH"):
        env["PYTHONPATH"] = os.pathsep.join(str(Path(path).absolute()) for path in paths.split(os.pathsep))
    # If a git hook started us, these would point a worker's git commands at the user's own tree.
    return {name: value for name, value in env.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")}


def import_roots(checkout: Path, adapter: str) -> list[Path]:
    """Where a side's imports start: beside the adapter unless that is inside a package, the root, and src/."""
    folders = [(checkout / adapter).parent, checkout / "src"]
    beside, source = ([] if (folder / "__init__.py").exists() else [folder] for folder in folders)
    return [folder for folder in dict.fromkeys([*beside, checkout, *source]) if folder.is_dir()]


def subject_modules(checkout: Path, adapter: str) -> frozenset[str]:
    """The top-level modules and packages that a checkout offers, and always `compiler`."""
    names = {"compiler"}
    for root in import_roots(checkout, adapter):
        names |= {path.stem for path in root.glob("*.py")} | {path.parent.name for path in root.glob("*/__init__.py")}
    return frozenset(names)
