"""Wraps PTX instructions for the kernel language, as inline assembly. Shared-memory addresses are 32-bit integers."""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir

from compiler.codegen.language import Index, Val, as_index, builder, llvm_type, vector
from compiler.codegen.memory import Pointer
from compiler.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT16, INT32, UINT8
from compiler.gpu.machine import CHUNK, gpu, shared_variable

WARP = 32
TYPE_NAMES = {FLOAT16: "f16", BFLOAT16: "bf16", FLOAT32: "tf32"}


def asm(
    text: str, *args: Index, results: Sequence[np.dtype] = (), updates: Sequence[Val] = (), pure: bool = False
) -> list[Val]:
    """Emits inline PTX. $0, $1, ... name the results (or the registers that it `updates`), and then the arguments."""
    inputs, outputs = [*map(as_index, args)], [*results, *(val.dtype for val in updates)]
    constraints = [f"={_register(dtype)}" for dtype in outputs] + [_register(val.dtype) for val in inputs]
    constraints += [str(i) for i in range(len(updates))] + ["~{memory}"] * (not pure)
    kinds = [llvm_type(dtype) for dtype in outputs] or [ir.VoidType()]
    operands = [val.llvm for val in (*inputs, *updates)]
    signature = ir.FunctionType(
        kinds[0] if len(kinds) == 1 else ir.LiteralStructType(kinds), [x.type for x in operands]
    )
    instruction = ir.InlineAsm(signature, text, ",".join(constraints), side_effect=not pure)
    result = builder().call(instruction, operands, attrs=("readnone",) if pure else ("convergent",))
    return [Val(builder().extract_value(result, i) if len(outputs) > 1 else result, d) for i, d in enumerate(outputs)]


def _register(dtype: np.dtype) -> str:
    return {FLOAT32: "f", FLOAT64: "d"}.get(dtype) or {2: "h", 4: "r", 8: "l"}[dtype.itemsize]


def registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + i}" for i in range(count)) + "}"


def shared_memory() -> Val:
    """Returns the address of the block's dynamic shared memory."""
    return Val(builder().ptrtoint(shared_variable(), llvm_type(INT32)), INT32)


def uniform(x: Val) -> Val:
    """Returns a value that is the same in the whole warp, by a shuffle, which lets the assembler know that."""
    return asm("shfl.sync.idx.b32 $0, $1, 0, 31, -1;", x, results=[INT32])[0]


def keep(x: Val) -> None:
    """Uses a float32 to no effect. The assembler would drop a load that only fills the L1 cache."""
    asm("{ .reg .pred p; setp.eq.f32 p, $0, 0f7F7FFFFF; @p nanosleep.u32 0; }", x)


def across_quad(combine: Callable[[Val, Val], Val], x: Val) -> Val:
    """Reduces a value over the four threads that share a row of a fragment."""
    for distance in 1, 2:
        x = combine(x, gpu().shuffle_xor(x, distance))
    return x


def cp_async(to: Val, source: Pointer, is_valid: Val | None = None) -> None:
    """Starts copying 16 bytes to shared memory. Where `is_valid` is false, it reads nothing and writes zeros."""
    size = CHUNK if is_valid is None else is_valid.to(INT32) * CHUNK
    asm("cp.async.cg.shared.global [$0], [$1], 16, $2;", to, source.address, size)


def cp_async_commit() -> None:
    asm("cp.async.commit_group;")


def cp_async_wait(pending: int) -> None:
    """Waits until at most `pending` of this thread's copy groups are unfinished, and then for the whole block."""
    asm(f"cp.async.wait_group {pending};")
    gpu().barrier()


def load_chunk(source: Pointer, is_valid: Val | None = None) -> Val:
    """Loads 16 bytes as four words, which are zeros where `is_valid` is false.

    The compiler would move a plain load down to its first use, where it no longer overlaps anything.
    """
    load = f"ld.global.nc.v4.b32 {registers(0, 4)}, [$4];"
    if is_valid is None:
        return vector(asm(load, source.address, results=[INT32] * 4))
    text = f"{{ .reg .pred p; setp.ne.b32 p, $5, 0; @p {load} }}"
    return vector(asm(text, source.address, is_valid.to(INT32), updates=[as_index(0)] * 4))


