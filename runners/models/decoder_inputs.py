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


def with_consistent_steps(inputs: Mapping[str, ir.Value], arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Replace the arrays that have only one right value, given that the mask is all ones.

    The new tokens come last, after as many others as the mask or else the past has room for.
    """
    shapes = {name: array.shape for name, array in arrays.items()}
    pasts = {name: _token_axis(value) for name, value in inputs.items() if _is_past(name, shapes[name])}
    past = next((shapes[name][axis] for name, axis in pasts.items()), 0)
    new = next((shapes[name][1] for name in _TOKENS if len(shapes.get(name, ())) > 1), 1)
    mask = next((shapes[name][-1] for name in _MASKS if shapes.get(name)), None)
    lengths = {name: place for name, value in inputs.items() for place in _places_as_a_length(value)}
    # Lengths that are fed at run time cannot make the cache grow, so there the past includes the new tokens.
    total = mask or (max(past, new) if lengths else past + new)

    found = {name: np.full(shapes[name], total - (place == _LAST_POSITION)) for name, place in lengths.items()}
    for name in _POSITIONS:
        if shape := shapes.get(name):
            found[name] = np.broadcast_to((max(total - shape[-1], 0) if pasts else 0) + np.arange(shape[-1]), shape)
    if CACHE_BRANCH in inputs:
        found[CACHE_BRANCH] = np.full(shapes[CACHE_BRANCH], past > 0)
    for name, axis in pasts.items():
        if _feeds_attention(inputs[name]):  # past the mask, one runtime keeps what a cache holds and another clears it
            found[name] = arrays[name].copy()
            np.moveaxis(found[name], axis, 0)[total:] = 0
    return {name: np.asarray(found.get(name, array), array.dtype, order="C") for name, array in arrays.items()}


def _is_past(name: str, shape: Sequence[int]) -> bool:
    """Whether an input holds the earlier keys or values of self-attention."""
    return name.startswith("past") and "encoder" not in name and len(shape) > 2


def _token_axis(past: ir.Value) -> int:
    return next((place for place, axis in enumerate(axes(past.shape)) if str(axis).startswith("past")), -2)


def _feeds_attention(value: ir.Value) -> bool:
    return any(node.op_type == "GroupQueryAttention" for node in value.consumers())


def _places_as_a_length(value: ir.Value) -> list[int]:
    uses = [place for node, place in value.uses() if node.op_type == "GroupQueryAttention"]
    return [place for place in uses if place in (_LAST_POSITION, _TOTAL_LENGTH)]
