"""Cuts a noisy sequence into stretches of one level, by binary segmentation."""

import math
from itertools import pairwise
from statistics import NormalDist

import numpy as np

from bot.history.levels import Floats

UNKNOWN_NOISE = 0.1  # between runs that were not paired, on a shared machine
LEAST_NOISE = 0.002
SURE = 4.0  # standard errors


def noise_of(values: Floats) -> float:
    """The standard deviation of one value, from neighbours' differences, so that steps and slopes do not count."""
    steps = np.diff(values)
    if len(steps) < 2:
        return UNKNOWN_NOISE
    spread = float(np.median(np.abs(steps - np.median(steps)))) / NormalDist().inv_cdf(0.75) / math.sqrt(2)
    return max(spread, LEAST_NOISE) * (1 + 3 / len(steps))  # a few values often agree by chance


def without_spikes(values: Floats) -> Floats:
    """One lucky or unlucky run is no change. The ends stay, as nothing says yet which they were."""
    calm = values.copy()
    calm[1:-1] = np.clip(values[1:-1], np.minimum(values[:-2], values[2:]), np.maximum(values[:-2], values[2:]))
    return calm


def edges(values: Floats, noise: float) -> list[int]:
    """Where each stretch starts, and then the end."""
    # Splitting would overlook a short dip in a long sequence, so plain jumps are cut first.
    found = [0, *(np.flatnonzero(np.abs(np.diff(values)) > SURE * math.sqrt(2) * noise) + 1).tolist(), len(values)]
    sums, pending = np.concatenate([[0], np.cumsum(values)]), list(pairwise(found))
    while pending:
        start, end = pending.pop()
        if (length := end - start) > 1:
            left = np.arange(1, length)
            excess = sums[start + 1 : end] - sums[start] - left * (sums[end] - sums[start]) / length
            contrast = np.abs(excess) / np.sqrt(left * (length - left) / length)
            if contrast.max() > SURE * noise:
                found.append(cut := start + 1 + int(contrast.argmax()))
                pending += [(start, cut), (cut, end)]
    return sorted(found)
