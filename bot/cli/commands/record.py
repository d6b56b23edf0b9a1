"""Defines `pacebot record`, which measures one commit for the history."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from bot.cli.commands import flags
from runners.host.machine import Target


def record(
    commit: Annotated[str, typer.Argument(metavar="[COMMIT]", help="The commit to measure.")] = "HEAD",
    suite: flags.Suite = None,
    row: flags.Rows = None,
    target: flags.OnTarget = Target.CPU,
    device: flags.Device = 0,
    threads: flags.Threads = 1,
    batch: flags.Batch = None,
    install: flags.Install = None,
    json: flags.Json = None,
    store: flags.Store = None,
    push: flags.Push = False,
) -> None:
    """Measure one commit and save the result in the store."""
    from bot.cli.outputs import prepare_outputs
    from bot.core.progress import show_progress
    from bot.measure.run import run
    from bot.plan.rows import RunOptions
    from bot.plan.sources import one_commit
    from bot.store.missing_commits import fetch_missing_commits

    install = flags.parse_install(install)
    fetch_missing_commits(Path.cwd(), [commit])
    sources = replace(one_commit(Path.cwd(), commit), install=install)
    outputs = prepare_outputs(sources, store, json, push=push)
    with show_progress() as progress:
        result = run(sources, RunOptions(suite, tuple(row or ()), target, device, threads, batch), progress)
    outputs.deliver(result)
    raise typer.Exit(result.verdict.exit_status)
