"""Builds the command that a sampler runs, for each kind of subject."""

import sys

from runners.process.worker_client import encode_request
from runners.profiling.workload import WHOLE_PROCESS, Workload
from runners.standalone import worker
from runners.subjects.commands import CommandJob
from runners.subjects.output_formats.process_time import ProcessTimeFormat
from runners.subjects.sides import AdapterJob
from runners.subjects.timing import WARM_UP_SECONDS

WORKER_LOOP = r"^(AdapterHost\.)?block_with_net_time .*/standalone/worker\.py$"  # which the warm-up is not under
HARNESS_LOOPS = {  # the function of each harness that calls the timed code
    "pytest-benchmark": r"(^|\.)runner .*/pytest_benchmark/fixture\.py$",
    "google-benchmark": r"^benchmark::internal::(FunctionBenchmark|BenchmarkInstance)::Run\b",
    "criterion": r"^criterion::(bencher::)?(Async)?Bencher\b.*::iter",
    "go": r"^testing\.\(\*B\)\.runN ",
}


def adapter_workload(job: AdapterJob, seconds: float) -> Workload:
    """The worker gets all its requests at once, and exits after the last."""
    side = job.side.for_row(job.row.name)
    requests = [
        encode_request("load", **job.load_arguments()),
        encode_request("bind", inputs=job.inputs),
        encode_request("block", seconds=WARM_UP_SECONDS),
        encode_request("block_with_net_time", seconds=seconds),
    ]
    command, launch = (side.python or sys.executable, "-u", worker.__file__), side.adapter_launch(job.row.threads)
    return Workload(side.name, command, launch, job.limits, seconds, WORKER_LOOP, b"".join(requests))


def command_workload(job: CommandJob, seconds: float) -> Workload:
    """A command that prints its own time does not say which of its code that covers."""
    timed = WHOLE_PROCESS if isinstance(job.output_format, ProcessTimeFormat) else ""
    return Workload(job.side.name, job.command, job.launch("command"), job.limits, seconds, timed)
