"""Hosts one side's adapter in a worker process, and answers Pacebot's requests.

The worker is started by path, imports nothing of Pacebot, and needs only NumPy and Python 3.10. Requests and replies
are lines of JSON on standard input and output, which pass through any wrapper. The worker reserves both streams, so
nothing that the subject prints can disturb them. Arrays travel as .npz files.
"""

import ctypes
import faulthandler
import importlib.machinery
import importlib.util
import json
import os
import resource
import signal
import sys
import timeit
import traceback
import types
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from time import perf_counter, process_time, thread_time  # by name, so that patching `time` replaces no clock
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
PR_SET_PDEATHSIG = 1
# A step this short, and this many times shorter than `run`, has not run the model. An empty call takes 0.1 us.
EMPTY_STEP_SECONDS, EMPTY_STEP_RATIO = 1e-6, 200
MIN_STEPS_FOR_EMPTY_CHECK = 100
MAX_OTHER_THREADS_SHARE = 0.002  # of a block's time. Reading the clocks one after another accounts for less
# A block times at most this many calls one by one, which costs well under 1% of it however short they are.
MAX_TIMED_CALLS = 500
LEAD_IN_SECONDS = 0.0002  # a block's first calls, which find the caches cold, are timed together
MIN_PREEMPTED_SECONDS = 0.0005  # only a call this long is worth asking whether it waited for its core
MAX_HELD_INPUT_BYTES = 16 << 20  # larger inputs stay in their file, if the program makes its own copy
REPLY_MARK = b"\x1e"  # the record separator, which no wrapper's banner holds

_own_streams: set[str] = set()  # the names in /proc of the standard streams that the worker started with


def save_sets(path: str | Path, sets: Sequence[Mapping[str, np.ndarray]]) -> None:
    """Write several sets of named arrays. The names go in a list of their own, as any text is a legal name."""
    names = json.dumps([list(arrays) for arrays in sets])
    with Path(path).open("wb") as file:
        np.savez(file, *(array for arrays in sets for array in arrays.values()), names=np.array(names))


def load_sets(path: str | Path, count: int | None = None) -> list[Arrays]:
    with np.load(path) as file:
        arrays = (file[f"arr_{index}"] for index in range(len(file.files) - 1))
        return [{name: next(arrays) for name in names} for names in json.loads(str(file["names"]))[:count]]


def count_sets(path: str | Path) -> int:
    with np.load(path) as file:
        return len(json.loads(str(file["names"])))


class StoredInputs(Mapping[str, np.ndarray]):
    """The first set in a file. Each array is read when it is asked for, so none adds to the peak memory for long."""

    def __init__(self, path: str | Path) -> None:
        self._file = np.load(path)
        self._keys = {name: f"arr_{index}" for index, name in enumerate(json.loads(str(self._file["names"]))[0])}
        weakref.finalize(self, self._file.close)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._file[self._keys[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


class CheckoutOnlyFinder:
    """An import hook that finds the subject's modules in this side's checkout, or nowhere."""

    def __init__(self, names: Sequence[str], roots: Sequence[str]) -> None:
        self._names = set(names) - sys.stdlib_module_names
        self._roots = list(roots)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] not in self._names:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, self._roots if path is None else path)
        for hook in (
            finder for finder in sys.meta_path if hasattr(finder, "find_generated")
        ):  # of runners/standalone/startup
            spec = spec or hook.find_generated(name, path)
        if spec is None:
            raise ModuleNotFoundError(f"No module named '{name}' in this side's checkout", name=name)
        if spec.origin is None:  # a folder without __init__.py would search sys.path again for more of itself
            spec.submodule_search_locations = list(spec.submodule_search_locations or ())
        return spec


