"""Does the work of `scripts/install [--only] [GROUP]...`, which chooses the Python.

Makes the checkout's .venv hold the project, its pinned dependencies and these groups. Does nothing if it already does.
A group is a file in locks/. `base` is always installed, and so are `measure` and `history` unless --only is given.
Only wheels whose hashes are in locks/ are installed, and nothing is built, so no package's code runs meanwhile.
"""

import ctypes
import fcntl
import hashlib
import json
import math
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
import tomllib
import venv
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LOCKS = ROOT / "locks"
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
STAMP = VENV / "pacebot-installed"  # a fingerprint, then the groups; written only after a complete install
TOKENS = ("GITHUB_TOKEN", "GH_TOKEN", "ACTIONS_RUNTIME_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN")
HASHED_WHEELS = ("--quiet", "--require-hashes", "--only-binary=:all:", "--no-deps")
PIP_INSTALL = (PYTHON, "-I", "-m", "pip", "install", "--disable-pip-version-check", "--no-compile", *HASHED_WHEELS)
PRINT_PIP_SETTINGS = (
    "import json; from pip._internal.commands import create_command; "
    "print(json.dumps(vars(create_command('install').parse_args([])[0]), default=str))"
)

OLDEST_GLIBC, OLDEST_MACOS = (2, 28), (14,)  # that the locked wheels run on
CUDA_GROUPS = {"cuda", "cuda12"}  # an environment can hold only one

# Rough seconds for each group and each other step. They only seed the estimate of the time left.
USUAL_SECONDS = {"uv": 4, "base": 2, "measure": 3, "history": 1, "cuda": 5, "cuda12": 5, "test": 4, "bytecode": 4}
FIRST_SILENCE_SECONDS, LONGEST_SILENCE_SECONDS = 2, 30

# What the workers import is compiled now: otherwise the first side to load would pay for it, in its compile time and
# its peak memory. The rest is much larger and mostly unused, so Python compiles it when it is first imported.
WORKER_MODULES = re.compile(
    r"(cuda|filelock|google|llvmlite|ml_dtypes|mpmath|numba|numba_cuda|numpy|onnx|onnx_ir|onnxruntime|sympy)/"
    r"|scipy/(_lib/|linalg/|\w+\.py)"
)
UNUSED_MODULES = re.compile(
    r".*/(tests|benchmarks)/|numba/cuda/|numpy/(distutils|f2py)/|onnx/backend/|onnxruntime/(?!capi/)\w+/"
    r"|sympy/(categories|codegen|combinatorics|crypto|diffgeom|holonomic|liealgebras|parsing/\w+|physics|stats|vector)/"
)


class Steps:
    """Runs commands and shows their progress on standard error, like bot/core/progress.py, which needs rich."""

    def __init__(self, usual_seconds: float) -> None:
        self._started = self._shown = time.monotonic()
        self._total, self._done, self._silence = usual_seconds, 0.0, FIRST_SILENCE_SECONDS
        self._can_redraw = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"

    def run(self, activity: str, usual_seconds: float, *commands: list, env: dict | None = None) -> bool:
        """Run the commands at once, print what they wrote, and return whether all succeeded."""
        now = time.monotonic()
        pace = (now - self._started) / self._done if self._done else 1
        expected_end = now + pace * (self._total - self._done)
        with tempfile.TemporaryFile() as log, ExitStack() as running:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            processes = [
                running.enter_context(subprocess.Popen(each, cwd=ROOT, env=env, **streams)) for each in commands
            ]
            for process in processes:
                running.callback(process.terminate)
            for process in processes:
                while process.poll() is None:
                    self._show(activity, expected_end - time.monotonic())
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.5)
            log.seek(0)
            print("\r\x1b[K" * self._can_redraw + log.read().decode(errors="replace"), end="", file=sys.stderr)
        self._done += usual_seconds
        return all(process.returncode == 0 for process in processes)

    def _show(self, activity: str, left: float) -> None:
        now = time.monotonic()
        minutes, seconds = divmod(int(now - self._started), 60)
        estimate = f"about {math.ceil(left)} s left" if left > 0 else "longer than expected"
        line = f"{minutes}:{seconds:02} {activity} ({estimate})"
        if self._can_redraw:
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
        elif now - self._shown >= self._silence:
            print(line, file=sys.stderr)
            self._shown, self._silence = now, min(2 * self._silence, LONGEST_SILENCE_SECONDS)


