"""Writes the script that builds a CMake project, optimised and with line numbers."""

import shlex
from collections.abc import Sequence
from pathlib import Path

BUILD_FOLDER = "build-pacebot"
BUILD_TYPE = "-DCMAKE_BUILD_TYPE=Release"
WITH_LINE_NUMBERS = 'export CFLAGS="-g $CFLAGS" CXXFLAGS="-g $CXXFLAGS"'


def script(source: Path, switches: Sequence[str], target: str | None = None) -> str:
    configure = shlex.join(["cmake", "-S", str(source), "-B", BUILD_FOLDER, BUILD_TYPE, *switches])
    build = f'cmake --build {BUILD_FOLDER} --parallel "$PACEBOT_CORES"' + (f" --target {target}" if target else "")
    return "\n".join([WITH_LINE_NUMBERS, configure, build])
