"""FlashAttention on Hopper for 16-bit heads of 64: the kernel of attention.py, with both products done by WGMMA.

The queries and the softmax weights come from registers, in the same layout as for `mma.sync`. A row of K or V is 128
bytes of shared memory, with the swizzle that a WGMMA matrix descriptor expects. Several blocks share a multiprocessor,
so that one block's softmax overlaps another's products.
"""

from dataclasses import dataclass

from compiler.codegen.language import Index, Val
from compiler.cuda import ptx, tma
from compiler.cuda.attention import FlashAttention, QueryGroup
from compiler.cuda.fragments import as_fragments
from compiler.cuda.wgmma_instruction import STEP_BYTES, matrix_descriptor, multiply_into, multiply_registers
from compiler.gpu.machine import gpu

DEPTH = 64
ROW_BYTES = tma.SWIZZLE_BYTES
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
        return tma.swizzled(start, row, chunk)

    def _await_copies(self) -> None:
        ptx.asm("cp.async.wait_group 0; fence.proxy.async.shared::cta;")
        gpu().barrier()

    def _multiply_keys(self, groups: list[QueryGroup], keys: Val) -> list[list[list[Val]]]:
        queries = groups[0].fragments
        descriptors = [matrix_descriptor(keys, ROW_BYTES, i * STEP_BYTES) for i in range(len(queries))]
        return [as_fragments(multiply_registers(self._dtype, queries, descriptors, self._step // 2))]

    def _multiply_values(self, groups: list[QueryGroup], weights: list[list[list[Val]]], values: Val) -> None:
        totals = [total for block in groups[0].output_sums for total in block]
        descriptors = [matrix_descriptor(values, ROW_BYTES, i * 16 * ROW_BYTES) for i in range(len(weights[0]))]
        multiply_into(totals, self._dtype, weights[0], descriptors, transposes_b=True)
