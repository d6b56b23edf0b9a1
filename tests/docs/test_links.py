"""Checks that links resolve, that the README leads to every page, and that each page or benchmark named exists."""

import re
from collections import Counter
from functools import cache
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options

from tests.support.project import ROOT

README = ROOT / "README.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SOURCE_FOLDERS = ("benchmarks", "bot", "compiler", "examples", "launcher", "runners", "scripts", "templates", "tests")
HEADINGS = {f"h{level}" for level in range(1, 7)}
PAGE_NAMED_IN_SOURCE = re.compile(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


class Page(HTMLParser):
    """The links and anchors of a markdown text, as GitHub renders it."""

    def __init__(self, markdown):
        super().__init__()
        self.links, self.anchors = [], set()
        self._heading, self._seen = None, Counter()
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, attrs):
        self.links += [value for name, value in attrs if name in ("href", "src")]
        if tag in HEADINGS:
            self._heading = ""

    def handle_data(self, data):
        if self._heading is not None:
            self._heading += data

    def handle_endtag(self, tag):
        if tag in HEADINGS:
            slug = re.sub(r"[^\w -]", "", self._heading.lower()).replace(" ", "-")
            self.anchors.add(f"{slug}-{self._seen[slug]}" if self._seen[slug] else slug)
            self._seen[slug] += 1
            self._heading = None


@cache
def read_page(path):
    return Page(path.read_text(encoding="utf-8"))


def relative_links(path):
    return [link for link in read_page(path).links if not urlsplit(link).scheme]


def target_of(link, source):
    name = unquote(urlsplit(link).path)
    return (source.parent / name).resolve() if name else source


def resolves(link, source):
    target, anchor = target_of(link, source), unquote(urlsplit(link).fragment)
    if not (target.exists() and target.is_relative_to(ROOT)):
        return False
    return not anchor or (target.suffix == ".md" and anchor in read_page(target).anchors)


@each_page
def test_every_relative_link_resolves(page):
    assert [link for link in relative_links(page) if not resolves(link, page)] == []


@each_page
def test_every_benchmark_that_a_page_runs_exists(page):
    modules = re.findall(r"-m (benchmarks(?:\.[a-z0-9_]+)+)", page.read_text(encoding="utf-8"))
    paths = [ROOT / name.replace(".", "/") for name in modules]
    assert [path for path in paths if not (path.with_suffix(".py").is_file() or (path / "__main__.py").is_file())] == []


def test_the_readme_leads_to_every_page_and_picture():
    reached, pending = set(), [README]
    while pending:
        if (path := pending.pop()) not in reached:
            reached.add(path)
            if path in PAGES:
                pending += [target_of(link, path) for link in relative_links(path)]
    assert {*PAGES, *ROOT.glob("docs/images/*")} - reached == set()


def test_every_page_that_the_source_names_exists():
    files = [ROOT / name for name in ("pyproject.toml", "action.yml", ".ci/run")]
    files += [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]
    named = [
        (str(file.relative_to(ROOT)), link)
        for file in files
        if file.is_file() and "__pycache__" not in file.parts
        for link in PAGE_NAMED_IN_SOURCE.findall(file.read_text(encoding="utf-8", errors="replace"))
    ]
    assert named
    assert [(file, link) for file, link in named if not resolves(link, README)] == []


def test_anchors_are_named_as_on_github_and_code_holds_no_links():
    page = Page("# Each side's `env`\n## [[row]]\n## Row\n```\n# A comment\n[a](b.md)\n```\n[c](d.md#e) ![f](g.png)")
    assert (page.anchors, page.links) == ({"each-sides-env", "row", "row-1"}, ["d.md#e", "g.png"])


def test_a_missing_file_or_anchor_does_not_resolve():
    assert resolves("docs/../README.md#pacebot", README)
    assert not any(resolves(link, README) for link in ("missing.md", "#missing", "LICENSE#missing", ".."))
