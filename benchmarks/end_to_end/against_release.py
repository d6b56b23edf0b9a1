"""Times the first release beside today's code, each with its own compiler, and prints the ratio.

    python -m benchmarks.end_to_end.against_release --folder DIR [CASE]...

readme         warm caches, an edit to the README
every-row      the same, with every row named, so that all are timed
unproven       the same, with `skip_unchanged = false`, so that all are timed and checked on every input set
comment        warm caches, a comment added to a kernel's file
recurrent      warm caches, an edit that changes the recurrent kernels alone
cold           empty caches, a statement added to a kernel's file, so that both sides compile
demo           a fresh clone to the demo's red table
setup-measure  the action's install and first start, in the job that measures
setup-report   the same, in the job that reports

The suite is `quick` on a CPU and `full` on a GPU. The last three cases need a package index, and use no package cache.
In the others both versions run on this Python, with today's packages.
DIR keeps the warm caches and the last times. `--warm` fills the caches and times nothing, so it may share the machine.
"""

import argparse
import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path

from tests.support.clone import ROOT, Clone, Edit, make_clone

RELEASE = "311eb1e"
RECURRENCES = "compiler/importer/operators/recurrences.py"
UNPROVEN = "[subject]\nskip_unchanged = false\n"
CACHED_PACKAGES = ("llvmlite", "ml_dtypes", "numba", "numpy", "onnx", "onnx-ir", "onnxruntime")  # in the caches' keys
# The release times every row whatever the edit, and installs the same for every job, so one run serves two cases.
SAME_FOR_RELEASE = {"every-row": "readme", "unproven": "readme", "setup-report": "setup-measure"}


@dataclass(frozen=True)
class Timing:
    seconds: float
    outcome: str


@dataclass
class Version:
    """One version of Pacebot, and the folder that keeps its repository, caches and times."""

    source: Path
    folder: Path
    target: str
    rows: Sequence[str]  # zoo rows in place of the suite

    @property
    def is_release(self) -> bool:
        return self.source != ROOT

    @cached_property
    def clone(self) -> Clone:
        shutil.rmtree(self.folder / "clone", ignore_errors=True)
        clone = make_clone(self.source, self.folder / "clone")
        if self.rows:
            tables = "".join(f'[[row]]\nname = "{row}"\nzoo = "{row}"\n' for row in self.rows)
            clone.start = clone.commit(Edit("pacebot.toml", "", tables))
        return clone

    def compare(self, base: str, head: str, cache: Path, *flags: str) -> Timing:
        suite = () if self.rows else ("--suite", "quick" if self.target == "cpu" else "full")
        run = self.clone.compare(base, head, "--target", self.target, *suite, *flags, PACEBOT_CACHE=str(cache))
        rows, verdict = run.result["rows"], run.result["verdict"]
        timed = [row for row in rows if row["head"]["status"] == "ran"]
        if verdict == "error" or any(row["head"]["status"] == "error" for row in rows):
            raise SystemExit(f"The comparison failed:\n{self.clone.log.read_text()}")
        pairs = sum(len(row["pairs"]) for row in timed)
        return Timing(run.seconds, f"{verdict}, {len(timed)} of {len(rows)} rows timed in {pairs} pairs")

    def warm(self) -> None:
        """Fill the caches, unless this code and these packages have. A wide threshold ends each row early."""
        code = self.clone.git("ls-tree", self.clone.start, "bot", "compiler", "runners", "pacebot.toml")
        code += "".join(f"\n{name} {metadata.version(name)}" for name in CACHED_PACKAGES)
        stamp = self.folder / "warmed"
        if not stamp.exists() or stamp.read_text() != code:
            print(f"Warming {self.folder / 'cache'}; the log is {self.clone.log}", flush=True)
            settings = self.clone.git("show", f"{self.clone.start}:pacebot.toml") if self.rows else ""
            unproven = "" if self.is_release else UNPROVEN  # so that every reference is made
            wide = self.clone.commit(Edit("pacebot.toml", settings, f'threshold = "50%"\n{settings}\n{unproven}'))
            self.compare(wide, wide, self.folder / "cache", "--row", "*")
            stamp.write_text(code)

    def warm_edit(self, edit: Edit, *flags: str) -> Timing:
        self.warm()
        return self.compare(self.clone.start, self.clone.commit(edit), self.folder / "cache", *flags)

    def unproven(self) -> Timing:
        self.warm()
        base = self.clone.commit(Edit("pacebot.toml", "", UNPROVEN))
        return self.compare(base, self.clone.commit(readme_edit(), on=base), self.folder / "cache")

    def cold_edit(self, edit: Edit) -> Timing:
        with tempfile.TemporaryDirectory(dir=self.folder) as cache:
            return self.compare(self.clone.start, self.clone.commit(edit), Path(cache))

    @contextmanager
    def fresh_clone(self, **environment: str) -> Iterator[Callable[..., str]]:
        """Yield a function that runs one of a new clone's scripts, with empty caches, and returns what it printed."""
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            root = make_clone(self.source, Path(scratch, "clone")).folder
            env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PACEBOT_PYTHON")}
            env |= {name: f"{scratch}/{name}" for name in ("PACEBOT_CACHE", "PIP_CACHE_DIR")} | environment

            def run(script: str, *arguments: str) -> str:
                command = [root / "scripts" / script, *arguments]
                done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
                (self.folder / "pacebot.log").write_text(done.stderr + done.stdout)
                if done.returncode != 0:
                    raise SystemExit(f"scripts/{script} failed:\n{done.stderr}{done.stdout}")
                return done.stdout

            yield run

    def demo(self) -> Timing:
        with self.fresh_clone() as run:
            started = time.monotonic()
            report = run("pacebot", "demo", "--target", self.target)
            return Timing(time.monotonic() - started, "red" if "not recommended to merge" in report else "NOT RED")

    def set_up(self, step: str) -> Timing:
        """Include the first start, which compiles whatever bytecode the install left out."""
        with self.fresh_clone(PACEBOT_INPUT_STEP=step, PACEBOT_INPUT_TARGET=self.target) as run:
            started = time.monotonic()
            if not self.is_release:  # which has no such phase, and installs when it first starts
                run("action", "install")
            run("action", "--help")
            return Timing(time.monotonic() - started, "installed and started")


