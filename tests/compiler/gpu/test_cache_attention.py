"""Checks attention over a KV cache on GPUs against the primitive's NumPy definition.

The graph is built directly, because no operator reaches every start and length that the primitive allows. Positions
past a sequence's length hold NaNs, which must not reach the output.
"""

import re
from dataclasses import dataclass

import numpy as np
import pytest

import compiler
from compiler.cuda import build, ptx
from compiler.cuda.wgmma_attention import WgmmaAttention
from compiler.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT32
from compiler.gpu import cache_rows, machine, schedule
from compiler.graph.evaluate import evaluate
from compiler.graph.graph import Graph, Node, Origin, Value
from compiler.graph.primitives import CachedAttention
from tests.compiler.gpu.targets import CARD, slow
from tests.compiler.models import LIMITS, assert_close, attention, write_model
from tests.support.code_objects import checked
from tests.support.nvidia_machine import SHARED_BYTES

TYPES = {"fp32": FLOAT32, "fp16": FLOAT16, "bf16": BFLOAT16}
PUBLISHED_DEPTHS = [32, 40, 48, 64, 72, 80, 96, 100, 112, 120, 128, 160, 192, 256, 512]


@dataclass(frozen=True)
class Case:
    tokens: int = 1
    depth: int = 32
    capacity: int = 200
    group: int = 3
    kv_heads: int = 1
    scale: float = 0.2
    is_causal: bool = True
    window: int = 0
    softcap: float = 0.0

    @property
    def op(self):
        return CachedAttention(self.scale, self.is_causal, self.window, self.softcap)

    @property
    def positions(self):
        """The starts and lengths of two sequences, in several runs. Only the first two runs' are usual."""
        full, tokens, most = self.capacity, self.tokens, np.iinfo(INT32).max
        return [
            ([0, full - tokens], [tokens, full]),
            ([full // 3, 17], [full // 3 + tokens, 17 + (tokens + 1) // 2]),
            ([-2, 5], [9, 0]),
            ([most, -most], [most, -most]),
        ]

    def inputs(self, dtype, starts, lengths):
        rng = np.random.default_rng(0)
        q = rng.standard_normal((2, self.kv_heads * self.group, self.tokens, self.depth))
        k, v = rng.standard_normal((2, 2, self.kv_heads, self.capacity, self.depth))
        for sequence, length in enumerate(lengths):
            k[sequence, :, max(length, 0) :] = v[sequence, :, max(length, 0) :] = np.nan
        floats = {"q": q.astype(dtype), "k": k.astype(dtype), "v": v.astype(dtype)}
        return floats | {"starts": np.array(starts, INT32), "lengths": np.array(lengths, INT32)}


CASES = {
    "decode": Case(capacity=300, kv_heads=2),
    "prefill": Case(tokens=23, capacity=70),
    "window": Case(tokens=7, capacity=270, window=250, softcap=2.0),
    "odd heads": Case(tokens=2, depth=20, capacity=100, group=2),
    "short decode": Case(capacity=40, depth=64, group=1),
    "split prefill": Case(tokens=30, capacity=300, depth=16, kv_heads=2),
    "narrow window": Case(tokens=90, capacity=120, depth=16, group=1, window=5, scale=1.0),
    "not causal": Case(tokens=3, is_causal=False, window=150, scale=-0.3),
    "one value": Case(tokens=2, depth=1, capacity=30),
}


@pytest.fixture(autouse=True)
def tiled_even_if_small(monkeypatch):
    monkeypatch.setattr(schedule, "MAX_ROW_PRODUCTS", 0)


@pytest.fixture
def compile_case(tmp_path, monkeypatch):
    def run(case, precision, **settings):
        arrays = case.inputs(TYPES[precision], *case.positions[0])
        inputs = {name: Value(array.shape, array.dtype) for name, array in arrays.items()}
        y = Value(arrays["q"].shape, TYPES[precision])
        graph = Graph(inputs, {"y": y}, [Node(case.op, [*inputs.values()], y, frozenset([Origin(0, "y")]))])
        monkeypatch.setattr("compiler.pipeline.lower_model", lambda *_, **__: graph)
        path = write_model(tmp_path, f'y = Constant<value_string="{case}">()', {})  # only the cache's key
        return compiler.compile(path, precision=precision, **settings)

    return run


@pytest.fixture
def check_case(compile_case):
    def run(case, precision, **settings):
        program = compile_case(case, precision, **settings)
        rounds = settings["target"] == "cuda" and precision == "fp32" and "options" not in settings
        for positions in case.positions:
            inputs = case.inputs(TYPES[precision], *positions)
            expected = evaluate(case.op, [*inputs.values()], inputs["q"].shape, FLOAT32)
            assert np.isfinite(expected).all()
            assert_close(program.run(inputs)["y"].astype(FLOAT32), expected, LIMITS["tf32" if rounds else precision])
        return program

    return run


@pytest.fixture
def simulate(check_case, request):
    def run(case, arch, precision, **settings):
        target = "cuda" if arch.startswith("sm_") else "rocm"
        request.getfixturevalue("simulated_cuda" if target == "cuda" else "simulated")
        return check_case(case, precision, target=target, arch=arch, **settings)

    return run


@pytest.mark.parametrize(
    ("name", "arch", "precision", "launches"),
    [
        ("decode", "sm_80", "fp16", 2),
        ("prefill", "sm_80", "fp32", 1),
        ("window", "gfx942", "bf16", 2),
        ("odd heads", "gfx1201", "fp32", 2),
    ],
)
def test_one_program_serves_every_position(simulate, name, arch, precision, launches):
    assert [step.kind for step in simulate(CASES[name], arch, precision)._executable.steps] == ["attention"] * launches


@pytest.mark.slow
@pytest.mark.parametrize("precision", TYPES)
@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "gfx942", "gfx1100", "gfx1030"])
@pytest.mark.parametrize("name", CASES)
def test_every_case(simulate, name, arch, precision):
    simulate(CASES[name], arch, precision)


