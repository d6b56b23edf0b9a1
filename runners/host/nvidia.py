"""Finds an NVIDIA GPU by the number that CUDA gives it.

nvidia-smi numbers cards by their PCI address, and CUDA by default puts the fastest first. CUDA also reads
CUDA_VISIBLE_DEVICES in its own order, and counts MIG instances. So CUDA's driver is asked for each GPU's UUID, in a
process of its own, and nvidia-smi is asked only by UUID.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from runners.errors import SetupError
from runners.host import cuda_probe

VISIBLE = "CUDA_VISIBLE_DEVICES"
NUMBERING_VARIABLES = (VISIBLE, "CUDA_DEVICE_ORDER")
TIMEOUT_SECONDS = 60
# A line of `nvidia-smi -L`. A card's MIG instances follow it.
LISTED = re.compile(r"^(?:GPU \d+: (?P<name>.*)| +(?P<profile>MIG \S+) .*) \(UUID: (?P<identity>\S+)\)$", re.MULTILINE)


@dataclass(frozen=True)
class Gpu:
    """A whole card, or a MIG instance."""

    identity: str  # its UUID, as CUDA_VISIBLE_DEVICES takes it
    name: str
    card: str  # the UUID of the card that it is, or is part of
    arch: str
    driver: str
    cuda: str  # the newest version that the driver supports
    numbering: str  # a value of CUDA_VISIBLE_DEVICES that gives any process the same numbers


def find_gpu(index: int, variables: Mapping[str, str]) -> Gpu:
    """Return the GPU that has this number in a process that also has these environment variables."""
    environment = {**os.environ, **variables}
    try:
        listed = _list_gpus()
        found = json.loads(_output("CUDA", [sys.executable, "-I", "-S", cuda_probe.__file__], environment))
        if not 0 <= index < len(gpus := found["gpus"]):
            hint = f", as {VISIBLE} is '{environment[VISIBLE]}'" if VISIBLE in environment else ""
            raise SetupError(f"CUDA finds {len(gpus)}{hint}")
        if unlisted := [gpu["uuid"] for gpu in gpus if gpu["uuid"] not in listed]:
            raise SetupError(f"`nvidia-smi -L` does not list CUDA's GPU {unlisted[0]}")
        identity, name, card = listed[gpus[index]["uuid"]]
        [driver] = query(card, "driver_version")
    except SetupError as error:
        raise SetupError(
            f"No GPU {index} for --target cuda ({error}). Check the driver and --device, or use --target cpu."
        ) from None
    numbering = ",".join(listed[gpu["uuid"]][0] for gpu in gpus)
    return Gpu(identity, name, card, gpus[index]["arch"], driver, found["cuda"], numbering)


def query(card: str, fields: str) -> list[str]:
    """Ask nvidia-smi about a card. It has no answer for a MIG instance."""
    command = ["nvidia-smi", f"--id={card}", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    return _output("nvidia-smi", command).strip().split(", ")


def _list_gpus() -> dict[str, tuple[str, str, str]]:
    """Return the identity, name and card of each GPU, by its bare UUID."""
    listed, name, card = {}, "", ""
    for line in LISTED.finditer(_output("nvidia-smi", ["nvidia-smi", "-L"])):
        if line["name"]:
            name, card = line["name"], line["identity"]
        full_name = f"{name} {line['profile']}" if line["profile"] else name
        listed[line["identity"].partition("-")[2]] = line["identity"], full_name, card
    return listed


def _output(speaker: str, command: list[str], environment: Mapping[str, str] | None = None) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, env=environment)
    except FileNotFoundError:
        raise SetupError(f"{speaker} is not on the PATH") from None
    except subprocess.TimeoutExpired:
        raise SetupError(f"{speaker} did not answer in {TIMEOUT_SECONDS} s") from None
    if done.returncode:
        raise SetupError(f"{speaker} says: {(done.stdout + done.stderr).strip() or f'status {done.returncode}'}")
    return done.stdout