def fail(message: str) -> None:
    print(message, file=sys.stderr)
    sys.exit(2)


def require_system_with_wheels() -> None:
    def release(text: str) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", text)))

    if sys.platform == "darwin":
        if release(platform.mac_ver()[0]) < OLDEST_MACOS:
            fail("Pacebot's dependencies have no wheels for a macOS before 14. Upgrade, or use a Linux container.")
    elif release(platform.libc_ver()[1]) < OLDEST_GLIBC:
        fail("Pacebot's dependencies have wheels only for glibc 2.28 or newer. Use a newer Linux, and not Alpine.")


def cuda_group() -> str:
    """Choose the CUDA whose code the driver can load. Asking for its version needs no GPU."""
    version = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return "cuda12" if 0 < version.value < 13000 else "cuda"


def fingerprint() -> str:
    parts = [path.read_bytes() for path in (ROOT / "pyproject.toml", *sorted(LOCKS.glob("*.txt")))]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


def usable() -> bool:
    """Check the environment's Python, and the path in its scripts, which does not survive moving the checkout."""
    pip = VENV / "bin" / "pip"
    paths = (bytes(VENV), os.fsencode(shlex.quote(str(PYTHON))))
    is_this_python = PYTHON.resolve() == Path(sys.executable).resolve()
    return is_this_python and pip.exists() and any(path in pip.read_bytes() for path in paths)


def site_packages() -> Path:
    (folder,) = VENV.glob("lib/python*/site-packages")
    return folder


def launcher(*words: str) -> str:
    return f'#!/bin/sh\nexec {shlex.join([str(PYTHON), "-P", "-m", *words])} "$@"\n'


def create_environment() -> None:
    """Unpack the pip that comes with Python. `ensurepip` takes seconds to install the same files."""
    folders = (sysconfig.get_config_var("WHEEL_PKG_DIR"), Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled"))
    folder = next((Path(each) for each in folders if each and any(Path(each).glob("pip-*.whl"))), None)
    if not folder:
        fail(
            f"Could not set up {VENV}: {sys.executable} comes without pip. On Debian and Ubuntu, install python3-venv."
        )
    venv.create(VENV, clear=True, symlinks=True)
    for name in ("pip", "setuptools") if sys.version_info < (3, 12) else ("pip",):
        for wheel in sorted(folder.glob(f"{name}-*.whl"))[-1:]:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site_packages())
    for name in ("pip3", "pip"):
        (VENV / "bin" / name).write_bytes(os.fsencode(launcher("pip")))
        (VENV / "bin" / name).chmod(0o755)


def uv_command(cache: str) -> tuple[list, dict] | None:
    """Translate pip's settings, which uv does not read. Addresses go in the environment, as they may hold passwords."""
    asked = subprocess.run([PYTHON, "-I", "-c", PRINT_PIP_SETTINGS], capture_output=True, cwd=ROOT)
    if asked.returncode != 0:
        return None
    pip = json.loads(asked.stdout)
    translated = {
        "UV_INDEX_URL": pip["index_url"],
        "UV_EXTRA_INDEX_URL": " ".join(pip["extra_index_urls"]),
        "UV_FIND_LINKS": ",".join(pip["find_links"]),
        "UV_INSECURE_HOST": " ".join(pip["trusted_hosts"]),
        "SSL_CERT_FILE": pip["cert"] or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"),
        "SSL_CLIENT_CERT": pip["client_cert"],
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), pip["proxy"]),
    }
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    command = [VENV / "bin" / "uv", "pip", "install", f"--python={PYTHON}", "--no-config", "--system-certs"]
    # Like pip, look at every index: the first may have wheels only for another Python. The hashes make that safe.
    command += [f"--cache-dir={cache}", "--index-strategy=unsafe-best-match", *HASHED_WHEELS]
    return command + ["--no-index"] * bool(pip["no_index"]), env | {k: v for k, v in translated.items() if v}


def install_wheels(groups: list, seconds: float, steps: Steps, repair: bool) -> bool:
    """Install with uv, or else with pip, which alone knows all of its settings."""
    locks, activity = [f"--requirement={LOCKS / name}.txt" for name in groups], "Installing the packages"
    if steps.run("Fetching uv", USUAL_SECONDS["uv"], [*PIP_INSTALL, f"--requirement={LOCKS / 'uv.txt'}"]):
        # A shared cache would not do, because uv does not hash the files that it takes from one.
        with tempfile.TemporaryDirectory(dir=VENV, prefix="uv-cache-") as cache:
            command, env = uv_command(cache) or (None, None)
            if command and steps.run(activity, seconds, [*command, *locks, *["--reinstall"] * repair], env=env):
                return True
    print("Installing with uv failed. Trying pip, which is slower.", file=sys.stderr)
    return steps.run(activity, seconds, [*PIP_INSTALL, *locks, *["--ignore-installed"] * repair])


