"""Replaces the gate in an uploaded result with the target branch's, so that a pull request cannot loosen its limits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from bot.core.formats.result import FORMAT, Result, Row, Status
from bot.settings.catalogue import build_catalogue
from bot.settings.file import RowTable, SettingsFile
from bot.settings.gate import row_gate, row_tolerance

REPRODUCE_FLAGS = {"--row", "--target", "--device", "--threads", "--batch", "--config-from", "--install"}
SHORTEST_SHA = 7


def apply_trusted_gate(result: Result, gate: SettingsFile) -> Result:
    tables = build_catalogue(gate, [row.name for row in result.rows]).rows
    rows = tuple(_apply_to_row(row, tables.get(row.name), gate) for row in result.rows)
    rows = tuple(row if _is_about(result, row.reproduce) else replace(row, reproduce=()) for row in rows)
    settings = replace(result.settings, threshold=gate.threshold, blocking=gate.blocking)
    return replace(result, format=FORMAT, rows=rows, settings=settings)


def _is_about(result: Result, command: Sequence[str]) -> bool:
    """Readers paste this command into a shell, so it may name no other program or commit, and no file to write."""
    named = list(takewhile(lambda word: not word.startswith("-"), command))
    revisions, commits = named[2:], [(side and side.commit) or "" for side in (result.base, result.head)]
    pairs = zip(revisions, commits, strict=False)
    return (
        named[:2] == ["pacebot", "compare"]
        and len(revisions) <= len(commits)
        and all(len(word) >= SHORTEST_SHA and sha.startswith(word) for word, sha in pairs)
        and _are_reproduce_flags(iter(command[len(named) :]))
    )


def _are_reproduce_flags(words: Iterator[str]) -> bool:
    """Each flag takes the next word as its value, which must not look like a flag itself."""
    return all(
        word.startswith("--row=") or (word in REPRODUCE_FLAGS and not next(words, "-").startswith("-"))
        for word in words
    )


def _apply_to_row(row: Row, gated: RowTable | None, gate: SettingsFile) -> Row:
    if row.is_unchanged and not gate.subject.skip_unchanged:  # the gate wanted it timed
        base, head = (replace(side, status=Status.NOT_REACHED, message=None) for side in (row.base, row.head))
        row = replace(row, base=base, head=head)
    tolerance = row.gate.tolerance  # a row that the gate does not have yet keeps its own
    if gated:
        claimed = math.inf if tolerance is None else tolerance
        tolerance = row_tolerance(
            gated, zoo_model=_zoo_model(row, gated), precision=row.precision, target=row.target, claimed=claimed
        )
    return replace(row, gate=row_gate(gate.gate_for(gated), tolerance))


def _zoo_model(row: Row, gated: RowTable) -> str | None:
    """A result does not name its zoo model. It is taken to be the gate's unless the head redefined the row."""
    is_redefined = row.head.model_sha256 is not None or row.base.definition != row.head.definition
    return None if is_redefined else gated.zoo
