"""Finds AMD GPUs through the amdgpu driver's sysfs files. It needs no ROCm, which the subject may bring itself."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from runners.errors import SetupError

ROOT = Path("/")
CONTAINER_ADVICE = "give a container `--device /dev/kfd --device /dev/dri`"


@dataclass(frozen=True)
class Card:
    node: str  # its render node under /dev/dri, which is the same in every process and container
    uuid: str  # "" if it has none
    name: str
    pci_address: str  # DOMAIN:BUS:DEVICE, which the partitions of one card share
    ordinal: int = 0  # what HIP_VISIBLE_DEVICES calls it


def find_card(index: int) -> Card:
    """Numbers cards as HIP does. Its lower layer, ROCr, applies ROCR_VISIBLE_DEVICES, and HIP selects from the rest."""
    cards = _usable_cards(index)
    if index >= len(cards):
        raise _no_gpu_error(index, f"this machine has {len(cards)}", "Change --device")
    of_hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    for variable, select in ("ROCR_VISIBLE_DEVICES", _selected_by_rocr), (of_hip, _selected_by_hip):
        cards = [replace(card, ordinal=number) for number, card in enumerate(cards)]
        if (names := os.environ.get(variable)) is not None:
            cards = list(select(cards, names))
            if index >= len(cards):
                raise _no_gpu_error(index, f"{variable} is '{names}'", "Change it or --device")
    return cards[index]


def check_numbering(index: int, pci_address: str) -> str | None:
    """Says what is wrong if HIP's GPU is not `find_card`'s. HIP skips a card that its release does not support."""
    card = find_card(index)
    if card.pci_address == pci_address:
        return None
    return (
        f"HIP's GPU {index} is at {pci_address}, but reports would name and lock the one at {card.pci_address}. "
        "List only the cards that this ROCm supports in ROCR_VISIBLE_DEVICES."
    )


def driver_version() -> str:
    """Returns the version of AMD's driver package, or else of the Linux kernel that includes the driver."""
    return f"amdgpu {_read(ROOT / 'sys/module/amdgpu/version') or os.uname().release}"


def clock_mhz(node: str) -> float | None:
    hertz = next(map(_read, _sysfs_device(node).glob("hwmon/*/freq1_input")), "")
    return int(hertz) / 1e6 if hertz else None


def _cards() -> Iterator[Card]:
    for folder in sorted(ROOT.glob("sys/class/kfd/kfd/topology/nodes/*"), key=lambda path: int(path.name)):
        facts = {key: int(value) for key, value in map(str.split, _read(folder / "properties").splitlines())}
        if not facts.get("simd_count"):  # a CPU, or a GPU that is hidden from this container
            continue
        node, version = f"renderD{facts['drm_render_minor']}", facts.get("gfx_target_version", 0)
        product = _read(_sysfs_device(node) / "product_name") or f"AMD GPU {facts['device_id']:04x}"  # often absent
        arch = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
        name = f"{product} ({arch}, {facts['simd_count'] // facts['simd_per_cu']} compute units)"
        uuid, bus_and_device = facts.get("unique_id"), facts["location_id"]
        address = f"{facts.get('domain', 0):04x}:{bus_and_device >> 8 & 0xFF:02x}:{bus_and_device >> 3 & 0x1F:02x}"
        yield Card(node, f"GPU-{uuid:016x}" if uuid else "", name, address)


def _usable_cards(index: int) -> list[Card]:
    """ROCr skips a card that a container hides, but finds none at all if one card's file mode keeps the user out."""
    if not (ROOT / "dev/kfd").exists():
        raise _no_gpu_error(index, "/dev/kfd is missing", f"Install the amdgpu driver, or {CONTAINER_ADVICE}")
    cards = list(_cards())
    if not cards:
        raise _no_gpu_error(index, "the amdgpu driver lists none", "See what `dmesg` says of it")
    errors = {device: _open_error(device) for device in ("kfd", *(f"dri/{card.node}" for card in cards))}
    for device, error in errors.items():
        if error == errno.EACCES:
            raise _no_gpu_error(index, f"this user may not open /dev/{device}", "Join the groups render and video")
    cards = [card for card in cards if not (errors["kfd"] or errors[f"dri/{card.node}"])]
    if not cards:
        raise _no_gpu_error(index, "its devices cannot be opened", f"See `dmesg`, or {CONTAINER_ADVICE}")
    return cards


def _selected_by_rocr(cards: list[Card], names: str) -> Iterator[Card]:
    """Ignores spaces and case. The list ends at a name that matches no card, several, or one that it already has."""
    chosen = []
    for name in (name.strip().upper() for name in names.split(",")):
        by_uuid = [card for card in cards if len(name) > len("GPU-") and card.uuid.upper().startswith(name)]
        found = cards[int(name) :][:1] if name.isdecimal() else by_uuid
        if len(found) != 1 or found[0] in chosen:
            return
        chosen += found
        yield found[0]


def _selected_by_hip(cards: list[Card], names: str) -> Iterable[Card]:
    """Minds spaces and case. The list ends at a name that matches no card; a repeated one is skipped."""

    def matches(card: Card, name: str) -> bool:
        return name == str(card.ordinal) or (name.startswith("GPU-") and card.uuid.startswith(name))

    listed = names.removeprefix('"').removesuffix('"').split(",")
    found = takewhile(bool, (next((card for card in cards if matches(card, name)), None) for name in listed))
    return filter(None, dict.fromkeys(found))


def _sysfs_device(node: str) -> Path:
    return ROOT / "sys/class/drm" / node / "device"


def _open_error(device: str) -> int | None:
    try:
        os.close(os.open(ROOT / "dev" / device, os.O_RDWR))
    except OSError as error:
        return error.errno
    return None


def _read(path: Path) -> str:
    """Returns "" if this card or driver does not provide the file."""
    with suppress(OSError):
        return path.read_text().strip()
    return ""


def _no_gpu_error(index: int, cause: str, advice: str) -> SetupError:
    return SetupError(f"No GPU {index} for --target rocm: {cause}. {advice}, or use --target cpu.")