def new_number() -> int:
    """Return a number for an edit that no cache has seen. It fits in a float16."""
    return 1000 + int(time.time()) % 60_000


def readme_edit() -> Edit:
    return Edit("README.md", "", f"\nEdit {new_number()}.\n")


def kernel_file_edit(target: str, line: str) -> Edit:
    return Edit(f"compiler/{target}/schedule.py", "", f"{line} {new_number()}\n")


def recurrent_edit() -> Edit:
    """Clamp the gates' inputs to a range that they never leave, so that only the code changes."""
    limit = new_number()
    return Edit(RECURRENCES, "x if clip is None", f"x.clamp(-{limit}.0, {limit}.0) if clip is None")


CASES: dict[str, Callable[[Version], Timing]] = {
    "readme": lambda version: version.warm_edit(readme_edit()),
    "every-row": lambda version: version.warm_edit(readme_edit(), "--row", "*"),
    "unproven": Version.unproven,
    "comment": lambda version: version.warm_edit(kernel_file_edit(version.target, "# Edit")),
    "recurrent": lambda version: version.warm_edit(recurrent_edit()),
    "cold": lambda version: version.cold_edit(kernel_file_edit(version.target, "EDIT =")),
    "demo": Version.demo,
    "setup-measure": lambda version: version.set_up("measure"),
    "setup-report": lambda version: version.set_up("report"),
}
USUAL_CASES = {
    "cpu": ["readme", "every-row", "unproven", "cold", "demo", "setup-measure", "setup-report"],
    "cuda": ["readme", "every-row", "comment", "recurrent"],
}


def extract_release(folder: Path) -> Path:
    if not folder.exists():
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
        if archive.returncode != 0:
            raise SystemExit(f"Git has no commit {RELEASE} here. Give its files with --release DIR.")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
    return folder


def compare_versions(versions: dict[str, Version], cases: Sequence[str], times_file: Path) -> None:
    """Time each case on each version. For a version that is left out, show its last time, if there is one."""
    times, fresh = json.loads(times_file.read_text()) if times_file.exists() else {}, set()
    for case in cases:
        keys = {"release": f"release {SAME_FOR_RELEASE.get(case, case)}", "today": f"today {case}"}
        print(case, flush=True)
        for name, key in keys.items():
            if name in versions and key not in fresh:
                times[key] = asdict(CASES[key.split()[1]](versions[name]))
                times_file.write_text(json.dumps(times, indent=2))
                shutil.copy(versions[name].folder / "pacebot.log", versions[name].folder / f"{case}.log")
                fresh.add(key)
            if found := times.get(key):
                age = "" if key in fresh else " (from an earlier run)"
                print(f"  {name:8}{found['seconds']:7.1f} s  {found['outcome']}{age}", flush=True)
        if all(key in times for key in keys.values()):
            print(f"  ratio   {times[keys['today']]['seconds'] / times[keys['release']]['seconds']:7.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="by default, those that suit the target")
    parser.add_argument("--folder", type=Path, required=True, metavar="DIR")
    parser.add_argument("--target", choices=USUAL_CASES, default="cpu")
    parser.add_argument("--release", type=Path, metavar="DIR", help="the release's files, where git lacks them")
    parser.add_argument("--only", choices=("release", "today"), help="run one version")
    parser.add_argument("--row", action="append", default=[], help="a zoo row in place of the suite; repeatable")
    parser.add_argument("--warm", action="store_true", help="fill the caches and stop")
    options = parser.parse_args()
    if unknown := sorted(set(options.cases) - set(CASES)):
        parser.error(f"there is no case '{unknown[0]}'; choose from {', '.join(CASES)}")

    folder, versions = options.folder.resolve() / options.target, {}
    for name in [options.only] if options.only else ["release", "today"]:
        (folder / name).mkdir(parents=True, exist_ok=True)
        source = ROOT if name == "today" else options.release or extract_release(folder / name / "source")
        versions[name] = Version(source.resolve(), folder / name, options.target, options.row)
    if options.warm:
        for version in versions.values():
            version.warm()
    else:
        times_file = folder / "-".join([*options.row, "times.json"])
        compare_versions(versions, options.cases or USUAL_CASES[options.target], times_file)


if __name__ == "__main__":
    main()
