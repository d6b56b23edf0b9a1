"""Reads the recorded pairs that replay.py resamples, or records them anew.

    python -m benchmarks.error_rates.samples DIR

DIR is what live.py kept of all its parts. Each line of samples.jsonl is one pair as Pacebot timed it,
with the kind of row and the percentage of real extra work on the head.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from bot.core.formats.result import Pair
from bot.judge.sequential_test import INTERIM_SAMPLE_SIZES, MIN_PAIRS_FOR_SIGNIFICANCE

FILE = Path(__file__).with_suffix(".jsonl")
Pools = dict[int, dict[str, list[Pair]]]  # by percentage lost, then by kind of row


def read_pools() -> Pools:
    pools: Pools = defaultdict(lambda: defaultdict(list))
    for line in FILE.read_text().splitlines():
        sample = json.loads(line)
        pools[sample["loss"]][sample["kind"]].append(Pair(*map(tuple, sample["pair"])))
    return pools


def condense(folder: Path) -> None:
    """Only the pairs that a row was sure to get: later ones were taken because of what earlier ones showed."""
    with FILE.open("w") as file:
        for path in sorted(folder.glob("[0-9]*.json")):  # not the runs beside a busy neighbour
            loss = int(path.name.partition("-")[0])
            for row in json.loads(path.read_text())["rows"]:
                kind = row["name"] if "-quick-" in path.name else row["name"].rpartition("-")[0]
                for pair in row["pairs"][: MIN_PAIRS_FOR_SIGNIFICANCE if loss >= 5 else INTERIM_SAMPLE_SIZES[0]]:
                    seconds = [[float(f"{block:.4g}") for block in pair[side]] for side in ("base", "head")]
                    sample = {"loss": loss, "kind": kind, "pair": [*seconds, pair["runs_base"], pair["runs_head"]]}
                    print(json.dumps(sample, separators=(",", ":")), file=file)


if __name__ == "__main__":
    condense(Path(sys.argv[1]))
