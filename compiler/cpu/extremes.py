"""The CPU's kernel for `Extremes`: finds a tensor's lowest and highest values in one sweep, with a job for each part.

It compares the floats' bits as integers, which takes a quarter of the latency and needs no test for NaN. As signed
integers, the largest is the highest positive float. As unsigned ones, it is the lowest negative float.
"""

from dataclasses import dataclass

from compiler.codegen.formulas import reduce_lanes
from compiler.codegen.kernel import Address, OutputAddress, Size
from compiler.codegen.language import Val, Var, constant, maximum, minimum
from compiler.codegen.memory import Pointer, Span
from compiler.codegen.operands import spans
from compiler.dtypes import FLOAT32, INT32, UINT32
from compiler.graph.view import View

MINUS_ZERO = 1 << 31


@dataclass(frozen=True)
class ExtremesKernel:
    jobs: Size
    size: Size
    part_size: Size
    values: Pointer  # contiguous
    output: Pointer  # [part, 2]
    lanes: int

    @staticmethod
    def of(values: View, output: View, lanes: int) -> "ExtremesKernel":
        parts = output.size // 2
        part_size = -(-values.size // (parts * lanes)) * lanes
        sizes = Size(parts), Size(values.size), Size(part_size)
        return ExtremesKernel(*sizes, Address(values), OutputAddress(output), lanes)

    def run(self, job: Val) -> None:
        start, stop = (minimum(part * self.part_size, self.size) for part in (job, job + 1))
        lowest, highest = (
            Var(zero.broadcast(self.lanes)) for zero in (constant(MINUS_ZERO, UINT32), constant(0, INT32))
        )
        for span in spans(start, stop, self.lanes, ragged=True):
            bits = self.values.load(span)
            for each in (lowest, highest):
                each.set(maximum(each.get(), bits.bitcast_to(each.get().dtype)))
        for column, each in enumerate((lowest, highest)):
            self.output.store(Span(job * 2 + column), reduce_lanes("max", each.get()).bitcast_to(FLOAT32))
