"""Split-KV attention (Flash-Decoding): shares one query's keys among several blocks, and merges their results.

A decode step has too few queries to fill a GPU. Each split therefore leaves its output unnormalised, in float32, with
its softmax's maximum and sum. A second kernel merges them in a fixed order, so the result is deterministic.
"""

from __future__ import annotations

from dataclasses import dataclass

from compiler.codegen.kernel import Size, sizes
from compiler.codegen.language import Index, Val, machine, select, unravel, when
from compiler.codegen.maps import butterfly_reduce
from compiler.codegen.memory import Span
from compiler.codegen.operands import Operand, Workers
from compiler.gpu.cache_operands import CacheOperands, by_group, exponent_factor
from compiler.graph.primitives import CachedAttention
from compiler.graph.view import View

MAX_SPLITS = 32  # one warp merges them
WARPS_PER_PROCESSOR = 4  # enough loads in flight to keep the memory busy
MERGE_STEPS = 3  # the merge's launch takes about as long as this many steps over the keys


def count_splits(warps: int, steps: int, processors: int) -> int:
    """Chooses a power of two, given the warps without splitting and the most steps that each would take."""
    splits = 1
    while splits < min(steps, MAX_SPLITS) and 2 * splits * warps <= WARPS_PER_PROCESSOR * processors:
        splits *= 2
    return splits if steps - -(-steps // splits) >= MERGE_STEPS else 1


def normaliser(row_sum: Val) -> Val:
    """Returns the factor that turns a query's weighted sum into its output, which is 0 if it saw no key."""
    return select(row_sum.equals(0), 0, 1 / row_sum)


@dataclass(frozen=True)
class MergeSplits:
    """A team of threads computes one vector of the output. Each loads one split's part, so all loads overlap."""

    jobs: Size
    row_sizes: tuple[Index, ...]
    vectors: Index
    partials: Operand  # [*rows, split, depth]
    statistics: Operand  # [*rows, split, 2]
    output: Operand
    factor: float
    lanes: int
    team: int

    @staticmethod
    def of(op: CachedAttention, operands: CacheOperands, output: View, workers: Workers) -> MergeSplits:
        assert operands.statistics
        partials, statistics = (view.transpose((0, 1, 3, 4, 2, 5)) for view in (operands.output, operands.statistics))
        *rows, splits, depth = partials.shape
        lanes = min(workers.lanes_for([view]) for view in (partials, output))
        return MergeSplits(
            Size(partials.size // lanes),
            sizes(rows),
            Size(depth // lanes),
            Operand.of(partials),
            Operand.of(statistics),
            Operand.of_output(by_group(output, rows[1])),
            exponent_factor(op),
            lanes,
            splits,
        )

    def run(self, job: Val) -> None:
        *row, piece, split = unravel(job, (*self.row_sizes, self.vectors, self.team))
        span = Span(piece * self.lanes, self.lanes)
        row_max, row_sum = self.statistics.at([*row, split]).load(Span(0, 2)).split()
        part = self.partials.at([*row, split]).load(span)
        weight = machine().exp2((row_max - butterfly_reduce("max", row_max, self.team)) * self.factor)
        total, weights = (butterfly_reduce("add", x * weight, self.team) for x in (part, row_sum))
        with when(split.equals(0)):
            self.output.at(row).store(span, total * normaliser(weights))
