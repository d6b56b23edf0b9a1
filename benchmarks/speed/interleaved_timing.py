"""Times several runtimes in alternating rounds, so that a drift of the machine affects all alike."""

import random
import statistics
import time
from collections.abc import Callable, Mapping


def time_interleaved(
    steps: Mapping[str, Callable[[], object]], rounds: int, calls: int, pause: float = 0, warm_ups: int = 1
) -> dict[str, list[float]]:
    """Each runtime's seconds for one call in each round: the median of a short burst, after the calls to warm up."""
    order, times = list(steps), {name: list[float]() for name in steps}
    shuffle = random.Random(0).shuffle
    for _ in range(rounds):
        shuffle(order)
        for name in order:
            time.sleep(pause)
            burst = []
            for _ in range(warm_ups + calls):
                start = time.perf_counter()
                steps[name]()
                burst.append(time.perf_counter() - start)
            times[name].append(statistics.median(burst[warm_ups:]))
    return times


def rounds_within(seconds: float, each: float, most: int) -> int:
    """How many rounds fill a runtime's time, if it spends `each` seconds in one. Quartiles need at least three."""
    return min(max(round(seconds / each), 3), most)


def rate(batch: int, times: list[float]) -> str:
    """Samples a second."""
    number = batch / statistics.median(times)
    return f"{number:,.1f}" if number >= 10 else f"{number:#.3g}"


def ratio_cell(ours: list[float], theirs: list[float]) -> tuple[str, float]:
    """The median of the rounds' ratios, as text with its quartiles and as a number. Above 1, ours is faster."""
    low, ratio, high = statistics.quantiles([b / a for a, b in zip(ours, theirs, strict=True)], n=4)
    return f"{ratio:.2f} ({low:.2f} to {high:.2f})", ratio


def table_row(name: str, batch: int, ours: list[float], theirs: list[float]) -> tuple[str, float]:
    """A line of markdown, and its ratio."""
    cell, ratio = ratio_cell(ours, theirs)
    rates = " | ".join(rate(batch, times) for times in (ours, theirs))
    return f"| `{name}` | {batch} | {rates} | {cell} |", ratio