class ParentsModuleFinder:
    """Gives a child of `multiprocessing` the adapter or scorer, whose functions are pickled by their module's name.

    A child has them already only if it was forked, which is not the default on macOS or from Python 3.14.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        is_known = name in ("pacebot_adapter", "pacebot_scorer") and name.upper() in os.environ
        return importlib.machinery.ModuleSpec(name, self) if is_known else None  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        source, module.__file__ = json.loads(os.environ[module.__name__.upper()])
        exec(compile(Path(source).read_bytes(), source, "exec"), module.__dict__)


class TimedBlock:
    """Steps at least once, and for at least this long. `statistics` is schedstat, if net times are wanted."""

    def __init__(self, step: Callable[[], object], seconds: float, statistics: int | None = None) -> None:
        clock, waited = perf_counter, {0: _seconds_waited(statistics)}
        last = start = clock()
        lead_in, now = _step_until(step, start + min(seconds, LEAD_IN_SECONDS))
        ends, deadline = [start, now], start + seconds
        for _ in range(MAX_TIMED_CALLS):
            if now >= deadline:
                break
            if now - last > MIN_PREEMPTED_SECONDS:
                waited[len(ends) - 1] = _seconds_waited(statistics)
            step()
            last, now = now, clock()
            ends.append(now)
        waited[len(ends) - 1] = _seconds_waited(statistics)
        rest, now = _step_until(step, deadline) if now < deadline else (0, now)
        self.steps, self.elapsed = lead_in + len(ends) - 2 + rest, now - start
        self._lead_in, self._ends, self._waited = lead_in, ends, waited

    def call_seconds(self, net: bool) -> np.ndarray:
        """Return the times of single calls. The first is the mean of the lead-in."""
        seconds = np.diff(self._ends)
        for (_, before), (end, after) in pairwise(self._waited.items()) if net else ():
            if after - before < seconds[end - 1]:  # or the wait was not this call's
                seconds[end - 1] -= after - before
        seconds[0] /= self._lead_in
        return seconds


def _step_until(step: Callable[[], object], deadline: float) -> tuple[int, float]:
    """Step at least once. Returns the number of steps, and when the last ended."""
    clock, steps = perf_counter, 0
    while True:
        step()
        steps += 1
        if (now := clock()) >= deadline:
            return steps, now


class AdapterHost:
    """Holds the adapter's program. Each public method is one request, and they are listed in the order of their use."""

    tracer: Any
    program: Any
    inputs: Mapping[str, np.ndarray]
    step: Callable[[], object]
    last_result: object = None
    run_seconds: float | None = None

    def __init__(self) -> None:
        self._blocks: list[TimedBlock] = []
        self._metrics: list[object] = []  # what the program reported after each block

    def trace(self, witness: str) -> None:
        """Start to record this process's footprint. Opening `witness` shows Pacebot that it can watch this process."""
        spec = importlib.util.spec_from_file_location("pacebot_tracer", Path(__file__).with_name("tracer.py"))
        assert spec
        assert spec.loader
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        Path(witness).read_bytes()
        self.tracer = module.Tracer()

    def load(self, roots: list[str], modules: list[str], source: str, location: str, row: dict[str, Any]) -> float:
        sys.path[:0] = roots
        sys.meta_path.insert(0, CheckoutOnlyFinder(modules, roots))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*roots, os.environ.get("PYTHONPATH")]))
        row["input_shapes"] = {name: tuple(shape) for name, shape in row["input_shapes"].items()}
        row["constants"] = load_sets(row["constants"])[0] if row["constants"] else {}
        start = perf_counter()
        self.program = _import_adapter(source, location).load(row)
        if not callable(getattr(self.program, "run", None)):
            raise TypeError(f"The adapter's load() returned {type(self.program).__name__}, which has no run() method")
        return perf_counter() - start

    def describe(self) -> dict[str, Any]:
        fingerprint, runtime = (getattr(self.program, name, None) for name in ("fingerprint", "runtime"))
        return {
            "fingerprint": None if fingerprint is None else str(fingerprint),
            "runtime": None if runtime is None else str(runtime),
            "kernels": dict(getattr(self.program, "kernels", None) or {}),
            "has_profile": hasattr(self.program, "profile"),
            "has_metrics": "metrics" in dir(self.program),
            "imported": _modules_outside_environment(),
        }

    def offers_proof(self) -> bool:
        return isinstance(getattr(self.program, "proof", None), str)

    def footprint(self, folders: list[str]) -> object:
        return self.tracer.footprint(self.program, folders)

    def run(self, inputs: str | None, outputs: str, count: int | None = None) -> None:
        sets = load_sets(inputs, count) if inputs else [{}]
        save_sets(outputs, [as_arrays(self.program.run(arrays)) for arrays in sets])

    def bind(self, inputs: str | None) -> None:
        is_copied = getattr(self.program, "copies_inputs", False) is True
        if inputs and is_copied and Path(inputs).stat().st_size > MAX_HELD_INPUT_BYTES:
            self.inputs = StoredInputs(inputs)
        else:
            self.inputs = load_sets(inputs, 1)[0] if inputs else {}
        self.step = self.program.bind(self.inputs) if hasattr(self.program, "bind") else self._run_once

    def _run_once(self) -> None:
        self.last_result = self.program.run(self.inputs)

    def block(self, seconds: float) -> tuple[int, float]:
        """Step at least once, and for at least this long. Returns the number of steps and their time."""
        return self._finish_block(TimedBlock(self.step, seconds))

    def block_with_net_time(self, seconds: float) -> tuple[int, float, float | None]:
        """Time a block, and also return its net time: the wall time less what this thread spent in the run queue.

        Sleeping, and waiting for I/O or a lock, stay in it. It is None if the system does not tell, or if the subject's
        other threads or processes may have run too, as the wait may then have been for them.
        """
        try:
            statistics = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        except OSError:
            return *self.block(seconds), None
        try:
            others, start = _cpu_seconds_of_others(), _net_clock(statistics)
            block = TimedBlock(self.step, seconds, statistics)
            net, others = _net_clock(statistics) - start, _cpu_seconds_of_others() - others
        finally:
            os.close(statistics)
        is_alone = others < MAX_OTHER_THREADS_SHARE * max(net, seconds) and not _may_have_helpers()
        return *self._finish_block(block), min(net, block.elapsed) if is_alone else None

    def _finish_block(self, block: TimedBlock) -> tuple[int, float]:
        self._blocks.append(block)
        if "metrics" in dir(self.program):
            self._metrics.append(self.metrics())
        if block.steps >= MIN_STEPS_FOR_EMPTY_CHECK and block.elapsed / block.steps < EMPTY_STEP_SECONDS:
            self._refuse_empty_step(block.elapsed / block.steps)
        return block.steps, block.elapsed

    def _refuse_empty_step(self, step_seconds: float) -> None:
        """Reject a `bind` that does the work itself. Its outputs would be right, and no slowdown would ever show."""
        if not hasattr(self.program, "bind"):
            return
        if self.run_seconds is None:
            self.run_seconds = min(timeit.repeat(self._run_once, timer=perf_counter, repeat=3, number=1))
        if self.run_seconds > EMPTY_STEP_RATIO * step_seconds:
            raise RuntimeError(
                f"The step that bind() returns takes {step_seconds * 1e9:.0f} ns, and run() takes "
                f"{self.run_seconds * 1e3:.3g} ms, so the step does not run the model. "
                "Do the work in the step and wait for it there, or remove bind()."
            )

    def metrics(self) -> object:
        """Return a copy of the program's metrics, with plain numbers in place of arrays' scalars."""
        metrics = self.program.metrics
        return json.loads(json.dumps(metrics() if callable(metrics) else metrics, default=_plain_value))

    def reported_metrics(self, blocks: int) -> list[object]:
        return self._metrics[-blocks:]

    def percentiles(self, blocks: int, net: bool, first: bool) -> tuple[int, dict[str, float]]:
        """Return the number of calls in the last blocks, and their percentiles. `first` includes each lead-in."""
        seconds = np.concatenate([block.call_seconds(net)[0 if first else 1 :] for block in self._blocks[-blocks:]])
        ordered, count = np.sort(seconds), len(seconds)
        # These ranks make each percentile as likely to be too high as too low, however many calls there are.
        ranks = {name: share * (count + 1 / 3) - 2 / 3 for name, share in (("p50", 0.5), ("p99", 0.99)) if count}
        return count, {name: float(np.interp(rank, np.arange(count), ordered)) for name, rank in ranks.items()}

    def save_outputs(self, path: str, known: list[int]) -> int:
        """Return the checksum of what the last step left, and write those outputs unless the checksum is `known`."""
        if hasattr(self.program, "bind"):
            has_outputs = hasattr(self.program, "outputs")
            self.last_result = self.program.outputs() if has_outputs else self.program.run(self.inputs)
        outputs = as_arrays(self.last_result)
        checksum = 0
        for name, array in outputs.items():
            checksum = zlib.crc32(
                np.ascontiguousarray(array).data, zlib.crc32(f"{name}{array.shape}".encode(), checksum)
            )
        if checksum not in known:
            save_sets(path, [outputs])
        return checksum

    def profile(self) -> dict[str, float]:
        return {str(label): float(seconds) for label, seconds in self.program.profile(self.inputs).items()}

    def peak_memory(self) -> int:
        # On Linux, getrusage also counts the parent's peak from before exec.
        with suppress(OSError, IndexError):
            return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _net_clock(statistics: int) -> float:
    """Read a clock that stands still while this thread is ready to run but has no core. `statistics` is schedstat."""
    while True:
        before, now, after = os.pread(statistics, 99, 0), perf_counter(), os.pread(statistics, 99, 0)
        if (waited := before.split()[1]) == after.split()[1]:  # or the thread lost its core between the readings
            return now - int(waited) / 1e9


