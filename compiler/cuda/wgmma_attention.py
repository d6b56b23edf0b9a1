"""FlashAttention on Hopper for 16-bit heads of 64: the kernel of attention.py, with both products done by WGMMA.

The queries and the softmax weights come from registers, in the same layout as for `mma.sync`. A row of K or V is 128
bytes of shared memory, with the swizzle that a WGMMA matrix descriptor expects. Several blocks share a multiprocessor,
so that one block's softmax overlaps another's products.
"""

from dataclasses import dataclass

from compiler.codegen.language import Index, Val
from compiler.cuda import ptx
from compiler.cuda.attention import FlashAttention, QueryGroup
from compiler.cuda.stage_ring import STEP_BYTES, matrix_descriptor
from compiler.dtypes import FLOAT32
from compiler.gpu.machine import CHUNK, gpu

DEPTH = 64
ROW_BYTES = 128
WARPS_PER_PROCESSOR = 16  # at 128 registers a thread


@dataclass(frozen=True)
class WgmmaAttention(FlashAttention):
    @property
    def blocks_per_processor(self) -> int:
        return WARPS_PER_PROCESSOR // self._warps

    @property
    def _warps(self) -> int:
        return self.height // 16

    @property
    def _pitch(self) -> int:
        return ROW_BYTES

    def _chunk(self, start: Val, row: Val, chunk: Index) -> Val:
        return start + row * ROW_BYTES + (row % 8 ^ chunk) * CHUNK

    def _await_copies(self) -> None:
        ptx.asm("cp.async.wait_group 0; fence.proxy.async.shared::cta;")
        gpu().barrier()

    def _multiply_keys(self, groups: list[QueryGroup], keys: Val) -> list[list[list[Val]]]:
        sums = self._multiply(groups[0].fragments, keys, [])
        return [[sums[i : i + 4] for i in range(0, len(sums), 4)]]

    def _multiply_values(self, groups: list[QueryGroup], weights: list[list[list[Val]]], values: Val) -> None:
        totals = [total for block in groups[0].output_sums for total in block]
        sums = self._multiply(weights[0], values, [total.get() for total in totals])
        for total, value in zip(totals, sums, strict=True):
            total.set(value)

    def _multiply(self, lefts: list[list[Val]], right: Val, sums: list[Val]) -> list[Val]:
        """Given `sums`, adds the product with V to them. Given none, computes the product with K.

        It is one assembly statement, so that the compiler cannot put a register write between the fence and the WGMMA.
        """
        name, count = ptx.TYPE_NAMES[self._dtype], len(sums) or self._step // 2
        start = f"wgmma.mma_async.sync.aligned.m64n{2 * count}k16.f32.{name}.{name} {ptx.registers(0, count)}"
        steps = [
            f"{start}, {ptx.registers(count + 4 * i, 4)}, ${count + 4 * len(lefts) + i},"
            f" {int(bool(sums or i))}, 1, 1, {int(bool(sums))};"
            for i in range(len(lefts))
        ]
        apart = 16 * ROW_BYTES if sums else STEP_BYTES
        descriptors = [matrix_descriptor(right, ROW_BYTES, i * apart) for i in range(len(lefts))]
        end = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
        text, words = " ".join(["wgmma.fence.sync.aligned;", *steps, end]), [word for left in lefts for word in left]
        return ptx.asm(text, *words, *descriptors, results=[FLOAT32] * (count - len(sums)), updates=sums)