def store_chunk(to: Val, words: Val) -> None:
    asm(f"st.shared.v4.b32 [$0], {registers(1, 4)};", to, *words.split())


def load_shared(address: Val, dtype: np.dtype, count: int) -> list[Val]:
    kind = f".v{count}" * (count > 1) + f".b{8 * dtype.itemsize}"
    return asm(f"ld.shared{kind} {registers(0, count)}, [${count}];", address, results=[dtype] * count)


def ldmatrix(row_address: Val, transposed: bool = False) -> list[Val]:
    """Loads four matrices of 8 rows by 16 bytes. Lanes 8i to 8i + 7 give the row addresses of the i-th."""
    variant = ".trans" * transposed
    return asm(
        f"ldmatrix.sync.aligned.m8n8.x4{variant}.shared.b16 {registers(0, 4)}, [$4];", row_address, results=[INT32] * 4
    )


def mma_sync(dtype: np.dtype, a: Sequence[Val], b: Sequence[Val], sums: Sequence[Val]) -> list[Val]:
    """Adds one tensor-core product to a warp's sums: 16 rows by 8 columns, 32 bytes deep.

    Lane 4g + t holds the sums of rows g and g + 8, in columns 2t and 2t + 1.
    """
    return mma(f"m16n8k{32 // dtype.itemsize}", dtype, a, b, sums)


def mma(shape: str, dtype: np.dtype, a: Sequence[Val], b: Sequence[Val], sums: Sequence[Val]) -> list[Val]:
    """Emits `mma.sync` of any shape. Unsigned bytes in `a` go with signed ones in `b`, and with int32 sums."""
    types = "s32.u8.s8.s32" if dtype == UINT8 else f"f32.{TYPE_NAMES[dtype]}.{TYPE_NAMES[dtype]}.f32"
    totals, left, right = registers(0, len(sums)), registers(len(sums), len(a)), registers(len(sums) + len(a), len(b))
    return asm(f"mma.sync.aligned.{shape}.row.col.{types} {totals}, {left}, {right}, {totals};", *a, *b, updates=sums)


class WarpMma:
    """A mixin that gives a kernel its tensor-core product, which turing.py overrides."""

    def _mma(self, dtype: np.dtype, a: Sequence[Val], b: Sequence[Val], sums: Sequence[Val]) -> list[Val]:
        return mma_sync(dtype, a, b, sums)


def round_to_tf32(bits: Val) -> Val:
    """Rounds to nearest. Tensor cores would truncate, which shrinks every product a little, layer after layer."""
    return asm("cvt.rna.tf32.f32 $0, $1;", bits.bitcast_to(FLOAT32), results=[INT32], pure=True)[0]


def pack_pair(low: Val, high: Val, dtype: np.dtype) -> Val:
    return asm(f"cvt.rn.{TYPE_NAMES[dtype]}x2.f32 $0, $2, $1;", low, high, results=[INT32], pure=True)[0]


def store_if(condition: Val, pointer: Pointer, value: Val) -> None:
    """Emits a predicated store. With no branch, the loads and arithmetic of neighbouring stores can overlap."""
    pointer.check_writable()
    stored = value.to(pointer.dtype)
    if stored.lanes * stored.dtype.itemsize > CHUNK:
        half = stored.lanes // 2
        for start in 0, half:
            store_if(condition, pointer + start, stored.part(start, half))
        return
    size = stored.lanes * stored.dtype.itemsize
    words = [stored.to(INT16)] if size == 1 else stored.bitcast_to(INT32 if size >= 4 else INT16).split()
    kind = f".v{len(words)}" * (len(words) > 1) + f".b{8 * min(size, 4)}"
    text = f"{{ .reg .pred p; setp.ne.b32 p, $0, 0; @p st.global{kind} [$1], {registers(2, len(words))}; }}"
    asm(text, condition.to(INT32), pointer.address, *words)


def fmax(a: Val, b: Val) -> Val:
    return asm("max.f32 $0, $1, $2;", a, b, results=[FLOAT32], pure=True)[0]


def each_lane(text: str, x: Val) -> Val:
    return vector([asm(text, lane, results=[x.dtype], pure=True)[0] for lane in x.split()])