@pytest.mark.slow
@pytest.mark.parametrize("depth", PUBLISHED_DEPTHS)
@pytest.mark.parametrize(
    ("arch", "precision"), [("sm_75", "fp16"), ("sm_80", "fp16"), ("sm_80", "fp32"), ("gfx1201", "bf16")]
)
def test_every_head_size(simulate, depth, arch, precision):
    simulate(Case(tokens=12, depth=depth, capacity=66, scale=depth**-0.5), arch, precision)


@pytest.mark.parametrize("arch", ["sm_80", slow("gfx942"), CARD])
def test_a_small_decode_step_gives_each_query_its_own_warps(gpu, check_case, monkeypatch):
    monkeypatch.setattr(schedule, "MAX_ROW_PRODUCTS", cache_rows.MAX_ROW_PRODUCTS)
    first, _ = check_case(Case(depth=64, capacity=310, group=2), "fp16", **gpu.settings)._executable.steps
    assert first.grid.shared_bytes < 1024


@pytest.mark.parametrize("arch", [slow("sm_80"), slow("gfx942"), CARD])
@pytest.mark.parametrize("queries", [1, 20])
def test_cross_attention_splits_its_keys_too(gpu, queries):
    body, inputs, constants = attention(queries=queries, keys=300, mask="none")
    del inputs["mask"]
    program = gpu(body.replace("Add(scaled, mask)", "Identity(scaled)"), inputs, constants, precision="fp16")
    assert [step.kind for step in program._executable.steps].count("attention") == 2


@pytest.mark.slow
def test_without_tf32_it_keeps_float32s_digits(simulate):
    simulate(CASES["prefill"], "sm_80", "fp32", options={"tf32": False})


