"""Runs `pacebot` on a pseudo-terminal, and returns what would be left on the screen."""

import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress

from rich.cells import cell_len

from tests.support.project import START

_CONTROL = re.compile(r"(\x1b\[[0-9;?]*[A-Za-z]|\r|\n)")


def on_terminal(folder, *arguments, width):
    """The exit status and the screen's text. Standard output and error both go to the terminal."""
    reader, writer = pty.openpty()
    termios.tcsetwinsize(writer, (24, width))
    command = [sys.executable, *START, *map(str, arguments)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": writer, "stderr": writer}
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"TERM": "xterm"}, **streams) as process:
        os.close(writer)
        written = b""
        with suppress(OSError):  # how Linux ends a terminal's output
            while chunk := os.read(reader, 65536):
                written += chunk
    os.close(reader)
    return process.returncode, _screen(written.decode())


def _screen(written):
    """Follow the two codes with which a live line is erased, and drop those for colour and the cursor's look."""
    lines = [""]
    for piece in _CONTROL.split(written):
        if piece == "\n":
            lines.append("")
        elif piece == "\x1b[1A":
            lines.pop()
        elif piece == "\x1b[2K":
            lines[-1] = ""
        elif not _CONTROL.fullmatch(piece):
            lines[-1] += piece
    return "\n".join(lines)


def too_wide(text, width):
    """The lines that the terminal would have to break, apart from those that are meant to be copied whole."""
    is_copied = re.compile(r" +pacebot .*| *\S+").fullmatch
    return [line for line in text.splitlines() if cell_len(line) > width and not is_copied(line)]
