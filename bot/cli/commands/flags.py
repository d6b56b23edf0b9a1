"""Declares and parses the flags that several subcommands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from bot.core.errors import UserError
from bot.core.formats.result import Shard
from bot.settings.units import parse_duration
from runners.host.machine import Target

MAX_SHARDS = 10_000

Suite = Annotated[str | None, typer.Option("--suite", metavar="NAME", help="Use the rows of this suite.")]
Rows = Annotated[list[str] | None, typer.Option("--row", metavar="GLOB", help="Use only these rows. May be repeated.")]
OnTarget = Annotated[Target, typer.Option("--target", case_sensitive=False, help="The kind of device.")]
Device = Annotated[int, typer.Option("--device", min=0, metavar="N", help="The GPU's index.")]
Threads = Annotated[int, typer.Option("--threads", min=1, max=4096, metavar="N", help="CPU threads for the subject.")]
Batch = Annotated[int | None, typer.Option("--batch", min=1, max=2**31, metavar="N", help="Override the batch size.")]
Budget = Annotated[str | None, typer.Option("--budget", metavar="TIME", help="A time limit, such as 20m.")]
Install = Annotated[
    str | None, typer.Option("--install", metavar="COMMAND", help="Run this in a new environment for each side.")
]
OneShard = Annotated[str, typer.Option("--shard", metavar="I/N", help="Measure only shard I of N, counting from 1.")]
Json = Annotated[Path | None, typer.Option("--json", metavar="FILE", dir_okay=False, help="Write the result here.")]
Markdown = Annotated[
    Path | None, typer.Option("--markdown", metavar="FILE", dir_okay=False, help="Write the comment here.")
]
Store = Annotated[
    Path | None,
    typer.Option("--store", metavar="DIR", file_okay=False, help="The store's folder. Default: .pacebot/."),
]
Push = Annotated[bool, typer.Option("--push", help="Also push the results to the data branch on origin.")]
Coverage = Annotated[
    Path | None, typer.Option("--coverage", metavar="FILE", help="Add the section from `pacebot coverage --json`.")
]


def parse_budget(text: str | None) -> float | None:
    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise UserError(f"--budget: {error}.") from None


def parse_install(command: str | None) -> str | None:
    from bot.plan.reproduce import WITHHELD_INSTALL

    if command == WITHHELD_INSTALL:
        raise UserError(
            f"Replace {WITHHELD_INSTALL} with the command that installs the dependencies, which is `install` in the "
            "workflow. Reports leave it out if the repository does not hold all of it, since it may contain a secret."
        )
    return command or None


def parse_shard(text: str) -> Shard:
    found = re.fullmatch(r"(\d{1,5})/(\d{1,5})", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS:
        raise UserError(f"--shard: '{text}' is not I/N with I from 1 to N, such as 2/4. N is at most {MAX_SHARDS:,}.")
    return Shard(int(found[1]), int(found[2]))
