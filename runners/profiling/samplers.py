"""Chooses the sampler for a command, and checks which samplers work on this machine."""

import shutil
import sys
import tempfile
from pathlib import Path

from runners.errors import MachineError, WorkerError
from runners.host.system import IS_LINUX
from runners.process.launch import Launch
from runners.process.limited import Limits
from runners.profiling.perf import Perf
from runners.profiling.py_spy import PySpy
from runners.profiling.stacks import SamplerError
from runners.profiling.workload import Workload
from runners.subjects.invocations import invocations, python_command

Sampler = Perf | PySpy
CHECK_SECONDS = 60


def samplers_for(workload: Workload, has_native_source: bool) -> list[Sampler]:
    """Return the samplers to try, the likeliest first. A script may start a program of either kind."""
    python: list[Sampler] = [PySpy(native=True), PySpy()] if has_native_source and IS_LINUX else [PySpy()]
    return [*python, Perf()] if _starts_python(workload) else [Perf(), *python]


def _starts_python(workload: Workload) -> bool:
    for name, *arguments in invocations(workload.command):
        on_path = shutil.which(name, path=workload.launch.environment().get("PATH")) if "/" not in name else None
        program = workload.launch.folder / (on_path or name)
        if (program.is_file() or name.startswith("python")) and python_command(program, arguments):
            return True
    return False


def check_samplers() -> dict[str, str | None]:
    """Sample a short program with each sampler. Returns, by its name, why it does not work, or None if it does."""
    problems: dict[str, str | None] = {}
    with tempfile.TemporaryDirectory(prefix="pacebot-") as folder:
        launch, limits = Launch(Path(folder)), Limits(CHECK_SECONDS, None)
        trials: dict[Sampler, tuple[str, ...]] = {
            PySpy(): (sys.executable, "-c", "import time; time.sleep(0.5)"),
            Perf(): ("true",),
        }
        for sampler, command in trials.items():
            try:
                sampler.sample(Workload("doctor", command, launch, limits, sampler.seconds), Path(folder))
                problems[sampler.name] = None
            except (SamplerError, WorkerError, MachineError) as error:
                problems[sampler.name] = str(error)
    return problems