def multiply_by_mma(dtype, lefts, rights, sums, transposes_b=False):
    """Stands in for the WGMMA statement, and reads the same swizzled rows. A descriptor is a matrix and an offset."""
    lane, zero = machine.gpu().thread_index() % ptx.WARP, ptx.shared_memory().to(FLOAT32)
    results = [zero] * sums if isinstance(sums, int) else sums[:]
    for left, (start, row_bytes, offset) in zip(lefts, rights, strict=True):
        for j in range(0, len(results) // 4, 2):
            row, chunk = (
                (lane % 16, lane // 16 + j) if transposes_b else (lane % 8 + lane // 16 * 8 + 8 * j, lane // 8 % 2)
            )
            address = (row + offset // row_bytes) * row_bytes + (chunk + offset % row_bytes // 16 ^ row % 8) * 16
            pair = ptx.ldmatrix(start + address, transposed=transposes_b)
            for first, fragment in (4 * j, pair[:2]), (4 * j + 4, pair[2:]):
                results[first : first + 4] = ptx.mma_sync(dtype, left, fragment, results[first : first + 4])
    return results


@pytest.mark.slow
@pytest.mark.parametrize("case", [Case(23, 64, 70), Case(23, 64, 300, window=260)], ids=["whole", "split"])
def test_hoppers_kernel_around_its_products(simulate, monkeypatch, case):
    for module in "wgmma_attention", "wgmma_instruction":
        monkeypatch.setattr(f"compiler.cuda.{module}.multiply_registers", multiply_by_mma)
    monkeypatch.setattr("compiler.cuda.wgmma_attention.matrix_descriptor", lambda *given: given)
    monkeypatch.setattr(WgmmaAttention, "_await_copies", lambda _: ptx.cp_async_wait(0))
    simulate(case, "sm_90a", "fp16")


@pytest.fixture
def assembled(compile_case, tmp_path, monkeypatch):
    """Compiles for CUDA, and returns the steps, each kernel's PTX and the assembler's reports."""
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path))

    def run(case, arch, precision):
        texts, reports, assemble = [], [], build.assemble

        def recording(text, arch):
            cubin, report = assemble(text, arch)
            texts.append(text)
            reports.append(report)
            return cubin, report

        monkeypatch.setattr(build, "assemble", recording)
        return compile_case(case, precision, target="cuda", arch=arch)._executable.steps, texts, "".join(reports)

    return run


@pytest.mark.parametrize(("tokens", "instruction"), [(1, "mma.sync"), (512, "wgmma")])
def test_hopper_uses_tensor_cores_and_loads_nothing_before_its_wait(assembled, tokens, instruction):
    steps, texts, report = assembled(Case(tokens, 64, 2048, group=4, kv_heads=4), "sm_90a", "fp16")
    assert instruction in texts[0] and "serialized" not in report
    assert steps[0].grid.blocks >= 132
    assert all(text.index("griddepcontrol.wait") < text.index("ld.global") for text in texts)
    assert set(re.findall(r"(\d+) bytes spill stores", report)) == {"0"}


@pytest.mark.slow
@pytest.mark.parametrize("precision", TYPES)
@pytest.mark.parametrize("depth", PUBLISHED_DEPTHS)
@pytest.mark.parametrize("tokens", [1, 512])
@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90a"])
def test_every_head_size_compiles_for_cuda(assembled, arch, tokens, depth, precision):
    steps, _, _ = assembled(Case(tokens, depth, 512, group=4), arch, precision)
    assert max(step.grid.shared_bytes for step in steps) <= SHARED_BYTES["sm_75" if arch == "sm_75" else "sm_86"]


@pytest.mark.slow
@pytest.mark.parametrize("precision", TYPES)
@pytest.mark.parametrize("depth", PUBLISHED_DEPTHS)
@pytest.mark.parametrize("tokens", [1, 512])
@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
def test_every_head_size_compiles_for_rocm(compile_case, linker, arch, tokens, depth, precision):
    executable = compile_case(Case(tokens, depth, 512, group=4), precision, target="rocm", arch=arch)._executable
    for step in executable.steps:
        assert checked(executable.code[step.code], arch, step.grid, len(step.arguments)).scratch_bytes == 0


@pytest.mark.gpu
@pytest.mark.parametrize("precision", TYPES)
@pytest.mark.parametrize(
    "settings", [{}, {"options": {"matrix_instructions": False}}], ids=["tensor cores", "portable"]
)
@pytest.mark.parametrize("name", CASES)
def test_every_case_on_a_card(check_case, name, settings, precision):
    check_case(CASES[name], precision, target="cuda", **settings)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", TYPES)
@pytest.mark.parametrize("depth", [64, 80, 100, 128, 256])
@pytest.mark.parametrize("tokens", [1, 8, 40, 600])
def test_a_full_card(check_case, tokens, depth, precision):
    check_case(Case(tokens, depth, 700, group=4, kv_heads=8, scale=depth**-0.5), precision, target="cuda")