def _seconds_waited(statistics: int | None) -> float:
    return 0.0 if statistics is None else int(os.pread(statistics, 99, 0).split()[1]) / 1e9


def _cpu_seconds_of_others() -> float:
    """Return the CPU time of this process's other threads, and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    threads = max(process_time() - thread_time() for _ in range(3))  # an interrupt between the clocks lowers a reading
    return children.ru_utime + children.ru_stime + threads


def _may_have_helpers() -> bool:
    """Return whether this process has a child, or a socket to a server. Pacebot may see neither from outside."""
    with suppress(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # the listing's own has been closed
            if str(target := descriptor.readlink()).startswith("socket:") and str(target) not in _own_streams:
                return True
    return False


def _import_adapter(source: str, location: str) -> Any:
    """Run the file `source` as if it were at `location`, so that the other side's adapter finds this side's files."""
    module = sys.modules["pacebot_adapter"] = types.ModuleType("pacebot_adapter")
    module.__file__ = location
    os.environ["PACEBOT_ADAPTER"] = json.dumps([source, location])  # for ParentsModuleFinder
    exec(compile(Path(source).read_bytes(), source, "exec"), module.__dict__)
    if not hasattr(module, "load"):
        raise TypeError(f"The adapter {Path(source).name} defines no load(row) function")
    return module


def _modules_outside_environment() -> list[str]:
    """Return the files of the imported modules that are not part of the Python environment."""
    modules = [module for name, module in sys.modules.items() if name != "__main__"]
    files = {getattr(module, "__dict__", {}).get("__file__") for module in modules}  # without loading a lazy module
    environment = tuple(str(Path(prefix, sys.platlibdir)) for prefix in (sys.prefix, sys.base_prefix))
    return sorted(file for file in files if isinstance(file, str) and not file.startswith(environment))


def _plain_value(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def as_arrays(outputs: object) -> Arrays:
    if outputs is None:
        return {}
    if not isinstance(outputs, Mapping):
        raise TypeError(f"The program returned {type(outputs).__name__}; it must return a dict of arrays by name")
    if any(isinstance(value, Mapping) for value in outputs.values()):
        raise TypeError("The program returned a dict among its arrays. Return metrics from a metrics() method")
    arrays = {str(name): np.array(value) for name, value in outputs.items()}  # copies: buffers may be reused
    # Types such as bfloat16 are not NumPy's own, and an .npz file cannot store them.
    return {name: array if array.dtype.kind in "biuf" else array.astype(np.float32) for name, array in arrays.items()}


def _handle_request(handler: object, request: dict[str, Any]) -> str:
    try:
        return json.dumps({"value": getattr(handler, request["call"])(**request["arguments"])})
    except Exception as error:
        traceback.print_exc()
        kinds = {"unsupported": NotImplementedError, "invalid": ValueError}
        kind = next((name for name, type_ in kinds.items() if isinstance(error, type_)), "crash")
        return json.dumps({"error": str(error), "type": type(error).__name__, "kind": kind})


def _configure_termination() -> None:
    """Die with Pacebot even if it is killed outright, and be the OOM killer's first choice."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


def serve(handler: object) -> None:
    """Answer requests by calling the handler's methods, until standard input closes."""
    if sys.version_info >= (3, 14):
        faulthandler.enable(c_stack=False)  # it would push the last output and Python's stack out of the report
    else:
        faulthandler.enable()
    _configure_termination()
    sys.path[:] = [folder for folder in sys.path if folder != str(Path(__file__).resolve().parent)]
    _own_streams.update(f"socket:[{os.fstat(stream).st_ino}]" for stream in range(3))
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if not requests.peek(1):
        sys.exit("No request came. A wrapper must pass standard input on, as `docker run --interactive` does.")
    for line in requests:
        replies.write(REPLY_MARK + _handle_request(handler, json.loads(line)).encode() + b"\n")
        replies.flush()


if __name__ == "__main__":
    serve(AdapterHost())
elif __name__ == "__mp_main__":
    sys.meta_path.append(ParentsModuleFinder())
