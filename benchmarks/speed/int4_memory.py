"""Checks that an int4 row's peak memory on the CPU is within 1.2 times its file and its KV cache.

    python -m benchmarks.speed.int4_memory [ROW]...

The peak is the one that a comparison reports: that of a fresh worker, which loads the compiled row from the cache,
binds its inputs and runs it. It includes Python. The rows' embedding is tied to their head.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.cpu_speed import parse_rows
from runners.host.caches import cache_root
from runners.standalone.worker import save_sets
from runners.zoo import ROWS, ZooRow

LIMIT = 1.2
WORKER = """
import json, sys, compiler
from runners.standalone.worker import AdapterHost
host = AdapterHost()
host.program = compiler.compile(**json.loads(sys.argv[1]))
for inputs in sys.argv[2:]:
    host.bind(inputs)
    host.block(0)
print(host.peak_memory())
"""


def peak_bytes(arguments: dict[str, object], *inputs: Path) -> int:
    return int(subprocess.check_output([sys.executable, "-c", WORKER, json.dumps(arguments), *inputs]))


def measure(row: ZooRow, threads: int, scratch: Path) -> float:
    """Print one line of the table, and return its ratio."""
    batch, model = row.batch("cpu"), row.model(cache_root() / "zoo")
    inputs = row.inputs(batch, seed=0)
    save_sets(scratch / "inputs.npz", [inputs])
    arguments = {
        "model": str(model),
        "precision": row.precision,
        "input_shapes": row.input_shapes(batch),
        "threads": threads,
    }
    compiling, running = peak_bytes(arguments), peak_bytes(arguments, scratch / "inputs.npz")
    file = sum(path.stat().st_size for path in model.parent.glob("model.*"))
    cache = sum(array.nbytes for key, array in inputs.items() if key.startswith("past_key_values"))
    sizes = " | ".join(f"{size / 1e6:,.0f}" for size in (file, cache, running))
    print(f"| `{row.name}` | {sizes} | {running / (file + cache):.2f} | {compiling / 1e6:,.0f} |", flush=True)
    return running / (file + cache)


def main() -> None:
    arguments = parse_rows(__doc__)
    rows = [ROWS[name] for name in arguments.rows or ROWS if name.endswith("_int4")]
    print("| Row | File, MB | KV cache | Peak | Ratio | Peak of the first `compile` |\n|:--|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory(prefix="pacebot-memory-") as name:
        ratios = [measure(row, arguments.threads, Path(name)) for row in rows]
    if not ratios or max(ratios) > LIMIT:
        sys.exit(f"A ratio is over {LIMIT}." if ratios else "Name a row that ends in _int4.")


if __name__ == "__main__":
    main()