def compile_bytecode(steps: Steps) -> None:
    """Compile on every core. A file that does not compile is left for its import to report."""
    packages, cores = site_packages(), min(os.cpu_count() or 1, 8)
    names = (path.relative_to(packages).as_posix() for path in packages.rglob("*.py"))
    files = [packages / name for name in names if WORKER_MODULES.match(name) and not UNUSED_MODULES.match(name)]
    command = [PYTHON, "-I", "-S", "-W", "ignore", "-m", "compileall", "-qq"]
    shares = filter(None, (files[core::cores] for core in range(cores)))
    steps.run("Compiling them to bytecode", USUAL_SECONDS["bytecode"], *([*command, *share] for share in shares))


def link_project() -> None:
    """Write what an editable install leaves, without the build backend that it would download and run."""
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    packages = site_packages()
    for earlier in packages.glob("pacebot-*.dist-info"):
        shutil.rmtree(earlier)
    notes, command = packages / f"pacebot-{version}.dist-info", VENV / "bin" / "pacebot"
    files = {
        packages / "_pacebot.py": f"__path__ = [{str(ROOT)!a}]\n",
        packages / "pacebot.pth": "import _pacebot.launcher.compiler_fallback\n",
        command: launcher("_pacebot.launcher.start", "bot"),
        notes / "METADATA": f"Metadata-Version: 2.1\nName: pacebot\nVersion: {version}\n",
        notes / "direct_url.json": json.dumps({"url": ROOT.as_uri(), "dir_info": {"editable": True}}),
    }
    files[notes / "RECORD"] = "".join(f"{os.path.relpath(path, packages)},,\n" for path in (*files, notes / "RECORD"))
    notes.mkdir()
    for path, text in files.items():
        path.unlink(missing_ok=True)
        path.write_bytes(os.fsencode(text))
    command.chmod(0o755)


def install(wanted: set) -> None:
    stamp, *installed = STAMP.read_text().split() if STAMP.exists() else [""]
    if "cuda" in wanted:
        wanted = wanted - CUDA_GROUPS | {"cuda12" if "cuda12" in wanted else cuda_group()}
    other_cuda = CUDA_GROUPS & set(installed) - wanted if CUDA_GROUPS & wanted else set()
    is_kept = usable() and not other_cuda
    is_current = is_kept and stamp == fingerprint()
    if is_current and wanted <= set(installed):
        return
    require_system_with_wheels()
    groups = sorted(wanted | set(installed) - other_cuda)
    missing = [name for name in groups if not (is_current and name in installed)]
    has_workers = not {"measure", *CUDA_GROUPS}.isdisjoint(missing)
    seconds = sum(USUAL_SECONDS.get(name, 0) for name in missing)
    steps = Steps(USUAL_SECONDS["uv"] + seconds + USUAL_SECONDS["bytecode"] * has_workers)
    print(f"Installing Pacebot's dependencies ({', '.join(missing)}) into {VENV}", file=sys.stderr)
    was_interrupted = is_kept and not stamp  # so a package may be half there
    STAMP.unlink(missing_ok=True)
    if not is_kept:
        create_environment()
    if not install_wheels(missing, seconds, steps, was_interrupted):
        fail(f"Could not set up {VENV}: see the messages above. Check the network, or delete it and retry.")
    if has_workers:
        compile_bytecode(steps)
    link_project()
    STAMP.write_text("\n".join([fingerprint(), *groups]))


def main() -> None:
    arguments, known = set(sys.argv[1:]), sorted(path.stem for path in LOCKS.glob("*.txt") if path.stem != "uv")
    if unknown := sorted(arguments - {"--only", *known}):
        fail(f"There is no group '{unknown[0]}'. Usage: scripts/install [--only] [{' | '.join(known)}]...")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a cancel ends the installers too
    for name in TOKENS:
        os.environ.pop(name, None)
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two commands started together must not both install
        install(arguments - {"--only"} | ({"base"} if "--only" in arguments else {"base", "measure", "history"}))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        fail(f"Could not set up {VENV}: {error}")
