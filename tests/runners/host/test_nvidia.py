"""Tests the search for NVIDIA GPUs, with stand-ins for the driver and nvidia-smi."""

import pytest

from runners.errors import SetupError
from runners.host.machine import Target, find_device
from tests.support.nvidia_machine import A100, H100, L4, T4, install


@pytest.mark.parametrize(
    ("variables", "cards"),
    [
        ({}, [H100, L4, T4]),
        ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [T4, H100, L4]),
        ({"CUDA_VISIBLE_DEVICES": "2,0"}, [T4, H100]),
        ({"CUDA_VISIBLE_DEVICES": "2,0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [L4, T4]),
        ({"CUDA_VISIBLE_DEVICES": f"{L4.uuid[:8]},{T4.uuid}"}, [L4, T4]),
        ({"CUDA_VISIBLE_DEVICES": "1,-1,0"}, [L4]),
    ],
)
def test_mixed_cards_are_numbered_as_cuda_numbers_them(monkeypatch, tmp_path, variables, cards):
    install(monkeypatch, tmp_path, T4, H100, L4)
    found = [find_device(Target.CUDA, index, variables) for index in range(len(cards))]
    assert [(each.identity, each.name, each.gpu.arch) for each in found] == [(x.uuid, x.name, x.arch) for x in cards]
    assert (found[0].driver, found[0].clock_mhz(), found[0].memory_share()) == ("580.65", 1980, 0.025)
    with pytest.raises(SetupError, match=f"CUDA finds {len(cards)}"):
        find_device(Target.CUDA, len(cards), variables)


def test_a_mig_instance_has_its_own_name_and_its_cards_clock_and_counts_as_full(monkeypatch, tmp_path):
    install(monkeypatch, tmp_path, T4, A100)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", A100.instances[1])
    found = find_device(Target.CUDA, 0)
    assert (found.identity, found.name, found.gpu.card) == (A100.instances[1], f"{A100.name} MIG 3g.20gb", A100.uuid)
    assert (found.clock_mhz(), found.memory_share(), found.free_memory()) == (1980, 1, 0)


def test_a_missing_gpu_says_why(monkeypatch, tmp_path):
    install(monkeypatch, tmp_path, T4)

    def refused(words, **variables):
        with pytest.raises(SetupError, match=words):
            find_device(Target.CUDA, 0, variables)

    refused("CUDA finds 0, as CUDA_VISIBLE_DEVICES is ''", CUDA_VISIBLE_DEVICES="")
    refused("supports CUDA 11.2, which is too old: update it to release 525", DOUBLE_VERSION="11020")
    refused("does not list CUDA's GPU 2222", DOUBLE_GPUS=f"{L4.uuid}:89:0")
    (tmp_path / "libcuda.so.1").write_text("")
    refused("CUDA says: .*libcuda.so.1")
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho No devices were found; exit 6")
    refused("nvidia-smi says: No devices were found")
    monkeypatch.setenv("PATH", "/nowhere")
    refused("nvidia-smi is not on the PATH")
