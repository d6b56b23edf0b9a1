"""Programs and descriptions that the tests need, fetched into the user's cache the first time."""

import asyncio
import json
import os
import shutil
import tarfile
from functools import cache
from pathlib import Path

import requests
from filelock import FileLock

VERSIONS = {"act": "0.2.87", "actionlint": "1.7.12", "gitea": "1.25", "lld": "22", "zizmor": "1.23.1"}
OPENAPI_VERSION = "24.0.0"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pacebot-tests"


def program(name):
    """Its path. It comes from conda-forge."""
    folder = _once(f"{name}-{VERSIONS[name]}", lambda prefix: asyncio.run(_install(name, prefix)))
    return folder / "bin" / name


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


async def _install(name, prefix):
    from rattler import Gateway, VirtualPackage, install, solve

    gateway, wanted = Gateway(cache_dir=CACHE / "downloads/index"), [f"{name} {VERSIONS[name]}.*"]
    records = await solve(["conda-forge"], wanted, gateway=gateway, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, cache_dir=CACHE / "downloads/packages", show_progress=False)


def _fetch_openapi(folder):
    url = f"https://registry.npmjs.org/@octokit/openapi/-/openapi-{OPENAPI_VERSION}.tgz"
    with requests.get(url, stream=True, timeout=300) as answer:
        answer.raise_for_status()
        with tarfile.open(fileobj=answer.raw, mode="r|gz") as archive:
            member = next(each for each in archive if each.name.endswith("generated/api.github.com.json"))
            folder.mkdir()
            (folder / "api.json").write_bytes(archive.extractfile(member).read())
