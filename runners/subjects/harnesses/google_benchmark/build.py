"""Works out how to build a C++ project with its benchmarks turned on, optimised and with line numbers."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from runners.subjects.harnesses import cmake
from runners.subjects.harnesses.sources import files_where, source_text

CMAKE_OPTION = re.compile(r"(?:option|if)\s*\(\s*(?:NOT\s+)?(\w+)[\s)]", re.IGNORECASE)
MESON_OPTION = re.compile(r"option\s*\(\s*'([\w-]+)'\s*,\s*type\s*:\s*'(boolean|feature)'")
# These name a switch for the project's benchmarks, and not one for the library or for where it comes from.
SWITCH = re.compile(r"(^|[_-])(MICRO_?|G)?BENCH(MARK)?(S|ING|ES)?(_TESTS?|_ENABLED?)?$", re.IGNORECASE)
NOT_A_SWITCH = re.compile(r"^BENCHMARK_(?!ENABLED?$)|SYSTEM|INSTALL|DOWNLOAD|FETCH|EXTERNAL|BUNDLED|VENDOR|HAVE_", re.I)
NEGATIVE = re.compile(r"(^|[_-])(NO|DISABLE|SKIP|WITHOUT)[_-]", re.IGNORECASE)


def script(checkout: Path, sources: Sequence[Path]) -> str | None:
    """Return the script for CMake, Meson or Make, or None for any other build system."""
    if project := _cmake_project(checkout, sources):
        return cmake.script(project.relative_to(checkout), _cmake_switches(project))
    if (checkout / "meson.build").is_file():
        options = source_text(checkout / "meson.options") + source_text(checkout / "meson_options.txt")
        switches = [
            f"-D{name}={'enabled' if kind == 'feature' else 'true'}"
            for name, kind in MESON_OPTION.findall(options)
            if SWITCH.search(name) and not NOT_A_SWITCH.search(name) and not NEGATIVE.search(name)
        ]
        configure = shlex.join(["meson", "setup", cmake.BUILD_FOLDER, "--buildtype=release", "-Ddebug=true", *switches])
        return f'{configure}\nmeson compile -C {cmake.BUILD_FOLDER} -j "$PACEBOT_CORES"'
    if makefile := source_text(checkout / "Makefile"):
        targets = re.findall(r"^(bench(?:mark)?s?)\s*:", makefile, re.MULTILINE)
        return " ".join(['make -j "$PACEBOT_CORES"', *targets[:1]])
    return None


def _cmake_project(checkout: Path, sources: Sequence[Path]) -> Path | None:
    """Return the checkout, unless the benchmarks are a CMake project of their own that no outer one includes."""
    folders = [checkout / each for each in sources[0].relative_to(checkout).parents] if sources else [checkout]
    lists = {folder: text for folder in folders if (text := source_text(folder / "CMakeLists.txt"))}
    for folder, text in lists.items():
        outer = "".join(other for each, other in lists.items() if each in folder.parents)
        if re.search(r"^\s*project\s*\(", text, re.I | re.M) and not re.search(
            rf"add_subdirectory\s*\([^)]*{re.escape(folder.name)}", outer, re.I
        ):
            return folder
    return checkout if checkout in lists else None


def _cmake_switches(project: Path) -> list[str]:
    files = files_where(project, lambda file: file.name == "CMakeLists.txt" or file.suffix == ".cmake")
    names = dict.fromkeys(name for file in files for name in CMAKE_OPTION.findall(source_text(file)))
    return [
        f"-D{name}={'OFF' if NEGATIVE.search(name) else 'ON'}"
        for name in names
        if SWITCH.search(name) and not NOT_A_SWITCH.search(name)
    ]
