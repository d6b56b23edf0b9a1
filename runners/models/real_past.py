"""Fills a language model's past with keys and values that the model itself computed.

A trained model never sees a past of random numbers, and on one it magnifies rounding errors many times over. A right
runtime would then fail the accuracy check.
"""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir

from runners.models.decoder_inputs import CACHE_BRANCH, with_consistent_steps
from runners.models.dimensions import axes
from runners.models.reference import reference_outputs

_PAST = re.compile(r"past_key_values\.(\d+\.(?:key|value))")
_PER_TOKEN = ("input_ids", "attention_mask", "position_ids")
_MAX_PROMPT = 128  # tokens, so that neither a long past nor a large batch takes longer


def real_pasts(
    model: Path,
    inputs: Mapping[str, ir.Value],
    shapes: Mapping[str, tuple[int, ...]],
    generate: Callable[[ir.Value, tuple[int, ...]], np.ndarray],
    random: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Run one generated prompt, and draw each sequence's past from its tokens. Return nothing if the model cannot."""
    presents = {name: f"present.{found[1]}" for name in inputs if (found := _PAST.fullmatch(name))}
    if not presents or not _takes_a_prompt(inputs, presents, shapes):
        return {}
    batch, _, length, _ = shapes[next(iter(presents))]
    count = min(length + 1, _MAX_PROMPT)
    prompt_shapes = dict(shapes) | dict.fromkeys(_PER_TOKEN, (1, count))
    prompt_shapes |= {name: (1, shapes[name][1], 0, shapes[name][3]) for name in presents}
    prompt = {name: generate(value, prompt_shapes[name]) for name, value in inputs.items()}
    try:
        [outputs] = reference_outputs(model, [with_consistent_steps(inputs, prompt)])
    except ValueError:  # such as an operator that only the subject has
        return {}

    tokens = random.integers(1, count, (batch, length))
    tokens[:, 0] = 0  # most heads rest their attention on the first token
    pasts = {}
    for name, present in presents.items():
        _, heads, _, depth = shapes[name]
        if np.shape(outputs.get(present, ())) != (1, heads, count, depth):
            return {}
        pasts[name] = outputs[present][0].astype(prompt[name].dtype)[:, tokens].swapaxes(0, 1)
    return pasts if all(np.isfinite(past).all() for past in pasts.values()) else {}


def _takes_a_prompt(
    inputs: Mapping[str, ir.Value], presents: Mapping[str, str], shapes: Mapping[str, tuple[int, ...]]
) -> bool:
    """Whether this is a decoder of text alone, whose pasts have one open length that is above 0."""
    if "input_ids" not in inputs or inputs.keys() - {*presents, *_PER_TOKEN, CACHE_BRANCH}:
        return False
    if any(len(shapes[name]) != 4 or not all(shapes[name]) for name in presents):
        return False
    is_fixed = any(isinstance(axis, int) for name in presents for axis in axes(inputs[name].shape)[2:3])
    return not is_fixed and len({shapes[name][::2] for name in presents}) == 1
