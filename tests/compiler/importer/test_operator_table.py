"""Checks the generator of docs/reference/operators.md."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
from tests.support.node_cases import Outcome, table
outcomes = [Outcome(name, name, True, "passed") for name in ("Abs", "Cast", "HannWindow")]
print(table([*outcomes, Outcome("cast_string", "Cast", False, "refused"), Outcome("det", "Det", True, "refused")]))
"""


def test_only_an_operator_with_no_lowering_is_marked():
    """It runs in a process that has compiled nothing, like the one that writes the page."""
    command = [sys.executable, "-X", "utf8", "-c", SCRIPT]
    written = subprocess.check_output(command, cwd=Path(__file__).parents[3], encoding="utf-8")
    assert "Abs (1), HannWindow† (1)." in written
    assert "| Cast | 2 | 1 | 1 |" in written
    assert ", FastGelu, " in written.replace("\n", " ")
    assert written.split()[-1] == "Det."
