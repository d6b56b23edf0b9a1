"""Times the zoo's Llama on a CPU beside onnxruntime and llama.cpp, and beside a plain read of as many bytes.

    python -m benchmarks.speed.cpu_decode [--threads N] [--avx2] [ROW]...

All three get the same weights, tokens and KV cache, take turns in one process, and must agree on the logits. In int4,
both peers round the activations to int8. llama.cpp runs the faster of its two kinds of attention. The default rows are
the two int4 steps at batch 1. It needs: pip install gguf llama-cpp-python==0.3.38
"""

import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import numpy as np
import onnx

from benchmarks.speed.cpu_avx2 import hold_to_avx2
from benchmarks.speed.cpu_peers import fastest_mode, inputs_of, seconds_of
from benchmarks.speed.cpu_speed import SETTLING_SECONDS, parse_rows
from benchmarks.speed.interleaved_timing import rate, ratio_cell, rounds_within, time_interleaved
from benchmarks.speed.llama_cpp import build_features, llama_cpp_step, loaded_model
from benchmarks.speed.llama_gguf import write_gguf
from benchmarks.speed.read_bandwidth import fastest_read
from runners.host.caches import cache_root
from runners.models.accuracy import default_tolerance
from runners.zoo import ROWS, ZooRow
from tests.support.programs import compile_row

DEFAULT_ROWS = ["llama-1b-decode-512_int4", "llama-1b-decode-2048_int4"]
ROW_SECONDS, MOST_ROUNDS = 5, 25  # of timing for each runtime
LLAMA_CPP = {"llama.cpp": False, "llama.cpp with flash attention": True}


def streamed_bytes(model: Path, inputs: dict[str, np.ndarray]) -> int:
    """What a step must read: every weight but the rotary tables, and the part of the cache that is in use."""
    stored = onnx.load(model, load_external_data=False).graph.initializer
    weights = (
        np.prod(each.dims, dtype=int) * onnx.helper.tensor_dtype_to_np_dtype(each.data_type).itemsize
        for each in stored
        if not each.name.endswith("_cache")
    )
    cache = sum(array.nbytes for name, array in inputs.items() if name.startswith("past"))
    return int(sum(weights) + cache * inputs["attention_mask"].mean())


def measure(row: ZooRow, model: Path, gguf_model: int, threads: int, contexts: ExitStack) -> str:
    inputs, batch = inputs_of(row), row.batch("cpu")
    program, size = compile_row(row, model, threads=threads), streamed_bytes(model, inputs)
    ours, peers = program.bind(inputs), {"onnxruntime": fastest_mode("onnxruntime", row, threads)[1]}
    for name, is_flash in LLAMA_CPP.items():
        peers[name] = contexts.enter_context(llama_cpp_step(gguf_model, inputs, threads, is_flash))
    once, logits = seconds_of(ours), program.outputs()["logits"].astype(np.float32)
    errors = {name: np.linalg.norm(step()[0] - logits) / np.linalg.norm(logits) for name, step in peers.items()}
    for name, error in errors.items():
        if not error < default_tolerance("int8", "cpu"):
            raise ValueError(f"{row.name}: the logits of {name} differ from ours by {error:.1e}")
    calls, warm_ups = (3, 1) if batch == 1 else (1, 0)
    rounds = rounds_within(ROW_SECONDS, once * (calls + warm_ups), MOST_ROUNDS)
    steps = {"ours": ours, "read": fastest_read(size, threads), **peers}
    times = time_interleaved(steps, rounds, calls, SETTLING_SECONDS * (threads > 1), warm_ups)
    median = {name: statistics.median(each) for name, each in times.items()}

    def ratio(peer: str) -> str:
        return ratio_cell(times["ours"], times[peer])[0]

    cells = [f"`{row.name}`", rate(batch, times["ours"])]
    for peer in "onnxruntime", min(LLAMA_CPP, key=median.__getitem__):
        cells += [rate(batch, times[peer]), ratio(peer), f"{errors[peer]:.1e}"]
    cells += [f"{size / median['read'] / 1e9:.1f}", ratio("read")]
    return f"| {' | '.join(cells)} |"


def report(rows: list[ZooRow], threads: int, scratch: Path) -> None:
    print(f"{threads} thread(s). llama.cpp was built for {build_features()}\n")
    peer = "Ratio (quartiles) | Its logits differ by"
    print(f"| Row | Tokens a second | onnxruntime | {peer} | llama.cpp | {peer} | Read, GB/s | Our share of it |")
    print(f"|:--|{'--:|' * 9}")
    for model, sharing in groupby(rows, lambda row: row.model(cache_root() / "zoo")):
        write_gguf(model, gguf_file := scratch / "model.gguf")
        with loaded_model(gguf_file) as gguf_model:
            gguf_file.unlink()
            for row in sharing:
                with ExitStack() as contexts:
                    print(measure(row, model, gguf_model, threads, contexts), flush=True)


def main() -> None:
    arguments = parse_rows(__doc__, avx2="hold the compiler and onnxruntime to AVX2")
    rows = [ROWS[name] for name in arguments.rows or DEFAULT_ROWS]
    if others := [row.name for row in rows if not row.name.startswith("llama-1b")]:
        raise SystemExit(f"{others[0]} is not a row of llama-1b. benchmarks.speed.cpu_speed times the other rows")
    with tempfile.TemporaryDirectory(prefix="pacebot-decode-") as scratch:
        if arguments.avx2:
            hold_to_avx2(Path(scratch))
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as process:  # which starts with the mask in place
            process.submit(report, rows, arguments.threads, Path(scratch)).result()


if __name__ == "__main__":
    main()
