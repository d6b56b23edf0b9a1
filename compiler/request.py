"""Holds the validated arguments of `compile`."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compiler.target import Target


@dataclass(frozen=True)
class DecoderSizes:
    capacity: int  # of the KV cache, in tokens
    chunk: int  # the tokens of a prompt that run at once


@dataclass(frozen=True)
class Request:
    model: Path
    target: Target
    device: int
    input_shapes: Mapping[str, tuple[int, ...]]
    constants: Mapping[str, np.ndarray]
    calibration: Path | None
    switches: Mapping[str, bool]  # the options that turn a pass or a planning step on or off
    expose: tuple[str, ...]
    verify: bool  # whether to verify the graph after each pass. It is in the cache key, so that no hit skips it
    dims: Mapping[str, int]  # the sizes of symbolic dimensions
    decoder: DecoderSizes | None = None  # set by `compile_decoder`

    def describe(self) -> tuple[object, ...]:
        """Return everything but the files, in a form whose repr is the same for equal requests. It is the cache key."""
        constants = [
            (name, array.dtype, array.shape, hashlib.sha256(array.tobytes()).hexdigest())
            for name, array in sorted(self.constants.items())
        ]
        shapes, switches = sorted(self.input_shapes.items()), sorted(self.switches.items())
        dims = sorted(self.dims.items())
        return self.target, shapes, dims, constants, switches, self.expose, self.verify, self.decoder
