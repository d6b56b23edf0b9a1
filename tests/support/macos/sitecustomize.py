"""Makes Linux look like macOS to Pacebot's own code, in every Python that has this folder on its PYTHONPATH.

It takes away what macOS lacks, and changes what differs there. Libraries such as psutil still see Linux, since they
could not work otherwise. `bin/` goes first on the PATH, for the programs that differ.
"""

import ctypes
import errno
import os
import resource
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
PACKAGES = ("/bot/", "/runners/", "/compiler/")  # also in a side's copy of the compiler
LIBRARY = str(Path(os.__file__).parent)
MISSING_FROM_OS = ("sched_getaffinity", "sched_setaffinity", "posix_fadvise", "fdatasync", "waitid", "pidfd_open")
MISSING_FROM_LIBC = ("prctl", "inotify_init1", "inotify_add_watch")


def is_pacebot(frame):
    name = frame.f_code.co_filename
    return any(package in name for package in PACKAGES) and "/tests/" not in name


def is_for_pacebot(frame):
    """Whether Pacebot made the call, perhaps through the standard library."""
    while frame and frame.f_code.co_filename.startswith((LIBRARY, "<frozen")):
        if "-packages/" in frame.f_code.co_filename:
            break
        frame = frame.f_back
    return bool(frame) and is_pacebot(frame)


def refuse_linux_files(event, arguments):
    is_access = event in ("open", "os.listdir", "os.scandir")
    if is_access and str(arguments[0]).startswith(("/proc", "/sys/")) and is_for_pacebot(sys._getframe(1)):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), arguments[0])


def find_platform(name):
    if name != "platform":
        raise AttributeError(f"module 'sys' has no attribute {name!r}")
    return "darwin" if is_pacebot(sys._getframe(1)) else "linux"


def find_function(library, name, find=ctypes.CDLL.__getattr__):
    if name in MISSING_FROM_LIBC:
        raise AttributeError(name)
    return (lambda *_: -1) if name == "sysctlbyname" else find(library, name)  # an Arm host is asked for its features


def in_bytes(usage):
    return resource.struct_rusage((*usage[:2], usage.ru_maxrss * 1024, *usage[3:]))


def wait4(*arguments, wait=os.wait4):
    pid, status, usage = wait(*arguments)
    return pid, status, in_bytes(usage)


def realpath(path, *, resolve=os.path.realpath, **options):
    """A link such as REPO -> repo stands for a file system that ignores case, where this keeps the case as typed."""
    real, typed = resolve(path, **options), os.path.abspath(path)  # noqa: PTH100
    return typed if typed.lower() == real.lower() else real


def start(process, arguments, *others, start=subprocess.Popen.__init__, **options):
    """Python's -I and -S would skip this file."""
    if isinstance(arguments, list | tuple):
        arguments = [FOLDER / "bin/sysctl" if word == "/usr/sbin/sysctl" else word for word in arguments]
        arguments = [arguments[0], *arguments[3:]] if arguments[1:3] == ["-I", "-S"] else arguments
    start(process, arguments, *others, **options)


def deny(process):
    import psutil

    raise psutil.AccessDenied(process.pid)


def limit_psutil(event, arguments):
    """These need root there. psutil is not imported here, since most processes have no use for it."""
    if event == "subprocess.Popen" and (process := getattr(sys.modules.get("psutil"), "Process", None)):
        process.memory_full_info = process.threads = deny


for name in MISSING_FROM_OS:
    vars(os).pop(name, None)
del sys.platform
sys.__getattr__ = find_platform
sys.addaudithook(refuse_linux_files)
sys.addaudithook(limit_psutil)
ctypes.CDLL.__getattr__ = find_function
os.wait4, os.path.realpath, os.geteuid = wait4, realpath, lambda: 501
resource.getrusage = lambda who, read=resource.getrusage: in_bytes(read(who))
subprocess.Popen.__init__ = start
