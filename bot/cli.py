"""The `pacebot` command: its subcommands, and how mistakes and interruptions end it."""

import io
import signal
import sys
import traceback
from types import FrameType

import typer

from bot.commands.bisect import bisect
from bot.commands.compare import compare
from bot.commands.coverage import coverage
from bot.commands.dashboard import dashboard
from bot.commands.demo import demo
from bot.commands.doctor import doctor
from bot.commands.history import history
from bot.commands.importing import import_
from bot.commands.init import init
from bot.commands.model import model
from bot.commands.nightly import nightly
from bot.commands.noise import noise
from bot.commands.publish import publish
from bot.commands.push import push
from bot.commands.record import record
from bot.commands.report import report
from bot.commands.rows import rows
from bot.errors import UserError
from bot.quoting import printable
from bot.result import Verdict
from runners.errors import SetupError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
INTERRUPTED = 130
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


def _stop(number: int, frame: FrameType | None) -> None:
    for each in STOP_SIGNALS:
        signal.signal(each, signal.SIG_IGN)  # a second Ctrl-C must not cut the cleaning up short
    raise SystemExit(INTERRUPTED)


def main(commands: typer.Typer = app) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a locale with no emoji must not cost the verdict
    for each in STOP_SIGNALS:
        if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN:  # nohup means it
            signal.signal(each, _stop)
    try:
        commands(prog_name="pacebot")
    except (UserError, SetupError, OSError) as error:
        typer.echo("\n".join(printable(line, LONGEST_MESSAGE) for line in f"Error: {error}".splitlines()), err=True)
        sys.exit(Verdict.ERROR.exit_status)
    except Exception:
        traceback.print_exc()
        sys.exit(Verdict.ERROR.exit_status)  # Python's own status, 1, would read as a regression
