"""Fetches the programs and API descriptions that the tests need into the user's cache, the first time."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path

import requests
from filelock import FileLock

VERSIONS = {
    "act": "0.2.87",
    "actionlint": "1.7.12",
    "benchmark": "1.9",
    "ccache": "4",
    "firefox": "157",
    "geckodriver": "0.37",
    "git-lfs": "3.7",
    "gitea": "1.25",
    "go-nocgo": "1.26",
    "hip-runtime-amd": "6.3",
    "llama.cpp": "9222",
    "lld": "22",
    "rust": "1",
    "zizmor": "1.23.1",
    "zsh": "5.9",
}
DEBIAN = "forky"  # the first release with ROCm 6. Until it is frozen, its version may rise
CRATES_DEBIAN = "trixie"  # has Criterion 0.5
ARM_DEBIAN, ARM_PYTHON = "trixie", "3.13"  # its qemu is statically linked
ARM_WHEELS = ("filelock", "llvmlite", "ml_dtypes", "numba", "numpy", "onnx", "onnx-ir")
OPENAPI_VERSION = "24.0.0"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pacebot-tests"


def program(name):
    """Its path. It comes from conda-forge."""
    return package(name) / "bin" / name


def package(name, version=None):
    version = version or VERSIONS[name]
    return _once(f"{name}-{version}", lambda prefix: asyncio.run(_install(name, version, prefix)))


def hip_headers():
    """From Debian, as conda-forge's package has only the library."""
    return _once(f"hip-headers-{DEBIAN}", lambda folder: _unpack_deb("libamdhip64-dev", folder)) / "usr/include"


def criterion_crates():
    """A folder of Criterion and the crates that it needs, from Debian, for cargo to use in place of crates.io."""
    unpacked = _once(f"criterion-{CRATES_DEBIAN}", lambda folder: _unpack_crates("librust-criterion-dev", folder))
    return unpacked / "usr/share/cargo/registry"


def qemu_aarch64():
    return _once(f"qemu-{ARM_DEBIAN}", _unpack_qemu) / "usr/bin/qemu-aarch64"


def arm_system():
    """The root folder of Debian's Python for aarch64. Its `wheels` are the compiler's packages, at our versions."""
    name = "-".join(["arm", ARM_DEBIAN, *map(version, ARM_WHEELS)])
    return _once(name, _unpack_arm_system)


def chromium():
    """The path of the one on PATH. conda-forge has none, so if it is missing, root installs the system's package."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "chromium.lock"):
        if not _browser() and shutil.which("apt-get") and os.geteuid() == 0:
            quietly = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            for words in (["update"], ["install", "--no-install-recommends", "chromium"]):
                subprocess.run(["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300", *words], env=quietly, check=True)
    if not (path := _browser()):
        raise RuntimeError("The dashboard's tests need Chromium on PATH. On Debian: sudo apt-get install chromium")
    return path


def firefox():
    """conda-forge's build takes GTK and ALSA from the system, where Chromium's package puts them."""
    chromium()
    return program("firefox")


def _browser():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@cache
def github_api():
    """GitHub's OpenAPI description, from npm's @octokit/openapi."""
    return json.loads((_once(f"openapi-{OPENAPI_VERSION}", _fetch_openapi) / "api.json").read_bytes())


def _once(name, fill):
    CACHE.mkdir(parents=True, exist_ok=True)
    folder = CACHE / name
    with FileLock(CACHE / "fetch.lock"):
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            fill(folder)
            (folder / "complete").touch()
    return folder


async def _install(name, version, prefix):
    from rattler import Gateway, VirtualPackage, install, solve

    gateway, wanted = Gateway(cache_dir=CACHE / "downloads/index"), [f"{name} {version}.*"]
    records = await solve(["conda-forge"], wanted, gateway=gateway, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, cache_dir=CACHE / "downloads/packages", show_progress=False)


def _unpack_deb(name, folder):
    with _apt(DEBIAN, folder) as apt:
        apt("download", f"{name}/{DEBIAN}")


def _unpack_crates(name, folder):
    with _apt(CRATES_DEBIAN, folder) as apt:
        apt("download", *(each for each in _with_dependencies(apt, name) if each.startswith("librust-")))


def _unpack_qemu(folder):
    with _apt(ARM_DEBIAN, folder) as apt:
        apt("download", "qemu-user")
    for other in {*folder.glob("usr/bin/*")} - {folder / "usr/bin/qemu-aarch64"}:
        other.unlink()


def _unpack_arm_system(folder):
    with _apt(ARM_DEBIAN, folder, "-oAPT::Architecture=arm64", "-oAPT::Architectures=arm64") as apt:
        apt("download", *_with_dependencies(apt, "python3", "libstdc++6"))
    (folder / "lib").symlink_to("usr/lib")
    wheels = [f"{name}=={version(name)}" for name in ARM_WHEELS]
    platform = ["--python-platform=aarch64-manylinux_2_28", f"--python-version={ARM_PYTHON}", "--only-binary=:all:"]
    subprocess.run(
        [sys.executable, "-m", "uv", "pip", "install", "-q", *platform, "--target", folder / "wheels", *wheels],
        check=True,
    )


def _with_dependencies(apt, *names):
    plan = apt("install", "--simulate", "--no-install-recommends", "-oDir::State::status=/dev/null", *names)
    return [line.split()[1] for line in plan.splitlines() if line.startswith("Inst ")]


@contextmanager
def _apt(release, folder, *settings):
    """Yields a function that runs apt-get, and then unpacks what it downloaded.

    With its own lists, apt needs no root and changes nothing. Ubuntu lacks Debian's keys, so TLS must do.
    """
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "lists/partial").mkdir(parents=True)
        Path(scratch, "debian.list").write_text(f"deb [trusted=yes] https://deb.debian.org/debian {release} main")
        places = {"Etc::SourceList": "debian.list", "Etc::SourceParts": "none", "State::Lists": "lists", "Cache": ""}
        options = [f"-oDir::{key}={scratch}/{place}" for key, place in places.items()]

        def apt(*action):
            command = ["apt-get", "-q", *options, *settings, "-oAcquire::Languages=none", *action]
            return subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.PIPE, text=True).stdout

        apt("update")
        yield apt
        for archive in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, folder], check=True)


def _fetch_openapi(folder):
    url = f"https://registry.npmjs.org/@octokit/openapi/-/openapi-{OPENAPI_VERSION}.tgz"
    with requests.get(url, stream=True, timeout=300) as answer:
        answer.raise_for_status()
        with tarfile.open(fileobj=answer.raw, mode="r|gz") as archive:
            member = next(each for each in archive if each.name.endswith("generated/api.github.com.json"))
            folder.mkdir()
            (folder / "api.json").write_bytes(archive.extractfile(member).read())
