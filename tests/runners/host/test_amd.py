"""Tests the search for AMD GPUs, on sysfs files in the form that the driver writes."""

import errno
import os
import shutil

import pytest

from runners.errors import SetupError
from runners.host.machine import Target, find_device, versions
from runners.subjects.commands import visible_device_variables
from tests.support.amd_machine import MI250, RX9070, install
from tests.support.project import Project


@pytest.fixture(autouse=True)
def two_cards(tmp_path, monkeypatch):
    install(monkeypatch, tmp_path, MI250, RX9070)


def test_a_card_is_described_by_what_it_tells(tmp_path):
    bare = find_device(Target.ROCM, 1)
    assert (bare.name, bare.clock_mhz()) == ("AMD GPU 7550 (gfx1201, 64 compute units)", None)
    assert bare.driver == f"amdgpu {os.uname().release}"

    hardware = {"product_name": "AMD Instinct MI250X\n", "hwmon/hwmon3/freq1_input": "1700000000\n"}
    Project(tmp_path / "sys/class/drm/renderD128/device").write(hardware)
    Project(tmp_path).write({"sys/module/amdgpu/version": "6.10.5\n"})
    full = find_device(Target.ROCM, 0)
    assert (full.name, full.clock_mhz()) == ("AMD Instinct MI250X (gfx90a, 104 compute units)", 1700)
    assert versions(full)["driver"] == "amdgpu 6.10.5"


@pytest.mark.parametrize(
    ("variables", "nodes"),
    [
        ({}, [128, 129]),
        ({"HIP": "1"}, [129]),
        ({"CUDA": "1,0"}, [129, 128]),
        ({"HIP": "0", "CUDA": "1"}, [128]),
        ({"ROCR": "1,0", "HIP": "0"}, [129]),
        ({"ROCR": "1, GPU-AB00"}, [129, 128]),
        ({"HIP": "1,1,7,0"}, [129]),
        ({"ROCR": ""}, []),
        ({"HIP": "", "CUDA": "0"}, []),
        ({"HIP": "1,1,0"}, [129, 128]),
        ({"ROCR": "1,1,0"}, [129]),
        ({"HIP": "1, 0"}, [129]),
        ({"HIP": '"1,0"'}, [129, 128]),
        ({"HIP": "GPU-ab00,1"}, [128, 129]),
        ({"HIP": "GPU-AB00"}, []),
        ({"ROCR": "GPU-0000"}, []),  # the second card has no UUID
        ({"ROCR": "GPU-"}, []),
        ({"ROCR": "-1"}, []),
    ],
)
def test_a_device_is_numbered_as_hip_numbers_it(monkeypatch, variables, nodes):
    for prefix, value in variables.items():
        monkeypatch.setenv(f"{prefix}_VISIBLE_DEVICES", value)
    assert [find_device(Target.ROCM, i).identity for i in range(len(nodes))] == [f"renderD{n}" for n in nodes]
    with pytest.raises(SetupError, match="this machine has 2" if len(nodes) == 2 else "_VISIBLE_DEVICES is"):
        find_device(Target.ROCM, len(nodes))


def test_a_uuid_that_partitions_share_selects_the_first_in_hip_and_none_in_rocr(tmp_path, monkeypatch):
    install(monkeypatch, tmp_path, MI250, MI250)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "GPU-ab")
    assert find_device(Target.ROCM, 0).identity == "renderD128"
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "GPU-ab")
    with pytest.raises(SetupError, match="ROCR_VISIBLE_DEVICES is"):
        find_device(Target.ROCM, 0)


@pytest.mark.parametrize(
    ("variables", "index"),
    [({}, 1), ({"CUDA": "1"}, 0), ({"HIP": "0,0,1"}, 1), ({"ROCR": "1"}, 0), ({"ROCR": "1,0", "CUDA": "1,0"}, 1)],
)
def test_a_command_sees_only_the_card_that_is_named_and_locked(monkeypatch, variables, index):
    for prefix, value in variables.items():
        monkeypatch.setenv(f"{prefix}_VISIBLE_DEVICES", value)
    for name, value in visible_device_variables(find_device(Target.ROCM, index)).items():
        monkeypatch.setenv(name, value)
    assert find_device(Target.ROCM, 0).identity == "renderD129"
    with pytest.raises(SetupError):
        find_device(Target.ROCM, 1)


def test_one_card_that_the_user_may_not_open_hides_them_all(monkeypatch):
    """Root may open anything, so the refusal is planted."""
    monkeypatch.setattr("runners.host.amd._open_error", {"dri/renderD129": errno.EACCES}.get)
    with pytest.raises(SetupError, match=r"may not open /dev/dri/renderD129\. Join the groups render and video"):
        find_device(Target.ROCM, 0)


def test_a_card_that_a_container_lacks_is_not_counted(tmp_path):
    (tmp_path / "dev/dri/renderD128").unlink()
    assert find_device(Target.ROCM, 0).identity == "renderD129"


@pytest.mark.parametrize(
    ("lost", "message"), [("dev", "/dev/kfd is missing"), ("sys", "lists none"), ("dev/dri", "--device /dev/dri")]
)
def test_a_missing_gpu_says_why(tmp_path, lost, message):
    shutil.rmtree(tmp_path / lost)
    with pytest.raises(SetupError, match=message):
        find_device(Target.ROCM, 0)
