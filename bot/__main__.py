"""Starts the `pacebot` command. `python -m bot` does the same from a checkout that is not installed."""

import os
import signal
import sys

WINDOWS = "Pacebot does not run on Windows itself. Run it in WSL: https://learn.microsoft.com/windows/wsl/install"


def main() -> None:
    if sys.platform == "win32":
        print(WINDOWS, file=sys.stderr)
        sys.exit(2)
    # The imports take a second and leave nothing to clean up. An exception raised inside one would print a traceback.
    signal.signal(signal.SIGINT, lambda number, _: os._exit(128 + number))
    from bot.cli import main as cli

    cli.main()


if __name__ == "__main__":
    main()
