"""Defines a zoo row, and the recipe that builds and caches its model file."""

import hashlib
import importlib
import shutil
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from filelock import FileLock

from runners.host.checksums import is_intact, mark_used, record_checksum
from runners.zoo.agreement import Task
from runners.zoo.digests import DIGESTS
from runners.zoo.feeds import Arrays, Feed, Shapes
from runners.zoo.hub import HubFile
from runners.zoo.limits import LIMITS
from runners.zoo.sizes import MEGABYTES

MODEL_FILE, DATA_FILE = "model.onnx", "model.data"


@dataclass(frozen=True)
class Recipe:
    """How to build one model, which several rows may share, and what it is fed."""

    family: str  # a module of this package, imported only to build
    function: str  # in that module; it takes a GraphBuilder
    feeds: tuple[Feed, ...]
    description: str
    stand_in: str = ""  # what is a guess or a cap, where the original is unknown or too large
    dtype: str = "float32"
    tensorflow: bool = False
    opset: int = 17
    is_large: bool = False  # whether its weights are external data, as they must be over 2 GB
    is_mostly_tables: bool = False  # of embeddings, so a run reads few of its weights
    files: tuple[HubFile, ...] = ()  # of a trained model. The function takes their paths too
    task: Task | None = None  # of a trained model, whose answers mean something

    @property
    def name(self) -> str:
        return self.function + "_tf" * self.tensorflow + "_fp16" * (self.dtype == "float16")

    @property
    def digest(self) -> str:
        return DIGESTS[self.name]

    @property
    def size(self) -> int:
        return max(MEGABYTES[self.name], 1) * 10**6

    @property
    def precision(self) -> str:
        return "fp16" if self.dtype == "float16" else "fp32"

    def folder(self, cache_dir: Path) -> Path:
        return cache_dir / f"{self.name}-{self.digest}"

    def is_cached(self, cache_dir: Path) -> bool:
        """Return whether the files exist. They may be damaged."""
        return all(file.exists() for file in self._files(self.folder(cache_dir)))

    def find(self, cache_dir: Path) -> Path | None:
        """Return the cached file, unless it is missing or damaged."""
        files = self._files(self.folder(cache_dir))
        if not all(map(is_intact, files)):
            return None
        for file in files:
            mark_used(file)
        return files[0]

    def build(self, cache_dir: Path) -> Path:
        """Returns the cached file, after building it if it is missing or damaged. Concurrent callers build it once."""
        folder = self.folder(cache_dir)
        if not self.find(cache_dir):
            cache_dir.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                if not self.find(cache_dir):
                    self._write(folder)
        return folder / MODEL_FILE

    def _files(self, folder: Path) -> list[Path]:
        return [folder / MODEL_FILE, *[folder / DATA_FILE] * self.is_large]

    def _write(self, folder: Path) -> None:
        from runners.zoo.graph import GraphBuilder  # imports onnx

        published = [file.fetch() for file in self.files]
        shutil.rmtree(folder, ignore_errors=True)  # first, since the disk may not hold both
        partial = folder.with_suffix(".partial")
        partial.mkdir(exist_ok=True)
        try:
            with (partial / DATA_FILE).open("wb") if self.is_large else nullcontext() as data:
                graph = GraphBuilder(self.function, self.dtype, self.opset, self.tensorflow, data)
                getattr(importlib.import_module(f"runners.zoo.{self.family}"), self.function)(graph, *published)
            (partial / MODEL_FILE).write_bytes(graph.model.SerializeToString(deterministic=True))
            for file in self._files(partial):
                record_checksum(file)
            partial.replace(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


@dataclass(frozen=True)
class ZooRow:
    """One model at one precision, with its batch size and accuracy limit for each target."""

    name: str
    recipe: Recipe
    precision: str = "fp32"
    gpu_batch: int = 1
    cpu_batch: int = 1

    @property
    def description(self) -> str:
        return self.recipe.description + (f". A stand-in: {self.recipe.stand_in}" if self.recipe.stand_in else "")

    def batch(self, target: str) -> int:
        return {"cpu": self.cpu_batch, "cuda": self.gpu_batch, "rocm": self.gpu_batch}[target]

    def tolerance(self, target: str) -> float:
        on_cpu, on_gpu = LIMITS[self.name]
        return on_cpu if target == "cpu" else on_gpu

    @cached_property
    def definition(self) -> str:
        """A hash of the model, the inputs and the precision. Results compare only while it stays the same."""
        digest = hashlib.sha256(f"{self.recipe.digest} {self.precision}".encode())
        for name, value in self.inputs(batch=1, seed=0).items():
            digest.update(f"{name} {value.dtype} {value.shape}".encode())
            digest.update(value.tobytes())
        return digest.hexdigest()[:16]

    def input_shapes(self, batch: int) -> Shapes:
        return {name: shape for feed in self.recipe.feeds for name, shape in feed.shapes(batch).items()}

    def inputs(self, batch: int, seed: int) -> Arrays:
        random = np.random.default_rng(seed)
        return {name: array for feed in self.recipe.feeds for name, array in feed.generate(batch, random).items()}

    def model(self, cache_dir: Path) -> Path:
        """The row's ONNX file, built into `cache_dir` on first use."""
        return self.recipe.build(cache_dir)
