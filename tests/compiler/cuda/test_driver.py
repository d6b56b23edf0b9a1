"""Checks the CUDA runtime against a stand-in for the driver, through the installed bindings: CUDA 13's or CUDA 12's."""

import subprocess
import sys

import pytest

from bot.cli.doctor import checks
from compiler.cuda.driver import TOOLKIT_MAJOR
from runners.host.machine import Target
from tests.compiler.models import arrays, write_model
from tests.support.nvidia_machine import H100, L4, T4, V100, install
from tests.support.project import ROOT

SCRIPT = """
import sys, compiler, numpy
program = compiler.compile(sys.argv[1], target="cuda", device=int(sys.argv[2]), precision="fp16")
program.run({"x": numpy.zeros((8, 64), "float32")})
"""
OLDEST = 1000 * TOOLKIT_MAJOR
cuda12 = pytest.mark.skipif(TOOLKIT_MAJOR != 12, reason="needs the extra cuda12")


@pytest.fixture
def run(tmp_path):
    def run(device=0):
        model = write_model(tmp_path, "s = Softmax(x) y = MatMul(s, w)", arrays({"x": (8, 64)}), {"w": (64, 64)})
        command = [sys.executable, "-c", SCRIPT, model, str(device)]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stderr

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "card", "version", "edge"),
    [
        (2, T4, OLDEST, "plain"),
        (1, L4, 13000, "plain"),
        (0, H100, max(OLDEST, 12030), "programmatic"),
        pytest.param(0, H100, 12020, "plain", marks=cuda12),
    ],
)
def test_a_program_loads_on_its_card_with_the_edges_that_the_driver_has(
    run, monkeypatch, tmp_path, device, card, version, edge
):
    log = install(monkeypatch, tmp_path / "driver", T4, H100, L4, version=version)
    assert run(device) == ""
    assert set(log.read_text().splitlines()) == {f"context {card.uuid}", f"edge {edge}"}


def test_a_card_that_is_too_old_is_named(run, monkeypatch, tmp_path):
    install(monkeypatch, tmp_path / "driver", V100)
    assert "has compute capability 7.0, and the kernels need 7.5 or later" in run()


def test_the_doctor_names_a_driver_that_is_too_old_and_the_way_out(monkeypatch, tmp_path):
    install(monkeypatch, tmp_path / "driver", T4, version=OLDEST - 960)
    found = checks.check_target(Target.CUDA, 0, print)
    assert (found.device, found.gpu.cuda, found.kernels) == (T4.name, f"{TOOLKIT_MAJOR - 1}.4", ())
    assert f"supports CUDA {TOOLKIT_MAJOR - 1}.4, which is too old" in found.unusable_reason
    assert {12: "release 525 or later", 13: "with the extra `cuda12`"}[TOOLKIT_MAJOR] in found.unusable_reason
