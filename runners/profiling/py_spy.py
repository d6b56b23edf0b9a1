"""Samples Python with py-spy, by wall time, so that a sleep counts too."""

import json
import os
import re
import shutil
import sysconfig
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from runners.host.system import IS_LINUX
from runners.profiling import advice
from runners.profiling.stacks import Frame, SamplerError, Samples, Stack
from runners.profiling.workload import Workload

SAMPLES_PER_RUN = 5000  # at most, however long the command runs
WAITS_FOR_THREAD = re.compile(r"/(threading|queue|selectors)\.py$|/(multiprocessing|concurrent/futures)/\w+\.py$")
WAITS_FOR_PROGRAM = "/subprocess.py"


@dataclass(frozen=True)
class PySpy:
    """Unwinding `native` frames too is slower, so it takes fewer samples a second, for longer."""

    native: bool = False
    name = "py-spy"

    @property
    def seconds(self) -> float:
        return 2.5 if self.native else 1.5

    def sample(self, workload: Workload, folder: Path) -> Samples:
        if not IS_LINUX and os.geteuid() != 0:
            raise SamplerError(advice.PY_SPY_NEEDS_ROOT)
        rate = max(1, min(150 if self.native else 300, int(SAMPLES_PER_RUN / workload.seconds)))
        output = folder / "py-spy.json"
        command = [_find_program(workload, folder), "record", "--format=speedscope", f"--output={output}"]
        command += [f"--rate={rate}", "--idle", "--subprocesses", "--full-filenames", *["--native"] * self.native, "--"]
        output.unlink(missing_ok=True)
        _, printed = workload.run_under(command)  # its status is not the command's, and may be 1 after a good run
        try:
            return _without_idle_threads(_read_speedscope(output))
        except (OSError, ValueError, LookupError):
            if re.search("permission denied|not permitted", printed, re.IGNORECASE):
                raise SamplerError(advice.PY_SPY_NOT_PERMITTED) from None
            reason = re.search("^Error: (.*)", printed, re.MULTILINE)
            raise SamplerError(f"py-spy recorded nothing: {reason[1] if reason else printed[-200:]}") from None

    def is_blind_to(self, samples: Samples) -> bool:
        """Return whether most of the time went to waiting for a program that is not Python."""
        waiting = sum(count for stack, count in samples.items() if _python_file(stack).endswith(WAITS_FOR_PROGRAM))
        return waiting >= sum(samples.values()) * 0.7


def _find_program(workload: Workload, folder: Path) -> str:
    """A wrapper may see only the run's own folders, so it gets a copy."""
    found = shutil.which("py-spy", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if not found:
        raise SamplerError(advice.PY_SPY_MISSING)
    return str(shutil.copy(found, folder)) if workload.launch.wrapper else found


def _read_speedscope(path: Path) -> list[Samples]:
    """Return each thread's samples. Frames with no file stand for a process."""
    recording = json.loads(path.read_bytes())
    frames = [Frame(each["name"], each["file"] or "", each["line"] or 0) for each in recording["shared"]["frames"]]
    threads = []
    for profile in recording["profiles"]:
        samples: Samples = defaultdict(float)
        for indices in profile["samples"]:
            samples[tuple(frames[index] for index in indices if frames[index].file)] += 1
        threads.append(samples)
    return threads


def _without_idle_threads(threads: list[Samples]) -> Samples:
    """Merge the threads. If several of them work, then one's wait for another would count that time twice."""

    def waits(stack: Stack) -> bool:
        file = _python_file(stack)
        return not file or bool(WAITS_FOR_THREAD.search(file)) or file.endswith(WAITS_FOR_PROGRAM)

    work = [sum(count for stack, count in samples.items() if not waits(stack)) for samples in threads]
    merged: Samples = defaultdict(float)
    for samples, own_work in zip(threads, work, strict=True):
        works_alone = own_work >= 0.9 * sum(work)
        for stack, count in samples.items():
            if stack and (works_alone or not waits(stack)):
                merged[stack] += count
    return merged


def _python_file(stack: Stack) -> str:
    """Return the file of the innermost Python frame, not counting the selector through which `subprocess` reads."""
    files = [frame.file for frame in stack if frame.file.endswith((".py", ">"))]
    return next((file for file in files[-2:] if file.endswith(WAITS_FOR_PROGRAM)), files[-1] if files else "")
