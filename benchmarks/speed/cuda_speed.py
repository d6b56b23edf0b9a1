"""Times the compiler beside PyTorch on an NVIDIA GPU, each replayed as one CUDA graph.

    python -m benchmarks.speed.cuda_speed [ROW]... [--jobs N] [--json FILE] [--no-max-autotune]

Needs torch, torchvision, timm and transformers. The peer runs in the fastest of three forms: uncompiled, or
torch.compile's default or max-autotune. fp32 rows allow TF32 on both sides. A decode row's peak is the memory's
bandwidth. The int8 row has no peer, so it is also timed at batch 256 beside our own fp16.

Rows compile side by side and take turns on the GPU, so compile times compare only with `--jobs 1`, and are cold only if
PACEBOT_CACHE and TORCHINDUCTOR_CACHE_DIR are empty folders. Exits with 1 if anything failed.
"""

import argparse
import json
import multiprocessing
import os
import re
import signal
import statistics
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import psutil

from benchmarks.speed.gpu_lock import QUIET_CORES, GpuLock, send_to_all
from benchmarks.speed.interleaved_timing import table_row
from runners.host.files import atomic_write
from runners.zoo import ROWS, SUITES

# The recipes that take longest start first, so that none of them is left to finish alone. Those with the most kinds of
# layer for max-autotune to time also go first for the cores and for the GPU's lock.
URGENT = ("nasnet", "densenet")
SLOWEST = (*URGENT, "dpn", "inception", "llama", "yolo", "resnext", "resnet", "unet", "mobilenet", "tinyllama", "t5")
NICENESS = 10  # of the other rows
FEWEST_COMPILE_THREADS = 3  # of inductor's
INT8_ROW, FP16_ROW, INT8_BATCH = "resnet50v1_int8", "resnet50v1_fp16", 256
HEADING = (
    "| Row | Batch | Pacebot, a second | PyTorch | Ratio (quartiles) | PyTorch's form | Share of peak "
    "| Pacebot compiles, s | torch.compile, s |\n|:--|--:|--:|--:|--:|:--|--:|--:|--:|"
)
Record = dict[str, Any]


# These import torch themselves: every process that is spawned imports this module, the compiler's workers too.
def measure_card() -> Record:
    from benchmarks.speed.torch_models import cuda_graphs, peak

    cuda_graphs.configure(lock := GpuLock(), compile_threads=1)
    return {"machine": peak.machine(), "peak_teraflops": peak.teraflops(lock), "bandwidth": peak.bytes_per_second(lock)}


def measure_row(name: str, compile_threads: int, autotunes: bool) -> Record:
    is_urgent = ROWS[name].recipe.name.startswith(URGENT)
    os.nice(0 if is_urgent else NICENESS)
    lock = GpuLock(is_urgent)
    from benchmarks.speed.cuda_one_row import measure_against_torch
    from benchmarks.speed.torch_models import cuda_graphs

    cuda_graphs.configure(lock, compile_threads)
    return measure_against_torch(ROWS[name], lock, autotunes)


def measure_int8() -> Record:
    lock = GpuLock()
    from benchmarks.speed.cuda_one_row import measure_side_by_side

    return measure_side_by_side([ROWS[INT8_ROW], ROWS[FP16_ROW]], INT8_BATCH, lock)


def starting_order(name: str) -> int:
    recipe = ROWS[name].recipe.name
    return next((rank for rank, prefix in enumerate(SLOWEST) if recipe.startswith(prefix)), len(SLOWEST))


def in_own_process(measure: Callable[..., Record], *arguments: object) -> Record:
    """With a pool of its own too, since a process that dies breaks its whole pool."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(measure, *arguments).result()
    except Exception:
        send_to_all(psutil.Process().children(), signal.SIGCONT)  # it may have died while it had stopped them
        return {"errors": [f"measuring: {traceback.format_exc()}"]}


def summarised(name: str, record: Record, card: Record) -> tuple[str, Record]:
    """The row's line of the table, and the figures in it that the record lacks."""
    row, seconds = ROWS[name], record.get("seconds")
    batch = row.batch("cuda")
    if not seconds:
        return f"| `{name}` | {batch} | failed | | | | | | |", {}
    figures = {"rate": batch / statistics.median(seconds["ours"])}
    line, share = f"| `{name}` | {batch} | {figures['rate']:,.1f} | | |", ""
    if "peer" in seconds:
        line, figures["ratio"] = table_row(name, batch, seconds["ours"], seconds["peer"])
        figures["peer_rate"] = batch / statistics.median(seconds["peer"])
    if "streamed_bytes" in record and "bandwidth" in card:
        figures["share_of_bandwidth"] = record["streamed_bytes"] * figures["rate"] / batch / card["bandwidth"]
        share = f"{figures['share_of_bandwidth']:.1%} of bandwidth"
    elif peaks := card.get("peak_teraflops"):
        figures["share_of_peak"] = figures["rate"] * record["gigaflops"] / 1000 / peaks[row.precision]
        share = f"{figures['share_of_peak']:.1%}"
    form = record.get("form", "no peer") + " (see the errors)" * bool(record["errors"])
    times = [f"{record[key]:.0f}" if key in record else "" for key in ("compile_seconds", "first_call_seconds")]
    return f"{line} {' | '.join([form, share, *times])} |", figures


