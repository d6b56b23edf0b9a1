"""Models given by URL: fetched once, checked against their sha256, and kept."""

import hashlib
from pathlib import Path
from urllib.parse import urlsplit

import requests

from runners.caches import cache_root, written_whole
from runners.errors import SetupError

MAX_DOWNLOAD_BYTES = 2 * 2**30  # protobuf's limit, and so that of an ONNX file
STALL_SECONDS = 60


def download(url: str, sha256: str) -> Path:
    path = cache_root() / "downloads" / f"{sha256}.onnx"
    if not path.exists():
        with written_whole(path) as partial:
            found = _fetch(url, partial)
            if found != sha256:
                raise SetupError(
                    f"{_shown(url)} has sha256 {found}, but pacebot.toml expects {sha256}. "
                    "If the new file is the one you want, update the row's sha256."
                )
    return path


def _fetch(url: str, destination: Path) -> str:
    digest = hashlib.sha256()
    try:
        with requests.get(url, stream=True, timeout=STALL_SECONDS) as response, destination.open("wb") as file:
            if not response.ok:
                raise SetupError(f"{_shown(url)} answered {response.status_code} {response.reason}. Check the URL.")
            for chunk in response.iter_content(2**20):
                digest.update(chunk)
                file.write(chunk)
                if file.tell() > MAX_DOWNLOAD_BYTES:
                    raise SetupError(f"{_shown(url)} is over 2 GiB, the limit for a download. Give the model by path.")
    except requests.RequestException as error:
        raise SetupError(
            f"Could not download {_shown(url)} ({type(error).__name__}). Check the URL and the network, and try again."
        ) from error
    return digest.hexdigest()


def _shown(url: str) -> str:
    """The URL without a password or a signed query, since messages end up in public logs."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
