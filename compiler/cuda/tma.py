"""Tensor Memory Accelerator (TMA) loads on Hopper.

They copy asynchronously from global to shared memory, and signal an mbarrier when their bytes have landed.
"""

from collections.abc import Sequence

from compiler.codegen.language import Index, Val
from compiler.codegen.memory import Pointer
from compiler.cuda import ptx
from compiler.dtypes import INT16
from compiler.gpu.machine import CHUNK

COPY = "cp.async.bulk.tensor.{}.mbarrier::complete_tx::bytes [$0], "
SWIZZLE_BYTES = 128


def swizzled(start: Index, row: Val, chunk: Index) -> Val:
    """Returns where a row's 16-byte chunk lies in a tile with the 128-byte swizzle, which WGMMA reads too."""
    return row * SWIZZLE_BYTES + start + (row % 8 ^ chunk) * CHUNK


def mbarrier_init(barrier: Val, arrivals: int) -> None:
    ptx.asm(f"mbarrier.init.shared::cta.b64 [$0], {arrivals};", barrier)


def mbarrier_arrive(barrier: Val) -> None:
    ptx.asm("mbarrier.arrive.shared::cta.b64 _, [$0];", barrier)


def mbarrier_wait(barrier: Val, parity: Val) -> None:
    """Spins until the barrier's phase with this parity has completed."""
    text = "{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra AGAIN; }"
    ptx.asm(text, barrier, parity)


def mbarrier_expect_bytes(barrier: Val, size: Index) -> None:
    """Arrives at the barrier, whose phase then completes once `size` bytes have landed."""
    ptx.asm("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", barrier, size)


def load_tile(tensor_map: Pointer, row: Val, column: Val, to: Val, barrier: Val) -> None:
    text = COPY.format("2d.shared::cluster.global") + "[$1, {$2, $3}], [$4];"
    ptx.asm(text, to, tensor_map.address, column, row, barrier)


def load_im2col(tensor_map: Pointer, corner: Sequence[Val], tap: Sequence[Val], to: Val, barrier: Val) -> None:
    """Loads one tap of a tile's windows in im2col mode, starting with the window at `corner`.

    Both `corner` and `tap` list the innermost axis first.
    """
    text = COPY.format("4d.shared::cluster.global.im2col") + "[$1, {$2, $3, $4, $5}], [$6], {$7, $8};"
    ptx.asm(text, to, tensor_map.address, *corner, barrier, *(distance.to(INT16) for distance in tap))


def prefetch_tensor_map(tensor_map: Pointer) -> None:
    ptx.asm("prefetch.tensormap [$0];", tensor_map.address)


def prefetch_tile(tensor_map: Pointer, row: Val, column: Val) -> None:
    ptx.asm("cp.async.bulk.prefetch.tensor.2d.L2.global [$0, {$1, $2}];", tensor_map.address, column, row)
