"""A zoo row, and the recipe for its model file."""

import hashlib
import importlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from filelock import FileLock

from runners.zoo.feeds import Images, Tokens
from runners.zoo.limits import LIMITS


@dataclass(frozen=True)
class Recipe:
    """How to build one model file, which several rows may share.

    `digest` starts the file's SHA-256. It is declared, so that a row's definition is known without building
    anything, and a test fails with the new value whenever the graph or a weight changes.
    """

    family: str  # a module of this package, imported only to build
    function: str  # in that module; returns an onnx.ModelProto
    digest: str

    def build(self, cache_dir: Path) -> Path:
        """The cached file. Of several callers one builds it while the others wait; none sees it half written."""
        path = cache_dir / f"{self.function}-{self.digest}.onnx"
        if path.exists():
            return path
        cache_dir.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                self._write(path)
        return path

    def _write(self, path: Path) -> None:
        model = getattr(importlib.import_module(f"runners.zoo.{self.family}"), self.function)()
        partial = path.with_suffix(".partial")
        try:
            partial.write_bytes(model.SerializeToString(deterministic=True))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@dataclass(frozen=True)
class ZooRow:
    """One model at one precision, with its batch size and accuracy limit for each target."""

    name: str
    description: str
    recipe: Recipe
    feed: Images | Tokens
    precision: str = "fp32"
    gpu_batch: int = 1
    cpu_batch: int = 1

    def batch(self, target: str) -> int:
        return {"cpu": self.cpu_batch, "cuda": self.gpu_batch, "rocm": self.gpu_batch}[target]

    def tolerance(self, target: str) -> float:
        return LIMITS[self.name][target]

    @cached_property
    def definition(self) -> str:
        """A hash of the model, the inputs and the precision. Results compare only while it stays the same."""
        digest = hashlib.sha256(f"{self.recipe.digest} {self.precision}".encode())
        for name, value in self.inputs(batch=2, seed=0).items():
            digest.update(f"{name} {value.dtype} {value.shape}".encode())
            digest.update(value.tobytes())
        return digest.hexdigest()[:16]

    def input_shapes(self, batch: int) -> dict[str, tuple[int, ...]]:
        return self.feed.shapes(batch)

    def inputs(self, batch: int, seed: int) -> dict[str, np.ndarray]:
        return self.feed.generate(batch, np.random.default_rng(seed))

    def model(self, cache_dir: Path) -> Path:
        """The row's ONNX file, built into `cache_dir` on first use."""
        return self.recipe.build(cache_dir)