def print_errors(name: str, record: Record) -> None:
    for error in record.get("errors", ()):
        print(f"{name}, {error}", file=sys.stderr, flush=True)


def print_int8(record: Record) -> None:
    print_errors(f"{INT8_ROW} at batch {INT8_BATCH}", record)
    if seconds := record.get("seconds"):
        line, _ = table_row(INT8_ROW, INT8_BATCH, seconds[INT8_ROW], seconds[FP16_ROW])
        print(f"\n| Row | Batch | int8, a second | Our fp16 | Ratio (quartiles) |\n|:--|--:|--:|--:|--:|\n{line}")


def print_summary(rows: dict[str, Record]) -> None:
    if ratios := {name: record["ratio"] for name, record in rows.items() if "ratio" in record}:
        mean, lowest = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
        print(f"\nGeometric mean of {len(ratios)} rows: {mean:.2f}. Lowest: {ratios[lowest]:.2f}, `{lowest}`.")
    for name, record in rows.items():
        for error in record["errors"]:
            reason = [line for line in error.splitlines() if re.match(r"[\w.]+: ", line)][-1:]
            print(f"- `{name}` failed in {error.partition(':')[0]}:", *(line[:200] for line in reason))


def main() -> int:
    cores = max(len(os.sched_getaffinity(0)) - QUIET_CORES, 1)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", default=SUITES["full"], help="default: the suite full")
    parser.add_argument("--jobs", type=int, default=min(cores, 14), help="rows at a time; 14 suit an 80 GB card")
    parser.add_argument("--json", type=Path, metavar="FILE", help="every figure and our profiles, saved after each row")
    parser.add_argument("--no-max-autotune", action="store_true", help="leave out the form that is slowest to compile")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"no zoo row is named {unknown[0]!r}; the rows are {', '.join(ROWS)}")
    if arguments.jobs < 1:
        parser.error("--jobs must be 1 or more")

    names = sorted(dict.fromkeys(arguments.rows), key=starting_order)
    threads, rows = max(cores // min(arguments.jobs, len(names)), FEWEST_COMPILE_THREADS), dict[str, Record]()
    with ThreadPoolExecutor(arguments.jobs) as jobs:
        card_job = jobs.submit(in_own_process, measure_card)
        int8_job = jobs.submit(in_own_process, measure_int8) if INT8_ROW in names else None
        row_jobs = {
            jobs.submit(in_own_process, measure_row, name, threads, not arguments.no_max_autotune): name
            for name in names
        }
        try:
            card = card_job.result()
            print_errors("The card", card)
            peaks = card.get("peak_teraflops", {})
            listed = ", ".join(f"{precision} {peak:,.0f}" for precision, peak in peaks.items()) or "unknown"
            print(f"{card.get('machine', 'A GPU')}. Peak TFLOP/s, as large matrix products reach: {listed}.")
            if "bandwidth" in card:
                print(f"Memory bandwidth, as a large sum or copy reaches: {card['bandwidth'] / 1e9:,.0f} GB/s.")
            if int8_job:
                card["int8"] = int8_job.result()
                print_int8(card["int8"])
            print(f"\n{HEADING}", flush=True)
            for job in as_completed(row_jobs):
                name, record = row_jobs[job], job.result()
                line, figures = summarised(name, record, card)
                rows[name] = {"batch": ROWS[name].batch("cuda"), **figures, **record}
                print(line, flush=True)
                print_errors(name, record)
                if arguments.json:
                    with atomic_write(arguments.json) as partial:
                        partial.write_text(json.dumps(card | {"rows": rows}))
        finally:
            jobs.shutdown(cancel_futures=True)  # after an interrupt, no further row starts
    print_summary(rows)
    return int(any(record.get("errors") for record in (card, card.get("int8", {}), *rows.values())))


if __name__ == "__main__":
    sys.exit(main())
