"""How often an imported table of pure noise is red: python -m benchmarks.imported_noise

The noise is normal and so large that the threshold hides none of it. The old rate is the history's last run.
"""

import math
from statistics import NormalDist

import numpy as np

from bot import statistics
from bot.importing.scatter import estimate, scatter_of

ROWS, DEVIATION = 34, 0.1


def false_red_rate(runs: int, histories: int) -> float:
    """Each drawn history gives the exact chance that a new run falls below its limit, summed over a table's rows."""
    total = 0.0
    for logs in np.random.default_rng(0).normal(0, DEVIATION, (histories, runs)):
        limit = estimate(0, scatter_of(np.exp(logs))).bounds(statistics.ERROR_BUDGET / ROWS)[1]
        total += NormalDist(0, DEVIATION).cdf(logs[-1] - math.log1p(limit))
    return total / histories * ROWS


if __name__ == "__main__":
    for count in (6, 7, 8, 10, 20, 60, 200):
        print(f"{count} runs of history: {false_red_rate(count, 50_000):.2%} of tables are red", flush=True)
