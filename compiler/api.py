"""`compile`. A program that is in the cache loads without importing onnx, ml_dtypes or numba."""

import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from compiler.cache import TOOLS, Cache, digest, toolchain
from compiler.executable import Executable
from compiler.program import Program
from compiler.request import Request
from compiler.target import PRECISIONS
from compiler.weights import read_weights

MAX_THREADS = 256


def compile(
    model: str | os.PathLike[str],
    *,
    target: str = "cpu",
    precision: str = "fp32",
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    threads: int = 1,
    device: int = 0,
    arch: str | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    calibration: str | os.PathLike[str] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Program:
    """Compile an ONNX file for fixed input shapes. docs/compiler.md describes the arguments.

    Raises ValueError for a faulty model or argument, NotImplementedError for what the compiler does not support,
    and RuntimeError if the machine lacks what the target needs.
    """
    path = Path(model)
    if not path.is_file():
        raise ValueError(f"there is no model file {path}")
    _choose("target", target, known=list(TOOLS), unsupported="rocm")
    _choose("precision", precision, known=list(PRECISIONS), unsupported="int8")
    if calibration is not None:
        raise NotImplementedError("calibration is for int8, which the compiler does not support")
    if not 1 <= threads <= MAX_THREADS:
        raise ValueError(f"threads is {threads}; it must be from 1 to {MAX_THREADS}")
    switches = dict(options or {})
    expose = switches.pop("expose", ())
    if isinstance(expose, str) or not all(isinstance(on, bool) for on in switches.values()):
        raise ValueError(f"each option must be true or false, and `expose` a list of names: {options}")

    back_end = import_module(f"compiler.{target}.runtime")
    described = back_end.describe(arch, precision, threads, device)
    request = Request(
        model=path,
        target=replace(described, tf32=switches.pop("tf32", True)),
        input_shapes={name: tuple(map(int, shape)) for name, shape in (input_shapes or {}).items()},
        constants={name: np.asarray(value) for name, value in (constants or {}).items()},
        switches=switches,
        expose=tuple(expose),
    )
    executable, weights = _cached_or_built(request, Cache())
    return Program(executable, partial(back_end.Runtime, executable, weights, request.target, device))


def _choose(what: str, name: str, known: list[str], unsupported: str) -> None:
    if name not in known:
        error = NotImplementedError if name == unsupported else ValueError
        raise error(f"the compiler has no {what} {name!r}; it has {', '.join(known)}")


def _cached_or_built(request: Request, cache: Cache) -> tuple[Executable, np.ndarray]:
    name = "program-" + digest(toolchain(request.target.name), cache.file_digest(request.model), request.describe())
    if stored := cache.read(name):
        executable: Executable = pickle.loads(stored)
        beside = {request.model.parent / file: content for file, content in executable.external_data.items()}
        is_current = all(path.is_file() and cache.file_digest(path) == content for path, content in beside.items())
        if is_current and (weights := read_weights(executable, cache)) is not None:
            return executable, weights

    from compiler.pipeline import build_executable  # slow to import

    executable = build_executable(request, cache)
    cache.write(name, pickle.dumps(executable))
    if (weights := read_weights(executable, cache)) is None:
        raise RuntimeError(f"the compiled weights vanished from the cache {cache.folder}")
    cache.trim()
    return executable, weights
