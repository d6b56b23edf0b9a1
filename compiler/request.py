"""The arguments of `compile`, checked."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from compiler.target import Target


@dataclass(frozen=True)
class Request:
    model: Path
    target: Target
    device: int
    input_shapes: Mapping[str, tuple[int, ...]]
    constants: Mapping[str, np.ndarray]
    calibration: Path | None
    switches: Mapping[str, bool]  # for passes, by name
    expose: tuple[str, ...]

    def describe(self) -> tuple[object, ...]:
        """All but the files, in a form whose repr is the same for equal requests."""
        constants = [
            (name, array.dtype, array.shape, hashlib.sha256(array.tobytes()).hexdigest())
            for name, array in sorted(self.constants.items())
        ]
        return self.target, sorted(self.input_shapes.items()), constants, sorted(self.switches.items()), self.expose
