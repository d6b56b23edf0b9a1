"""`pacebot compare`: measures a base and a head, and prints the verdict."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from bot.cli.commands import flags
from bot.core.errors import UserError
from runners.host.machine import Target


def compare(
    revisions: Annotated[
        list[str] | None, typer.Argument(metavar="[BASE [HEAD] | TARGET...HEAD]", help="As in `git diff`.")
    ] = None,
    suite: flags.Suite = None,
    row: flags.Rows = None,
    target: flags.OnTarget = Target.CPU,
    device: flags.Device = 0,
    threads: flags.Threads = 1,
    batch: flags.Batch = None,
    budget: flags.Budget = None,
    install: flags.Install = None,
    config_from: Annotated[
        str | None, typer.Option(metavar="REV", help="Take thresholds, tolerances and required rows from here.")
    ] = None,
    base_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="Use this folder as the base.")] = None,
    head_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="Use this folder as the head.")] = None,
    shard: flags.OneShard = "1/1",
    json: flags.Json = None,
    markdown: flags.Markdown = None,
    store: flags.Store = None,
) -> None:
    """Measure two versions side by side, and judge the change.

    With no revisions, the working tree is compared with its merge-base with the default branch.
    Exits 0 for ok or review, 1 for fail and 2 for an error.
    """
    from bot.cli.outputs import prepare_outputs
    from bot.core.progress import show_progress
    from bot.measure.run import run
    from bot.plan.rows import RunOptions
    from bot.plan.sources import from_folders, from_revisions
    from bot.store.missing_commits import fetch_missing_commits

    seconds, part, install = flags.parse_budget(budget), flags.parse_shard(shard), flags.parse_install(install)
    rows = tuple(row or ())
    options = RunOptions(suite, rows, target, device, threads, batch, seconds, part, may_skip=True, profiles=True)
    if not (base_dir or head_dir):
        fetch_missing_commits(Path.cwd(), [*reversed(revisions or []), config_from])
        sources = from_revisions(Path.cwd(), revisions or [], config_from)
    elif revisions:
        raise UserError("Got both revisions and folders. Give revisions, or --base-dir with --head-dir.")
    else:
        sources = from_folders(Path.cwd(), base_dir, head_dir, config_from)
    outputs = prepare_outputs(sources, store, json, markdown)
    with show_progress() as progress:
        result = run(replace(sources, install=install), options, progress)
    outputs.deliver(result)
    raise typer.Exit(result.verdict.exit_status)
