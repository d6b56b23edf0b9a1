"""Tests that the NVIDIA GPU which a run names is the one that its subject gets, on a stand-in for mixed cards."""

import pytest

from runners.errors import SetupError
from runners.host.machine import Target
from tests.support.nvidia_machine import H100, T4, install
from tests.support.project import SUBJECT, adapter, rows

# As some frameworks do, it changes the order before it starts CUDA.
ASKS_CUDA = """
import ctypes, uuid
os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
driver, octets = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(16)
assert driver.cuInit(0) == driver.cuDeviceGetUuid_v2(octets, row["device"]) == 0
self.fingerprint = f"GPU-{uuid.UUID(bytes=octets.raw)}"
"""


@pytest.fixture(autouse=True)
def cards(monkeypatch, tmp_path):
    install(monkeypatch, tmp_path / "driver", T4, H100)


def settings(line):
    return {"pacebot.toml": f"{SUBJECT}{line}\n{rows('tiny')}"}


@pytest.mark.parametrize(
    ("line", "card"),
    [
        ("", H100),
        ("env = { CUDA_VISIBLE_DEVICES = '1' }", T4),
        pytest.param("wrapper = ['env', 'CUDA_VISIBLE_DEVICES=0']", H100, marks=pytest.mark.slow),
    ],
)
def test_an_adapter_runs_on_the_card_that_is_named_and_locked(project, tmp_path, line, card):
    project.commit({"bench.py": adapter(load=ASKS_CUDA), **settings(line)})
    result = project.compare("HEAD", target=Target.CUDA)
    assert (result.machine.gpu, result.rows[0].head.fingerprint) == (card.name, card.uuid)
    assert [path.name for path in (tmp_path / "tmp").glob("pacebot-GPU-*.lock")] == [f"pacebot-{card.uuid}.lock"]


def test_sides_that_would_run_on_two_cards_are_refused(project):
    project.start_with()
    project.write(settings("env = { CUDA_DEVICE_ORDER = 'PCI_BUS_ID' }"))
    with pytest.raises(SetupError, match=f"the base on {H100.name} .* the head on Tesla T4 .* --device"):
        project.compare(target=Target.CUDA)
