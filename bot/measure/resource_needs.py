"""Estimates the memory and disk that a row takes, so that a run can keep to what the machine has."""

import math
from dataclasses import dataclass
from pathlib import Path

from bot.measure.model import batch_size
from bot.measure.row_state import RowState
from bot.plan.rows import RowDefinition
from runners.host.caches import cache_root
from runners.host.machine import Target
from runners.host.resources import available_memory
from runners.models.client import Model
from runners.subjects.sides import DEFAULT_ADAPTER
from runners.subjects.timing import MAX_MEMORY_SHARE
from runners.zoo import ROWS

MB = 10**6
WORKER_BYTES = 400 * MB  # an interpreter with a compiler's libraries, or a GPU context
WEIGHT_COPIES = 4  # while compiling: the file, the parsed graph, the packed weights, and the other side's
ACTIVATIONS_PER_INPUT_BYTE = 32
ACTIVATIONS_PER_SAMPLE = 32 * MB  # token ids are small, but their activations are not
FILES_PER_SAMPLE = 8 * MB  # the outputs of the reference and of both sides
SPARE_DISK_BYTES = 500 * MB
BYTES_PER_WEIGHT = {"fp32": 4, "fp16": 2, "bf16": 2, "int8": 1}


@dataclass(frozen=True)
class ResourceNeeds:
    """The first three are generous, and decide what may run together. A row cannot run with less than the last two."""

    memory: int
    gpu_memory: int
    disk: int  # beyond a zoo model that is cached already
    least_memory: int
    least_disk: int
    zoo_folder: Path | None


def estimate_needs(row: RowState) -> ResourceNeeds:
    side, definition = [*row.plan.definitions.items()][-1]
    model, sides = row.sides[side].model, len(row.sides)
    recipe = ROWS[definition.table.zoo].recipe if definition.table.zoo else None
    size = recipe.size if recipe else model.size if model else 0
    stored = BYTES_PER_WEIGHT[recipe.precision if recipe else model.precision if model else "fp32"]
    widened = size * 2 if stored == 2 else size  # the reference runs a float32 copy

    batch, inputs = batch_size(definition, model), _input_bytes(definition, model)
    activations = inputs * ACTIVATIONS_PER_INPUT_BYTE + batch * ACTIVATIONS_PER_SAMPLE if size else 0
    folder = recipe.folder(cache_root() / "zoo") if recipe else None
    to_build = size if recipe and not recipe.is_cached(cache_root() / "zoo") else 0

    # Only for the bundled compiler and the zoo is it known that every weight is packed, cached and loaded.
    packed = size * min(BYTES_PER_WEIGHT[definition.precision], stored) // stored if _is_bundled_zoo_row(row) else 0
    is_resident = row.context.options.target is Target.CPU and recipe and not recipe.is_mostly_tables
    return ResourceNeeds(
        memory=sides * (WORKER_BYTES + activations) + WEIGHT_COPIES * widened,
        gpu_memory=sides * (WORKER_BYTES + activations + widened),
        disk=to_build + sides * widened + 4 * inputs + batch * FILES_PER_SAMPLE + SPARE_DISK_BYTES if size else 0,
        least_memory=sides * packed if is_resident else 0,
        least_disk=(size if recipe else 0) + packed,
        zoo_folder=folder,
    )


def pairs_expected_to_fit(row: RowState) -> int:
    """Return how many of the row's pairs the free memory holds at once, or 0 if its needs are not known that well."""
    if not _is_bundled_zoo_row(row):
        return 0
    needs, gpu_memory = estimate_needs(row), row.context.device.free_memory()
    on_gpu = math.inf if gpu_memory is None else gpu_memory / needs.gpu_memory
    return int(MAX_MEMORY_SHARE * min(available_memory() / needs.memory, on_gpu))


def _is_bundled_zoo_row(row: RowState) -> bool:
    subjects = [row.context.workspace.checkouts[each].subject for each in row.sides]
    is_bundled = all(subject.is_adapter and subject.adapter == DEFAULT_ADAPTER for subject in subjects)
    return is_bundled and all(definition.table.zoo for definition in row.plan.definitions.values())


def _input_bytes(definition: RowDefinition, model: Model | None) -> int:
    zoo = definition.table.zoo
    shapes = ROWS[zoo].input_shapes(definition.batch or 1) if zoo else model.input_shapes if model else {}
    return 4 * sum(map(math.prod, shapes.values()))


def why_it_cannot_fit(name: str, needs: ResourceNeeds, memory: int, disk: int) -> str | None:
    """`memory` and `disk` are the most that the row could be given, with every other row's files evicted."""
    if needs.least_memory > memory:
        need, have, what, remedy = needs.least_memory, memory, "memory", "Use a larger machine"
    elif needs.least_disk > disk:
        need, have, what, remedy = needs.least_disk, disk, "disk", "Point PACEBOT_CACHE at a larger disk"
    else:
        return None
    return (
        f"{name} cannot fit on this machine, in any number of shards: it needs over {need / 1e9:.2f} GB of {what}, "
        f"and can have {have / 1e9:.2f} GB. {remedy}, or leave the row out of the suite."
    )
