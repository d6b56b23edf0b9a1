"""Samples native code with Linux's perf. It uses a software clock, since a virtual machine may have no counters."""

import re
import shutil
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from runners.host.system import IS_LINUX
from runners.profiling import advice, perf_data, perf_script
from runners.profiling.stacks import SamplerError, Samples
from runners.profiling.symbols import is_go, resolve
from runners.profiling.workload import Workload

MAX_RATE, SAMPLES_PER_RUN = 997, 4000  # a prime, so as not to keep step with a timer
STACK_BYTES = 16384  # copied with each sample and unwound later, which needs no frame pointers
MAX_RECORDING_BYTES = 400 * 2**20
REPEAT = 'sleep 1 & while "$@" || exit; kill -0 $! 2>/dev/null; do :; done'  # whole runs, for a second
NOT_FOUND_STATUS = 127


@dataclass(frozen=True)
class Perf:
    name = "perf"
    seconds = 1.0

    def sample(self, workload: Workload, folder: Path) -> Samples:
        """Record the stacks on the CPU, and those at which a thread went to sleep."""
        if not workload.launch.wrapper and not IS_LINUX:
            raise SamplerError(advice.PERF_NEEDS_LINUX)
        if not workload.launch.wrapper and not shutil.which("perf", path=workload.launch.environment().get("PATH")):
            raise SamplerError(advice.PERF_MISSING)
        rate, data = max(1, min(MAX_RATE, int(SAMPLES_PER_RUN / workload.seconds))), folder / "perf.data"
        command = ["perf", "record", "--no-buildid", "--no-buildid-cache", "--no-bpf-event", f"--output={data}"]
        command += [f"--event=cpu-clock/freq={rate}/", "--switch-events", f"--max-size={MAX_RECORDING_BYTES}B"]
        command += [f"--call-graph={'fp' if _is_go(workload) else f'dwarf,{STACK_BYTES}'}"]
        for sleeps in (["--event=context-switches/period=1/"], []):  # threads may switch too often to keep each stack
            data.unlink(missing_ok=True)
            status, printed = self._repeated(workload).run_under([*command, *sleeps, "--"])
            if not data.exists() or data.stat().st_size < MAX_RECORDING_BYTES:
                break
        else:
            raise SamplerError(f"perf's recording grew past {MAX_RECORDING_BYTES >> 20} MiB, the limit.")
        if status:
            raise SamplerError(_explain_failure(status, printed))
        perf_data.forget_old_mappings(data)
        script = workload.run_tool([*perf_script.COMMAND, f"--input={data}"], folder / "perf.txt")
        data.unlink()
        recorded = perf_script.parse(script, rate)
        frames = resolve({call for stack in recorded for call in stack}, workload, folder)
        samples: Samples = defaultdict(float)
        for stack, count in recorded.items():
            samples[tuple(frame for call in stack for frame in frames[call])] += count
        return samples

    def _repeated(self, workload: Workload) -> Workload:
        """Run a short command many times in one recording, because perf is slow to start."""
        if workload.seconds >= self.seconds:
            return workload
        return replace(workload, command=("sh", "-c", REPEAT, "sh", *workload.command))

    def is_blind_to(self, samples: Samples) -> bool:
        """Return whether most of the time went to a Python interpreter, whose functions perf cannot name."""
        in_python = (count for stack, count in samples.items() if any("_PyEval_" in frame.name for frame in stack))
        return sum(in_python) > sum(samples.values()) / 2


def _is_go(workload: Workload) -> bool:
    """Go keeps frame pointers, and perf cannot unwind it in any other way."""
    program = workload.launch.folder / workload.command[0]
    return is_go(program) if program.is_file() else program.name == "go"


def _explain_failure(status: int, printed: str) -> str:
    if re.search(r"perf_event_paranoid setting|No permission to enable|sys_perf_event_open", printed):
        return advice.PERF_NOT_PERMITTED
    if "perf not found for kernel" in printed:  # Ubuntu's launcher
        return advice.PERF_MISSING_FOR_KERNEL
    if status == NOT_FOUND_STATUS and re.search(r"\bperf: (command )?not found", printed):
        return advice.PERF_MISSING_IN_WRAPPER
    lines = [line for line in printed.splitlines() if line.strip() and not line.startswith("[ perf record")]
    return f"Under perf, the command exited with status {status}: {''.join(lines[-1:])[-200:]}".removesuffix(": ")
