"""What a model is compiled for."""

from dataclasses import dataclass

import numpy as np

from compiler.dtypes import HALVES


@dataclass(frozen=True)
class Target:
    name: str
    arch: str
    precision: np.dtype
    features: str = ""  # of a CPU, in LLVM's words
    processors: int = 1  # threads on a CPU, multiprocessors on a GPU
    tf32: bool = True  # whether a GPU may round the operands of float32 products to 10 bits of mantissa

    @property
    def has_half_arithmetic(self) -> bool:
        """Whether 16-bit activations pay. On a CPU only weights are stored so."""
        return self.name != "cpu"

    def fuses_attention(self, dtype: np.dtype, depth: int) -> bool:
        """Whether there is an attention kernel for heads of this type and size."""
        is_half = dtype in HALVES or self.precision in HALVES
        return self.has_half_arithmetic and is_half and depth % 16 == 0 and depth <= 128
