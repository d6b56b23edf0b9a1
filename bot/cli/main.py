"""Builds the `pacebot` command from its subcommands, and turns errors and signals into exit statuses."""

import io
import sys
import traceback
from typing import Annotated

import typer

from bot.cli.commands.bisect import bisect
from bot.cli.commands.compare import compare
from bot.cli.commands.coverage import coverage
from bot.cli.commands.dashboard import dashboard
from bot.cli.commands.demo import demo
from bot.cli.commands.doctor import doctor
from bot.cli.commands.history import history
from bot.cli.commands.importing import import_
from bot.cli.commands.init import init
from bot.cli.commands.model import model
from bot.cli.commands.nightly import nightly
from bot.cli.commands.noise import noise
from bot.cli.commands.publish import publish
from bot.cli.commands.push import push
from bot.cli.commands.record import record
from bot.cli.commands.report import report
from bot.cli.commands.rows import rows
from bot.cli.signals import exit_on_stop_signals
from bot.core.console import open_console, print_text
from bot.core.errors import UserError
from bot.core.escaping import printable
from bot.core.formats.result import Verdict
from runners.errors import SetupError

LONGEST_MESSAGE = 2000

app = typer.Typer(
    help="Tells a pull request whether it made a model slower or wrong, and where.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(init, compare, record, push, nightly, bisect, history, dashboard),
    *(report, publish, coverage, rows, model, demo, noise, doctor),
):
    app.command()(command)
app.command("import")(import_)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from bot.cli.init.distribution import project_metadata

        print_text(f"pacebot {project_metadata()['version']}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    pass


def main(commands: typer.Typer = app) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # print the verdict even in a locale with no emoji
    exit_on_stop_signals()
    try:
        commands(prog_name="pacebot")
    except (UserError, SetupError, OSError) as error:
        lines = (printable(line, LONGEST_MESSAGE) for line in f"Error: {error}".splitlines())
        print_text("\n".join(lines), open_console(stderr=True))
        sys.exit(Verdict.ERROR.exit_status)
    except Exception:
        traceback.print_exc()
        sys.exit(Verdict.ERROR.exit_status)  # Python's own status, 1, would read as a regression
