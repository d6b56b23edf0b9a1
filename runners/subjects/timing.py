"""Times pairs of an adapter's row: a fresh worker for each side, interleaved in short blocks in random order.

Only one worker runs at a time. The others are suspended, so that drift in the machine affects both sides alike.
"""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from runners.host.cgroups import throttled_periods
from runners.host.machine import Device
from runners.host.resources import available_memory, core_count
from runners.process.worker_client import Worker, gather
from runners.subjects.latency import MIN_CALLS, counts_first_calls, wants_more_calls
from runners.subjects.metrics import ReportedMetric, ReportedMetrics, parse_metrics
from runners.subjects.net_time import Block, BlockTimes, choose_clock, uses_net_time
from runners.subjects.sides import AdapterJob, adapter_declares

BLOCK_SECONDS = 0.01
LATENCY_BLOCK_SECONDS = 0.05  # for the further calls that a gated p99 needs
MIN_SIDE_SECONDS, MAX_SIDE_SECONDS = 0.5, 2.0
MAX_BLOCKS = 24
# The precision that a pair's median should reach. More blocks remove the machine's noise more cheaply than more pairs.
TARGET_STANDARD_ERROR = 0.01
MEDIAN_STANDARD_ERROR = 1.4826 * 1.2533  # from a median absolute deviation to the error of a median, times sqrt(n)
WARM_UP_SECONDS = 0.05
PROFILES_PER_PAIR = 4
MAX_PAIRS_AT_ONCE = 4
MAX_MEMORY_SHARE = 0.5  # of the host's free memory and of the GPU's, for all the pairs that are loaded at once


@dataclass(frozen=True)
class Timing:
    """One side's half of a pair."""

    seconds: tuple[float, ...]  # for one run, in each block
    runs: tuple[int, ...]
    peak_memory: int
    outputs: Path  # written only if the checksum was not known
    outputs_checksum: int  # of what the last timed step left
    percentiles: ReportedMetrics  # of the calls' times
    metrics: tuple[ReportedMetrics, ...]  # what the adapter reported after each block


@dataclass(frozen=True)
class TimedPair:
    sides: dict[str, Timing]
    clock_mhz: float | None
    room: int | None  # how many such pairs may load at once, if this one was loaded alone
    was_throttled: bool  # by a CPU quota, while it was timed


def time_pairs(
    jobs: Sequence[AdapterJob],
    count: int,
    device: Device,
    cores: Sequence[int],
    outputs: Path,
    known: Mapping[str, list[int]],
    needs_p99: bool = False,
) -> list[TimedPair]:
    """Time `count` pairs in turn, each in its own new processes. All are loaded first, and end only after the last.

    A worker's last outputs go to a file in the folder `outputs`, unless their checksum is `known` for its side.
    """
    with _warm_workers(jobs, cores, count) as pairs:
        blocks: dict[Worker, list[Block]] = {}
        selections: dict[Worker, dict[str, int]] = {}
        throttled = [throttled_periods()]  # before the first pair, and after each
        for pair in pairs:
            times = time_blocks(pair, cores)
            blocks |= zip(pair, choose_clock(times), strict=True)
            if needs_p99:
                times = _with_more_calls(pair, cores, times, jobs[0].limits.seconds)
            throttled.append(throttled_periods())
            selection = {"blocks": len(times[0]), "net": uses_net_time(times), "first": counts_first_calls(times)}
            selections |= dict.fromkeys(pair, selection)
        clock, workers = device.clock_mhz(), list(blocks)
        files = {worker: outputs / f"{worker.side}-timed-{index}.npz" for index, worker in enumerate(workers)}
        for worker in workers:
            worker.tree.resume()
        peaks = {worker: worker.call("peak_memory") for worker in workers}
        percentiles = {worker: own for pair in pairs for worker, own in _percentiles(pair, selections).items()}
        metrics = {worker: _reported_metrics(worker, selections[worker]["blocks"]) for worker in workers}
        for worker in workers:
            worker.send("save_outputs", path=files[worker], known=known[worker.side])
        timings = {
            worker: Timing(
                seconds=tuple(seconds / runs for runs, seconds in blocks[worker]),
                runs=tuple(runs for runs, _ in blocks[worker]),
                peak_memory=peaks[worker],
                outputs=files[worker],
                outputs_checksum=checksum,
                percentiles=percentiles[worker],
                metrics=metrics[worker],
            )
            for worker, checksum in zip(workers, gather(workers), strict=True)
        }
        room = pairs_that_fit(jobs, workers, device) if count == 1 else None
    return [
        TimedPair(
            {worker.side: timings[worker] for worker in pair},
            clock if pair is pairs[-1] else None,
            room,
            after > before,
        )
        for pair, (before, after) in zip(pairs, pairwise(throttled), strict=True)
    ]


