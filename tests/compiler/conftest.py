import pytest

from tests.compiler.models import Checker

TARGETS = [
    pytest.param({"target": "cpu"}, id="cpu"),
    pytest.param({"target": "cuda"}, id="cuda", marks=pytest.mark.gpu),
]


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def cache_folder(kernel_cache, monkeypatch):
    """Starts empty, and is shared so that a kernel compiles once."""
    monkeypatch.setenv("PACEBOT_CACHE", str(kernel_cache))


@pytest.fixture(params=TARGETS)
def check(request, tmp_path):
    """Compares a model with onnxruntime on each target."""
    return Checker(tmp_path, request.param)


@pytest.fixture
def cpu(tmp_path):
    return Checker(tmp_path, {"target": "cpu"})
