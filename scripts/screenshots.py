"""Draws the README's two pictures into docs/images: .venv/bin/python -m scripts.screenshots

The comment is the report of a real `pacebot demo`. The dashboard is the real site, built from a simulated history.
It needs the tests' environment (`scripts/install test`) and Debian's fonts-inter and fonts-noto-color-emoji.
"""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import cmarkgfm
from cmarkgfm.cmark import Options
from PIL import Image
from playwright.sync_api import Browser

from bot.core.formats.alert import Alert, BisectOutcome
from bot.core.formats.result import Machine
from tests.support import histories
from tests.support.browser import chromium, settle
from tests.support.project import START

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"
PIXEL_DENSITY = 2

COMMENT_WIDTH = 820
COMMENT_STYLE = """
body { margin: 0; font: 14px/1.5 Inter, "Noto Color Emoji"; color: #20242a; }
article { border: 1px solid #d0d6de; border-radius: 6px; overflow: hidden; }
header { padding: 7px 16px; background: #f5f7f9; border-bottom: 1px solid #d0d6de; color: #5a626d; }
header b { color: #20242a; }
main { padding: 14px 16px; }
h3, p, table { margin: 0 0 10px; }
table { border-collapse: collapse; }
th, td { padding: 5px 13px; border: 1px solid #d0d6de; }
code { padding: 2px 5px; border-radius: 5px; background: #eef0f3; font: 12px monospace; }
"""

DASHBOARD_WIDTH = 1240
DAYS = 60
STEP_DAY, DRIFT_START, DRIFT_END = 38, 18, 28
MACHINE = Machine(cpu="Example CPU", cores=8)
RATES = {
    "encoder": [412 * (0.92 if day >= STEP_DAY else 1) for day in range(DAYS)],
    "ranker": [6900 * 0.99 ** (min(max(day, DRIFT_START), DRIFT_END) - DRIFT_START) for day in range(DAYS)],
    "decoder": [88] * DAYS,
    "tokenizer": [21_500] * DAYS,
}
TITLES = {STEP_DAY: "Pad every batch to 512 tokens", DAYS - 1: "Update the changelog"}


def pacebot(folder: Path, *arguments: str) -> str:
    return subprocess.check_output([sys.executable, *START, *arguments], cwd=folder, encoding="utf-8")


def demo_comment(folder: Path) -> str:
    pacebot(folder, "demo", "--json", "result.json")
    return pacebot(folder, "report", "result.json")


def simulated_site(folder: Path) -> str:
    """Builds the dashboard of a repository with a step and a drift, and returns its address."""
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main"], cwd=folder, check=True)
    subprocess.run(["git", "remote", "add", "origin", "https://example.com/team/models"], cwd=folder, check=True)
    commits = histories.make_commits(folder, DAYS, title=lambda day: TITLES.get(day, f"Change {day}"))

    def alert(row: str, good: int, bad: int, **fields: object) -> Alert:
        change, machine = RATES[row][bad] / RATES[row][good] - 1, f"{MACHINE.cpu}, {MACHINE.cores} cores"
        opened = histories.day(bad)
        return histories.alert(
            row, commits[good], commits[bad], rate_change=change, machine=machine, opened=opened, **fields
        )

    alerts = [
        alert("encoder", STEP_DAY - 1, STEP_DAY, pull=212, issue=214),
        alert("ranker", DRIFT_START, DRIFT_END, cause=BisectOutcome.DRIFT, issue=187),
    ]
    results = histories.runs(RATES, commits, anchor=0, noise=0.006, runner=0.05, machine=MACHINE)
    histories.fill(folder / ".pacebot", results, alerts)
    return pacebot(folder, "dashboard").strip()


def draw_comment(browser: Browser, markdown: str) -> bytes:
    body = cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE)
    page = browser.new_page(viewport={"width": COMMENT_WIDTH, "height": 600}, device_scale_factor=PIXEL_DENSITY)
    page.set_content(
        f"<!doctype html><style>{COMMENT_STYLE}</style>"
        f"<article><header><b>Pacebot</b> commented</header><main>{body}</main></article>"
    )
    return page.locator("article").screenshot()


def draw_dashboard(browser: Browser, address: str) -> bytes:
    """Shows the page from its top to the end of the first line of charts."""
    page = browser.new_page(viewport={"width": DASHBOARD_WIDTH, "height": 1600}, device_scale_factor=PIXEL_DENSITY)
    page.clock.set_fixed_time(histories.day(DAYS))  # or else the page warns that the last run is old
    page.goto(address)
    page.add_style_tag(content="body { font-family: Inter; }")  # in place of whatever the system has
    settle(page)
    bottom = page.locator(".card").first.evaluate("card => card.getBoundingClientRect().bottom")
    return page.screenshot(clip={"x": 0, "y": 0, "width": DASHBOARD_WIDTH, "height": bottom + 10})


def save(name: str, png: bytes) -> None:
    """Saves the picture with a palette, which keeps the file small."""
    IMAGES.mkdir(exist_ok=True)
    picture = Image.open(io.BytesIO(png)).convert("RGB")
    picture.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1).save(IMAGES / name, optimize=True)
    print(f"Wrote {IMAGES / name}")


def main() -> None:
    if not all(subprocess.check_output(["fc-list", font]) for font in ("Inter", "Noto Color Emoji")):
        raise SystemExit("The pictures need two fonts. On Debian, install fonts-inter and fonts-noto-color-emoji.")
    with tempfile.TemporaryDirectory() as scratch:
        comment, address = demo_comment(Path(scratch)), simulated_site(Path(scratch))
        with chromium() as browser:
            save("comment.png", draw_comment(browser, comment))
            save("dashboard.png", draw_dashboard(browser, address))


if __name__ == "__main__":
    main()
