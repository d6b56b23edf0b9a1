"""Finds the files in which the head changed a benchmark's own code.

Such a benchmark is still compared, or an edit could hide any loss. But it may now do other work, so it needs a review.
"""

import re
from pathlib import Path

from bot.plan.workspace import BASE, HEAD, Workspace
from runners.subjects.harnesses.registry import HARNESSES
from runners.subjects.harnesses.sources import source_text
from runners.subjects.source_tree import source_folders

CPP_BENCHMARK = re.compile(r"\bbenchmark::State\b|\bState ?& ?\w+\)")
# By a file's suffix: what shows that a top-level definition is a benchmark, once its white space is single spaces.
BENCHMARK_SIGNS = {
    ".py": re.compile(r"\bdef \w+\([^)]*\bbenchmark\b"),
    ".go": re.compile(r"\*testing\.B\b"),
    ".rs": re.compile(r"&mut (criterion::)?(Criterion|Bencher|BenchmarkGroup)\b"),
    **dict.fromkeys((".cc", ".cpp", ".cxx", ".cu", ".h", ".hpp"), CPP_BENCHMARK),
}
DEFINITION_START = re.compile(r"^(?=[^\s(){}\]])", re.MULTILINE)  # a line that is neither indented nor a bracket's
COMMENT_LINE = re.compile(r"^[ \t]*(//|# ).*", re.MULTILINE)


def edited_benchmarks(workspace: Workspace) -> tuple[str, ...]:
    """Return the files that have a benchmark on both sides, and of whose base's benchmarks the head lacks one."""
    checkouts = workspace.checkouts
    if BASE not in checkouts or not all(each.subject.harness for each in checkouts.values()):
        return ()
    base, head = checkouts[HEAD].guard.sides
    files = (folder / name for folder, names in source_folders(base) for name in names)
    harness = HARNESSES[checkouts[BASE].subject.harness or ""]
    edited = (file for file in files if _is_edited(base / file, head / file))
    return tuple(sorted(str(file) for file in edited if harness.defines_benchmarks(base / file)))


def _is_edited(old: Path, new: Path) -> bool:
    if not (sign := BENCHMARK_SIGNS.get(old.suffix)) or (before := source_text(old)) == (after := source_text(new)):
        return False
    kept = _benchmarks(after, sign)
    return bool(kept and _benchmarks(before, sign) - kept)


def _benchmarks(source: str, sign: re.Pattern[str]) -> set[str]:
    definitions = (" ".join(each.split()) for each in DEFINITION_START.split(COMMENT_LINE.sub("", source)))
    return set(filter(sign.search, definitions))
