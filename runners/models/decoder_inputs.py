"""Makes a transformer's positions and lengths agree with its mask and its past, by the names that exporters use."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from runners.models.dimensions import axes

CACHE_BRANCH = "use_cache_branch"  # Optimum's merged decoders run the branch that reads the past if this is true
_POSITIONS = ("position_ids", "decoder_position_ids", "cache_position")
_MASKS = ("decoder_attention_mask", "attention_mask")
_TOKENS = ("decoder_input_ids", "input_ids", "inputs_embeds")
_LAST_POSITION, _TOTAL_LENGTH = 5, 6  # among GroupQueryAttention's inputs


def decoder_inputs(inputs: Mapping[str, ir.Value], shapes: Mapping[str, Sequence[int]]) -> dict[str, np.ndarray]:
    """Return the inputs that have only one right value, given that the mask is all ones.

    The new tokens come last, after as many others as the mask or else the past has room for.
    """
    past = _past_length(inputs, shapes)
    new = next((shapes[name][1] for name in _TOKENS if len(shapes.get(name, ())) > 1), 1)
    mask = next((shapes[name][-1] for name in _MASKS if shapes.get(name)), None)
    lengths = {name: place for name, value in inputs.items() for place in _places_as_a_length(value)}
    # Lengths that are fed at run time cannot make the cache grow, so there the past includes the new tokens.
    total = mask or (max(past or 0, new) if lengths else (past or 0) + new)

    found = {name: np.full(shapes[name], total - (place == _LAST_POSITION)) for name, place in lengths.items()}
    for name in _POSITIONS:
        if shape := shapes.get(name):
            first = 0 if past is None else max(total - shape[-1], 0)
            found[name] = np.broadcast_to(first + np.arange(shape[-1]), shape)
    if CACHE_BRANCH in inputs:
        found[CACHE_BRANCH] = np.full(shapes[CACHE_BRANCH], bool(past))
    return found


def _past_length(inputs: Mapping[str, ir.Value], shapes: Mapping[str, Sequence[int]]) -> int | None:
    """Return the tokens in the first past of self-attention, or None if the model has none."""
    for name, value in inputs.items():
        if name.startswith("past") and "encoder" not in name and len(shapes[name]) > 2:
            named = [place for place, axis in enumerate(axes(value.shape)) if str(axis).startswith("past")]
            return shapes[name][named[0] if named else -2]
    return None


def _places_as_a_length(value: ir.Value) -> list[int]:
    uses = [place for node, place in value.uses() if node.op_type == "GroupQueryAttention"]
    return [place for place in uses if place in (_LAST_POSITION, _TOTAL_LENGTH)]
