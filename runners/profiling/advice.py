"""Says how to get a sampler that is missing or not permitted. A report prints these sentences without escaping."""

PY_SPY_MISSING = "py-spy is not installed. Install it with `pip install py-spy`."
PY_SPY_NOT_PERMITTED = (
    "py-spy may not trace its own child. Set the sysctl `kernel.yama.ptrace_scope` to 1, "
    "or give the container `--cap-add SYS_PTRACE`."
)
PY_SPY_NEEDS_ROOT = "py-spy needs root on macOS. Compare on Linux to have the functions named."
PERF_NEEDS_LINUX = "perf exists only on Linux. Compare there to have the functions named."
PERF_MISSING = "perf is not installed. Install Debian's `linux-perf`, or Ubuntu's `linux-tools-generic`."
PERF_MISSING_FOR_KERNEL = "perf is not installed for this kernel. Install `linux-tools-$(uname -r)`."
PERF_MISSING_IN_WRAPPER = "perf is not installed inside the `wrapper`. Add it to that image."
PERF_NOT_PERMITTED = (
    "perf is not permitted. Set the sysctl `kernel.perf_event_paranoid` to 1, and give a container `--cap-add PERFMON`."
)
OUT_OF_TIME = "the time for profiling ran out. Raise `PACEBOT_PROFILE_SECONDS`, or compare this row alone."
TOO_MANY_ROWS = "only the first few red rows are. Compare this one alone, with `--row`."
TOO_FEW_SAMPLES = "too few samples fell in the repository's code. If it is native, build it with `-g`."

SENTENCES = frozenset(text for name, text in list(globals().items()) if name.isupper())
