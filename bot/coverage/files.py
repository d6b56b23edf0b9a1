"""Reads a Cobertura or an LCOV file: which lines of the repository's files ran."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from xml.etree import ElementTree

from bot.errors import UserError

MAX_BYTES = 256 * 2**20
Lines = dict[str, dict[int, bool]]  # by file, then by line
Record = tuple[list[str], list[tuple[str, str]]]  # the paths that a file may have; its lines' numbers and counts


def read_lines(path: Path, tracked: Collection[str]) -> Lines:
    """Files get their names among `tracked`. Others, such as a system's headers, are left out."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES // 2**20} MiB, the limit for a coverage file.")
    names, found, lines = _Names(tracked), False, defaultdict[str, dict[int, bool]](dict)
    try:
        for paths, counts in _records(path.read_bytes()):
            found = True
            candidates = names.find(paths) if counts else []
            if len(candidates) > 1:
                raise UserError(
                    f"{path} names {paths[-1]}, which may be {' or '.join(candidates[:3])}. "
                    "Have the tool write paths from the repository's root; coverage.py does in LCOV."
                )
            for name in candidates:
                for number, count in counts:  # a line comes again for each template, class or test that has it
                    lines[name][int(number)] = lines[name].get(int(number), False) or float(count) > 0
    except (ElementTree.ParseError, KeyError, LookupError, ValueError) as error:
        raise UserError(f"{path} is not valid Cobertura XML or UTF-8 LCOV ({error}). Write it again.") from None
    if not lines:
        cause = "names no file that git tracks" if found else "has no lines. It must be Cobertura XML or LCOV"
        raise UserError(f"{path} {cause}. Check the command that wrote it.")
    return dict(lines)


def _records(content: bytes) -> Iterator[Record]:
    is_xml = content.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"<")
    return (
        _cobertura(ElementTree.fromstring(content.lstrip(b" \t\r\n"))) if is_xml else _lcov(content.decode("utf-8-sig"))
    )


def _cobertura(root: ElementTree.Element) -> Iterator[Record]:
    sources = [(source.text or "").strip() for source in root.iter("source")]
    for each in root.iter("class"):
        name, lines = each.attrib["filename"], each.iterfind("lines/line")
        paths = [*(f"{source}/{name}" for source in sources), name]
        yield paths, [(line.attrib["number"], line.attrib["hits"]) for line in lines]


def _lcov(text: str) -> Iterator[Record]:
    name, counts = None, list[tuple[str, str]]()
    for line in text.splitlines():
        key, _, value = line.strip().partition(":")
        if key == "SF":
            name, counts = value, []
        elif key == "DA":
            number, count, *_ = value.split(",")
            counts.append((number, count))
        elif key == "end_of_record" and name:
            yield [name], counts
            name = None
    if name:
        raise ValueError("it is cut short")


class _Names:
    def __init__(self, tracked: Collection[str]) -> None:
        self._tracked, self._by_end = set(tracked), defaultdict(list)
        for name in tracked:
            for end in _ends(name):
                self._by_end[end].append(name)

    def find(self, paths: list[str]) -> list[str]:
        """The longest tracked ends of the paths; or else the tracked files that end with a whole path."""
        paths = [posixpath.normpath(path.replace("\\", "/")) for path in paths]
        if ends := {end for path in paths for end in _ends(path) if end in self._tracked}:
            return sorted(ends.difference(*(_ends(end)[1:] for end in ends)))
        return sorted(next((self._by_end[path] for path in paths if path in self._by_end), []))


def _ends(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
