"""Sets up the Jinja environments for markdown, plain text and the terminal.

All three render the same sentences. They differ in the filters that escape a user's text: `code`, `strong` and `log`.
"""

import re
import textwrap
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bot.core import escaping
from bot.core.formats.result import (
    Accuracy,
    Difference,
    Estimator,
    Kind,
    MetricProblem,
    MetricVerdict,
    Row,
    Settings,
    Speed,
    Status,
    Verdict,
)
from bot.judge.row import base_broken, head_broken
from bot.judge.table import VerdictReason
from bot.report import number_format, view
from bot.report.metric_lines import needs_attention
from bot.report.text_table import table_lines
from runners.profiling import advice
from runners.subjects.output_formats.registry import FORMATS

LONGEST_COMMAND = 2000
CUT_SHORT = " (cut short: take the rest from each row's command in the result file)"
MAX_NAMED_ROWS = 10
LONGEST_NOTE = 500

# Text like this cannot be markup, a link or a mention, so it needs no escaping.
_PLAIN_WORDS = re.compile(r"[a-z]+( [a-z]+){0,5}")
_PLAIN_SENTENCE = re.compile(r"[A-Za-z0-9 ,']{1,300}\.(?: [A-Z][A-Za-z0-9 ,']{1,300}\.)?")


@cache
def markdown() -> Environment:
    return _environment(escaping.code_span, lambda text: f"**{text}**", escaping.code_block)


@cache
def plain_text() -> Environment:
    return _environment(escaping.printable, str, _indented_log)


@cache
def styled_text() -> Environment:
    """Plain text with ANSI codes for bold. A user's text has its control characters escaped, so it adds none."""
    environment = _environment(escaping.printable, lambda text: f"\x1b[1m{text}\x1b[0m", _indented_log)
    environment.filters["sentence"] = lambda text: escaping.printable(_without_backticks(text), LONGEST_NOTE)
    return environment


def _indented_log(text: str) -> str:
    """The first line is Pacebot's own sentence. The others are a program's output, which is not altered."""
    cause, newline, output = escaping.log_excerpt(text).partition("\n")
    return textwrap.indent(_without_backticks(cause) + newline + output, "    ")


def _without_backticks(sentence: str) -> str:
    """Drop the backticks around a single word. Those around a command keep it on one line."""
    return re.sub(r"(?<!\S)`([^`\s]+)`", r"\1", sentence)


def _environment(code: Callable[..., str], strong: Callable[[str], str], log: Callable[[str], str]) -> Environment:
    """A template must pass all text from a result file through one of the escaping filters."""
    environment = Environment(
        loader=PackageLoader("templates", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    filters: dict[str, Callable[..., Any]] = {
        "code": code,
        "strong": strong,
        "log": log,
        "cell": escaping.table_cell,
        "words": partial(_words, code),
        "sentence": lambda text: text if _PLAIN_SENTENCE.fullmatch(text) else code(text, LONGEST_NOTE),
        "advice": lambda text: text if text in advice.SENTENCES else code(text, LONGEST_NOTE),
        "command": partial(_command, code),
        "command_for_all": _command_for_all,
        "reading_range": view.reading_range,
        "kernel_labels": view.kernel_labels,
        "table_lines": table_lines,
    }
    numbers = (
        "rate",
        "speed",
        "time_change",
        "shown_interval",
        "change",
        "percent",
        "difference",
        "duration",
        "size",
        "amount",
        "extra_digits",
        "error",
    )
    environment.filters |= filters | {name: getattr(number_format, name) for name in numbers}
    tests = (
        view.overloaded,
        view.unsteady_clock,
        needs_attention,
        base_broken,
        head_broken,
        number_format.is_time_or_size,
    )
    environment.tests |= {test.__name__: test for test in tests}
    enums = (Accuracy, VerdictReason, Difference, Estimator, Kind, MetricProblem, MetricVerdict, Speed, Status, Verdict)
    environment.globals |= {enum.__name__: enum for enum in enums}
    environment.globals["rate_sources"] = {each.name: each.description for each in FORMATS}
    return environment


def _words(code: Callable[[str], str], text: str, count: int = 1) -> str:
    """Write a kernel's kind or a metric's name as ordinary words if that is safe, in the plural if `count` > 1."""
    words = text.replace("_", " ")
    if len(words) > escaping.LONGEST_NAME or not _PLAIN_WORDS.fullmatch(words):
        words = code(text)
    elif count > 1 and words.endswith(("ion", "mul", "pool", "product", "norm")):
        return f"{words}s"
    return f"{words} kernels" if count > 1 else words


def _command(code: Callable[..., str], arguments: Sequence[str]) -> str:
    """A command that is too long loses its last words, and says so. A cut inside one could undo its quoting."""
    words = [*map(escaping.shell_word, arguments)]
    lengths = accumulate(len(word) + 1 for word in words)
    kept = [word for word, length in zip(words, lengths, strict=True) if length <= LONGEST_COMMAND]
    return code(" ".join(kept), LONGEST_COMMAND) + (CUT_SHORT if kept != words else "")


def _command_for_all(rows: Sequence[Row], settings: Settings) -> list[str]:
    """One command that measures all these rows. If they are many and one suite holds them, it names the suite."""
    if len(rows) == 1:
        return list(rows[0].reproduce)
    shared, _ = _split_off_row(rows[0].reproduce)
    if len(rows) <= MAX_NAMED_ROWS or settings.has_chosen_rows:
        return shared + [word for row in rows for word in _split_off_row(row.reproduce)[1]]
    return shared + (["--suite", settings.suite] if settings.suite else [])


def _split_off_row(command: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split a command into its other words and the words of its `--row NAME`."""
    others: list[str] = []
    chosen: list[str] = []
    for word, before in zip(command, ["", *command], strict=False):
        (chosen if word.startswith("--row") or before == "--row" else others).append(word)
    return others, chosen
