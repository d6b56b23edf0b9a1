"""Plants a fault in a KV cache's position, and one in an int4 scale, and prints the report of each comparison.

    python -m benchmarks.correctness.planted_faults [--target cuda] [ROW]

Exits with 1 unless the row passes on the base, fails accuracy on the head, and the report names the faulty node.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from bot.core.formats.result import Accuracy
from bot.report import terminal
from runners.host.caches import cache_root
from runners.host.machine import Target
from runners.zoo import ROWS
from tests.support.planted_faults import FAULTS, compare_with_fault, faulty_node
from tests.support.project import Project


def is_caught(fault: str, name: str, target: Target) -> bool:
    with tempfile.TemporaryDirectory(prefix="pacebot-planted-") as folder:
        project = Project(Path(folder))
        project.git("init")
        for key in "user.name", "user.email":
            project.git("config", key, "benchmark")
        result = compare_with_fault(project, fault, f'zoo = "{name}"', target=target)
    terminal.show(result)
    node, [row] = faulty_node(ROWS[name].model(cache_root() / "zoo"), fault), result.rows
    named = row.head.check.first_wrong_node if row.head.check else None
    caught = row.accuracy is Accuracy.FAILED and node in (named or "")
    print(f"{'Caught' if caught else 'MISSED'}: the fault is in {node}, and the result names {named}.\n", flush=True)
    return caught


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", choices=["cpu", "cuda"], default="cpu")
    choices = [name for name in ROWS if "decode" in name and name.endswith("_int4")]
    parser.add_argument("row", nargs="?", choices=choices, default="llama-1b-decode-2048_int4")
    arguments = parser.parse_args()
    caught = [is_caught(fault, arguments.row, Target(arguments.target)) for fault in FAULTS]
    return 0 if all(caught) else 1


if __name__ == "__main__":
    sys.exit(main())
