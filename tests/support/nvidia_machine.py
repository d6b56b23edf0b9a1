"""Imitates a machine with NVIDIA GPUs, for the processes that a test starts: a driver library, and nvidia-smi."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

# The most shared memory that a block may use, by the CUDA C++ Programming Guide's table of compute capabilities.
SHARED_BYTES = {
    "sm_70": 96 << 10,
    "sm_75": 64 << 10,
    "sm_80": 163 << 10,
    "sm_86": 99 << 10,
    "sm_89": 99 << 10,
    "sm_90": 227 << 10,
}
NVIDIA_SMI = """#!/bin/sh
case "$1 $2" in
  "-L ") echo '{listing}';;
  --id=GPU-*" --query-gpu=driver_version") echo 580.65;;
  --id=GPU-*" --query-gpu=clocks.sm") echo 1980;;
  --id=GPU-*" --query-gpu=memory.used,memory.total") echo "2000, 80000";;
  *) echo "No devices were found"; exit 6;;
esac
"""


def _uuid(kind, digit):
    return "-".join([kind, *(digit * count for count in (8, 4, 4, 4, 12))])


@dataclass(frozen=True)
class Card:
    name: str
    arch: str
    uuid: str
    instances: tuple[str, ...] = ()  # with MIG


V100 = Card("Tesla V100-SXM2-16GB", "sm_70", _uuid("GPU", "0"))
T4 = Card("Tesla T4", "sm_75", _uuid("GPU", "1"))
L4 = Card("NVIDIA L4", "sm_89", _uuid("GPU", "2"))
H100 = Card("NVIDIA H100 80GB HBM3", "sm_90", _uuid("GPU", "3"))
A100 = Card("NVIDIA A100-SXM4-40GB", "sm_80", _uuid("GPU", "4"), (_uuid("MIG", "a"), _uuid("MIG", "b")))


def install(monkeypatch, folder, *cards, version=13000):
    """The cards are in PCI order. Returns the driver's log."""
    folder.mkdir(exist_ok=True)
    source, lines, gpus = Path(__file__).with_name("cuda_double.c"), [], []
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"], check=True)
    for number, card in enumerate(cards):
        lines.append(f"GPU {number}: {card.name} (UUID: {card.uuid})")
        lines += [f"  MIG 3g.20gb     Device  {i}: (UUID: {uuid})" for i, uuid in enumerate(card.instances)]
        gpus += [f"{uuid}:{card.arch[3:]}:{SHARED_BYTES[card.arch]}" for uuid in card.instances or [card.uuid]]
    (folder / "nvidia-smi").write_text(NVIDIA_SMI.format(listing="\n".join(lines)))
    (folder / "nvidia-smi").chmod(0o755)
    for name in "PATH", "LD_LIBRARY_PATH":
        monkeypatch.setenv(name, str(folder), prepend=os.pathsep)
    for name, value in {"GPUS": " ".join(gpus), "VERSION": version, "LOG": folder / "log"}.items():
        monkeypatch.setenv(f"DOUBLE_{name}", str(value))
    for name in "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER":
        monkeypatch.delenv(name, raising=False)
    return folder / "log"
