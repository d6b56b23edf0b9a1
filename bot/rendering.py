"""The templates, set up for markdown or for plain text. Both use the same sentences; only the quoting differs."""

import re
import shlex
import textwrap
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bot import figures, quoting, story
from bot.result import Accuracy, Difference, Estimator, Kind, Speed, Status, Verdict
from bot.rowverdict import base_broken, head_broken
from bot.verdict import Concern

LONGEST_COMMAND = 2000
_PLAIN_WORDS = re.compile(r"[a-z]+( [a-z]+){0,5}")  # cannot be markup, a link or a mention


@cache
def markdown() -> Environment:
    return _environment(quoting.code_span, lambda text: f"**{text}**", quoting.code_block)


@cache
def plain_text() -> Environment:
    return _environment(quoting.printable, str, lambda text: textwrap.indent(quoting.log_excerpt(text), "    "))


def _environment(code: Callable[..., str], strong: Callable[[str], str], log: Callable[[str], str]) -> Environment:
    """Whatever a result file says must pass through `code`, `words`, `log` or `command` to reach a reader."""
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
        "cell": quoting.table_cell,
        "words": partial(_words, code),
        "command": lambda arguments: code(shlex.join(arguments), LONGEST_COMMAND),
        "without_row": _without_row,
        "span": story.span,
    }
    numbers = ("rate", "change", "percent", "difference", "duration", "size", "amount", "error")
    environment.filters |= filters | {name: getattr(figures, name) for name in numbers}
    environment.tests |= {test.__name__: test for test in (story.busy, story.unsteady_clock, base_broken, head_broken)}
    enums = (Accuracy, Concern, Difference, Estimator, Kind, Speed, Status, Verdict)
    environment.globals |= {enum.__name__: enum for enum in enums}
    return environment


def _words(code: Callable[[str], str], text: str, count: int = 1) -> str:
    """A kind of kernel or a metric's name: ordinary words where that is safe, in the plural for a `count` above one."""
    words = text.replace("_", " ")
    if len(words) > quoting.LONGEST_NAME or not _PLAIN_WORDS.fullmatch(words):
        words = code(text)
    elif count > 1 and words.endswith(("ion", "mul", "pool", "product", "norm")):
        return f"{words}s"
    return f"{words} kernels" if count > 1 else words


def _without_row(arguments: Sequence[str]) -> list[str]:
    """A row's command, widened to every row."""
    previous = ["", *arguments]
    return [word for word, before in zip(arguments, previous, strict=False) if "--row" not in (word[:5], before)]
