"""No test may reach the real GitHub; those that need a forge get a Gitea on loopback."""

import os
from urllib.parse import urlsplit

import pytest
from requests.adapters import HTTPAdapter


def pytest_addoption(parser):
    parser.addoption("--arm", metavar="ARCH", help="run the CPU's kernels in tests/compiler on this emulated Arm level")


def pytest_configure():
    """Drop the token and repository of a workflow that runs the tests, for this process and all that it starts."""
    for name in [name for name in os.environ if name.startswith("GITHUB_") or name == "GH_TOKEN"]:
        del os.environ[name]
    os.environ["PACEBOT_PROFILE_SECONDS"] = (
        "0"  # profiling takes seconds for each red row, so only its tests ask for it
    )
    # Piped output wraps only if COLUMNS is set, which readline does behind os.environ's back.
    os.environ.pop("COLUMNS", None)
    os.unsetenv("COLUMNS")


@pytest.fixture(autouse=True, scope="session")
def no_real_github():
    send = HTTPAdapter.send

    def guarded(adapter, request, *args, **kwargs):
        if f".{urlsplit(request.url).hostname}".endswith(".github.com"):
            pytest.fail(f"A test tried to reach {request.url}")
        return send(adapter, request, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(HTTPAdapter, "send", guarded)
        yield


@pytest.fixture(scope="session")
def gitea():
    from tests.support.gitea import serve

    with serve() as server:
        yield server


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    from tests.support.wheel import build_wheel

    return build_wheel(tmp_path_factory.mktemp("wheel"))