def _percentiles(
    pair: Sequence[Worker], selections: Mapping[Worker, Mapping[str, int]]
) -> dict[Worker, ReportedMetrics]:
    """Return the percentiles for which both sides made enough calls."""
    replies = {worker: worker.call("percentiles", **selections[worker]) for worker in pair}
    names = [name for name, needed in MIN_CALLS.items() if all(calls >= needed for calls, _ in replies.values())]
    return {
        worker: {name: ReportedMetric(seconds[name], "s", "lower") for name in names}
        for worker, (_, seconds) in replies.items()
    }


def _reported_metrics(worker: Worker, blocks: int) -> tuple[ReportedMetrics, ...]:
    try:
        return tuple(map(parse_metrics, worker.call("reported_metrics", blocks=blocks)))
    except ValueError as error:
        raise worker.failure(f"The adapter's metrics cannot be read. {error}.") from None


def most_pairs_at_once(jobs: Sequence[AdapterJob]) -> int:
    """Return how many pairs may load at once if memory allows, which hides most of the time that starting takes.

    The adapter must have promised that its loads do not disturb each other, and that they can share one cache.
    """
    is_allowed = (job.side.shares_cache and adapter_declares(job.adapter.source, "CONCURRENT_LOADS") for job in jobs)
    return max(1, min(MAX_PAIRS_AT_ONCE, core_count() // len(jobs))) if all(is_allowed) else 1


def pairs_that_fit(jobs: Sequence[AdapterJob], pair: Sequence[Worker], device: Device) -> int:
    """Return how many pairs like this loaded one may load at once."""
    if (count := most_pairs_at_once(jobs)) == 1:
        return 1
    memory = sum(max(worker.call("peak_memory"), worker.tree.memory_bytes()) for worker in pair)
    share = max(memory / (available_memory() + memory), device.memory_share())
    return max(1, min(count, int(MAX_MEMORY_SHARE / share)))


def time_blocks(
    workers: Sequence[Worker], cores: Sequence[int], wants_more: Callable[[list[list[Block]]], bool] | None = None
) -> list[list[BlockTimes]]:
    """Alternate warm, suspended workers in blocks until there are enough. They must be pinned to `cores`."""
    rule = wants_more or wants_more_blocks
    return _add_blocks(workers, cores, [[] for _ in workers], BLOCK_SECONDS, lambda times: rule(choose_clock(times)))


def _with_more_calls(
    workers: Sequence[Worker], cores: Sequence[int], times: list[list[BlockTimes]], limit_seconds: float
) -> list[list[BlockTimes]]:
    """Add the blocks that a gated p99 needs. They do not count towards the rate."""
    return _add_blocks(
        workers, cores, times, LATENCY_BLOCK_SECONDS, lambda so_far: wants_more_calls(so_far, limit_seconds)
    )


def _add_blocks(
    workers: Sequence[Worker],
    cores: Sequence[int],
    times: list[list[BlockTimes]],
    seconds: float,
    wants_more: Callable[[list[list[BlockTimes]]], bool],
) -> list[list[BlockTimes]]:
    request = "block_with_net_time" if len(cores) == 1 and _have_no_children(workers) else "block"
    while wants_more(times):
        replies = _alternate(workers, 2, request, seconds=seconds).values()
        times = [[*old, *(BlockTimes(*each) for each in new)] for old, new in zip(times, replies, strict=True)]
    if request == "block" or _have_no_children(workers):
        return times
    return [[block._replace(net=None) for block in side] for side in times]


def _have_no_children(workers: Sequence[Worker]) -> bool:
    """A worker cannot tell a wait for its own child from a wait for another program."""
    return all(len(worker.tree.members()) == 1 for worker in workers)


def wants_more_blocks(sides: Sequence[Sequence[Block]]) -> bool:
    """Decide from the blocks' scatter and never from which side leads, so that stopping favours neither."""
    count, spent = len(sides[0]), max(sum(seconds for _, seconds in side) for side in sides)
    if count >= MAX_BLOCKS or spent >= MAX_SIDE_SECONDS:
        return False
    if spent < MIN_SIDE_SECONDS or count < 4:  # two ratios say nothing of their scatter
        return True
    logs = [[math.log(seconds / runs) for runs, seconds in side] for side in sides]
    ratios = [first - last for first, last in zip(logs[0], logs[-1], strict=True)]
    middle = median(ratios)
    return MEDIAN_STANDARD_ERROR * median(abs(ratio - middle) for ratio in ratios) > TARGET_STANDARD_ERROR * math.sqrt(
        count
    )


def profile_pair(jobs: Sequence[AdapterJob], cores: Sequence[int]) -> dict[str, list[dict[str, float]]]:
    """Return each side's interleaved profiles from a fresh pair of workers. A profile has seconds for each kernel."""
    with _warm_workers(jobs, cores) as (workers,):
        _alternate(workers, 1, "profile")  # the first may set up timers
        profiles = _alternate(workers, PROFILES_PER_PAIR, "profile")
    return {worker.side: taken for worker, taken in profiles.items()}


@contextmanager
def _warm_workers(jobs: Sequence[AdapterJob], cores: Sequence[int], count: int = 1) -> Iterator[list[list[Worker]]]:
    """Yield `count` pairs of loaded, warmed up, pinned and suspended workers, each pair in random order."""
    shuffled = [job for _ in range(count) for job in random.sample(jobs, len(jobs))]
    together = core_count() >= len(jobs)
    workers: list[Worker] = []
    with ExitStack() as stack:
        for group in [shuffled] if together else [[job] for job in shuffled]:
            started = [stack.enter_context(job.start()) for job in group]
            for worker in started:
                stack.callback(worker.tree.begin_kill)  # freeing memory and a GPU's context is slow, so overlap it
            _load_and_warm_up(group, started)
            workers += started
        for worker in workers:
            if cores:
                worker.tree.pin(cores)
        yield [workers[start : start + len(jobs)] for start in range(0, len(workers), len(jobs))]


def _load_and_warm_up(jobs: Sequence[AdapterJob], workers: Sequence[Worker]) -> None:
    for job, worker in zip(jobs, workers, strict=True):
        job.send_load(worker)
    gather(workers)
    for job, worker in zip(jobs, workers, strict=True):
        worker.send("bind", inputs=job.inputs)
    gather(workers)
    for worker in workers:
        worker.send("block", seconds=WARM_UP_SECONDS)
    gather(workers)
    for worker in workers:
        worker.tree.track_detached()
        worker.tree.pause()


def _alternate(workers: Sequence[Worker], count: int, request: str, **arguments: object) -> dict[Worker, list[Any]]:
    """Send the request to each worker `count` times. Each goes first in a random half of the rounds."""
    orders = [workers[:: -1 if round_ % 2 else 1] for round_ in range(count)]
    replies: dict[Worker, list[Any]] = {worker: [] for worker in workers}
    for order in random.sample(orders, count):
        for worker in order:
            replies[worker].append(_call_exclusively(worker, request, **arguments))
    return replies


def _call_exclusively(worker: Worker, request: str, **arguments: object) -> Any:
    """Resume the worker only for this call, so that its thread pool cannot spin while the other side is timed."""
    worker.tree.resume()
    reply = worker.call(request, **arguments)
    worker.tree.pause()
    return reply
