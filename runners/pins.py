"""Whether two checkouts ask for different dependencies. Both sides run in one environment, which would hide that."""

import re
import tomllib
from pathlib import Path

PIN_FILES = (
    "*requirements*.txt",
    "requirements/*.txt",
    "constraints*.txt",
    "pyproject.toml",
    "pylock*.toml",
    "*.lock",
    "environment.y*ml",
)


def differing_pins(base: Path, head: Path) -> tuple[str, ...]:
    """The dependency files that differ by more than comments and order."""
    old, new = _pins(base), _pins(head)
    return tuple(sorted(name for name in old.keys() | new.keys() if old.get(name, []) != new.get(name, [])))


def _pins(checkout: Path) -> dict[str, list[str]]:
    files = (path for pattern in PIN_FILES for path in checkout.glob(pattern) if path.is_file())
    return {path.relative_to(checkout).as_posix(): sorted(_requirements(path)) for path in files}


def _requirements(path: Path) -> list[str]:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if path.name != "pyproject.toml":
        lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
        return [line for line in lines if line]
    try:
        project = tomllib.loads(text).get("project", {})
    except tomllib.TOMLDecodeError:
        return [text]
    groups = {"": project.get("dependencies", []), **project.get("optional-dependencies", {})}
    return [f"{group}: {requirement}" for group, requirements in groups.items() for requirement in requirements]
