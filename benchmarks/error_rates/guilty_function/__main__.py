"""Runs `pacebot compare` on each plant. Usage: python -m benchmarks.error_rates.guilty_function [NUMBER...]"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.error_rates.guilty_function.plants import INNOCENT, PLANTS, Plant
from bot.core.formats import result_file
from bot.core.formats.result import Row
from tests.support.project import START


def compare(plant: Plant, folder: Path) -> Row:
    root = shutil.copytree(Path(__file__).with_name(plant.program), folder / "repository")
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@localhost"]
    for arguments in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-q", "-m", "Start"]):
        subprocess.run([*git, *arguments], cwd=root, check=True)
    for file, old, new in (*plant.edits, *INNOCENT[plant.program]):
        text = (root / file).read_text()
        assert old in text, f"{file} lacks {old!r}"
        (root / file).write_text(text.replace(old, new))
    command = [sys.executable, *START, "compare", "--json", folder / "result.json"]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(done.stdout + done.stderr)
    return result_file.read(folder / "result.json").rows[0]


def main() -> None:
    numbers = [int(word) for word in sys.argv[1:]] or range(1, len(PLANTS) + 1)
    first = innocent = 0
    for number in numbers:
        plant = PLANTS[number - 1]
        with tempfile.TemporaryDirectory() as folder:
            row = compare(plant, Path(folder))
        named = [each.function.name for each in row.profile.functions] if row.profile else []
        first += named[:1] == [plant.function]
        innocent += sum(name != plant.function for name in named)
        answer = ", ".join(named) or ((row.profile.problem or "none") if row.profile else f"none: it is {row.speed}")
        longer = row.rate_base / row.rate_head - 1
        print(
            f"{number}. {plant.program}, {plant.mistake} in {plant.function}, {longer:+.0%}: named {answer}", flush=True
        )
    print(f"The guilty function was named first in {first} of {len(numbers)}. Other functions named: {innocent}.")


main()
