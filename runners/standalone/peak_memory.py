"""Runs a command, and writes the peak resident size of its largest process to a file.

Usage: python -I -S peak_memory.py REPORT COMMAND...

Linux starts a process's peak at the size of the parent that forked it, which is why this small process stands between
Pacebot and the command. It ends as the command did. It reports `ru_maxrss`, or minus the errno of a failed start.
"""
# ruff: noqa: PTH123

import os
import resource
import signal
import sys


def _start(command: list[str], report: int) -> None:
    """Replace this process with the command, undoing what Python did to the signals and the environment."""
    variables = dict(os.environb)
    if sys.platform == "linux":
        with open("/proc/self/environ", "rb") as file:
            variables = dict(entry.split(b"=", 1) for entry in file.read().split(b"\0") if entry)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables)
    except OSError as error:
        os.write(report, b"-%d " % (error.errno or 0))
        os._exit(1)


def main() -> None:
    report = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
    if not (child := os.fork()):
        _start(sys.argv[2:], report)
    _, status, usage = os.wait4(child, 0)
    os.write(report, b"%d" % usage.ru_maxrss)
    if os.WIFSIGNALED(status):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if (number := os.WTERMSIG(status)) != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
    os._exit(os.WEXITSTATUS(status))


if __name__ == "__main__":
    main()
