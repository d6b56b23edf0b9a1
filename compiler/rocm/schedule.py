"""Schedules a graph for an AMD GPU: the portable kernels, with the architecture's matrix instructions."""

import numpy as np

from compiler.codegen.kernel import Kernel
from compiler.gpu.register_multiplier import RegisterMultiplier
from compiler.gpu.schedule import GpuSchedule
from compiler.gpu.warp_multiplier import WarpMultiplier
from compiler.rocm.architectures import ARCHITECTURES
from compiler.rocm.linker import find_linker
from compiler.rocm.matrix_instructions import INSTRUCTIONS, MatrixInstruction, MatrixMultiplier
from compiler.target import Target


class TargetSchedule(GpuSchedule):
    def __init__(self, target: Target) -> None:
        self._architecture = ARCHITECTURES[target.arch]
        super().__init__(target, self._architecture.wave)

    def check_tools(self) -> None:
        find_linker()

    def build(self, kernel: Kernel) -> bytes:
        from compiler.rocm.build import code_object, optimised_module  # imports numba, which is slow

        return code_object(optimised_module(kernel, self._architecture), self._architecture)

    def _multiplier(self, dtype: np.dtype) -> WarpMultiplier:
        instructions = INSTRUCTIONS.get(self._architecture.family, {}) if self.target.matrix_instructions else {}
        return instructions.get(dtype) or super()._multiplier(dtype)

    def _matrix_multiplier(self, dtype: np.dtype) -> RegisterMultiplier | None:
        found = self._multiplier(dtype)
        return MatrixMultiplier(found.warp, found) if isinstance(found, MatrixInstruction) else None
