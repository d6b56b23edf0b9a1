"""Generates seeded inputs for a user's own model."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from runners.models.decoder_inputs import with_consistent_steps
from runners.models.dimensions import axes
from runners.models.onnx_file import graph_inputs, load_model
from runners.models.real_past import real_pasts

_UNKNOWN_INTEGER_BOUND = 2  # 0 and 1 are the likeliest to be valid as a class, a flag or a segment
_RECURRENCES = ("GRU", "LSTM", "RNN")  # whose fifth input is lengths. Runtimes disagree about a length of 0
# Operators that move or convert their first input's values, and so keep an index an index.
_INDEX_PRESERVING_OPS = frozenset(
    {"Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
    | {"Transpose", "Unsqueeze"}
)
# For an operator and the place of an input that holds indices: the table's place, and the attribute that has its axis.
_LOOKUPS = {
    ("Gather", 1): (0, "axis"),
    ("GatherElements", 1): (0, "axis"),
    ("GatherBlockQuantized", 1): (0, "gather_axis"),
    ("EmbedLayerNormalization", 0): (2, ""),
    ("EmbedLayerNormalization", 1): (4, ""),
    ("EmbedLayerNormalization", 8): (3, ""),
    ("QEmbedLayerNormalization", 0): (2, ""),
    ("QEmbedLayerNormalization", 1): (4, ""),
}


def generate_inputs(model: Path, shapes: Mapping[str, Sequence[int]], seed: int) -> dict[str, np.ndarray]:
    """One input set. Floats are standard normal, masks are ones, and indices stay within the tables they index."""
    random, inputs = np.random.default_rng(seed), graph_inputs(load_model(model))
    arrays = {name: _generate(value, tuple(shapes[name]), random) for name, value in inputs.items()}
    sizes = {name: array.shape for name, array in arrays.items()}
    arrays |= real_pasts(model, inputs, sizes, partial(_generate, random=random), random)
    return with_consistent_steps(inputs, arrays)


def _generate(value: ir.Value, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    dtype = value.dtype
    numeric = dtype is not None and (dtype.is_floating_point() or dtype.is_integer() or dtype == ir.DataType.BOOL)
    if dtype is None or not numeric or not isinstance(value.type, ir.TensorType):
        raise ValueError(f"Cannot generate input {value.name!r} of type {value.type}. Export it as a numeric tensor.")
    tables = list(_indexed_sizes(value))
    values: np.ndarray
    if _is_mask(value) or any(node.op_type in _RECURRENCES and place == 4 for node, place in value.uses()):
        values = np.ones(shape)
    elif tables:
        values = random.integers(min(*tables, int(dtype.max) + 1 if dtype.is_integer() else tables[0]), size=shape)
    elif dtype.is_floating_point():
        values = random.standard_normal(shape, dtype=np.float32)
    elif dtype in (ir.DataType.UINT8, ir.DataType.INT8):  # pixels or quantised values
        values = random.integers(int(dtype.min), int(dtype.max), size=shape, endpoint=True)
    else:
        values = random.integers(_UNKNOWN_INTEGER_BOUND, size=shape)
    return np.asarray(values, dtype=dtype.numpy())


def _is_mask(value: ir.Value) -> bool:
    """Masked language models also have inputs such as `masked_lm_ids`, which are not masks."""
    return "mask" in str(value.name).lower().replace("masked", "")


def _indexed_sizes(value: ir.Value) -> Iterator[int]:
    """The length of each table that `value` indexes, directly or after being reshaped or cast."""
    pending, seen = [value], {value}
    while pending:
        for node, position in pending.pop().uses():
            if lookup := _LOOKUPS.get((node.op_type, position)):
                table = node.inputs[lookup[0]] if lookup[0] < len(node.inputs) else None
                if size := _table_length(table, node.attributes.get_int(lookup[1], 0)):
                    yield size
            elif node.op_type == "Concat" or (node.op_type in _INDEX_PRESERVING_OPS and position == 0):
                pending.extend(output for output in node.outputs if output not in seen)
                seen.update(node.outputs)


def _table_length(table: ir.Value | None, axis: int) -> int | None:
    """Looks through the conversion in front of a quantised or half-precision table."""
    if table is None:
        return None
    producer = table.producer()
    if table.shape is None and producer is not None and producer.op_type in ("Cast", "DequantizeLinear", "Identity"):
        table = producer.inputs[0] or table
    constant = ir.convenience.get_const_tensor(table)
    shape = axes(table.shape if constant is None else ir.Shape(constant.shape.numpy()))
    if not shape and producer is not None and producer.op_type == "Reshape" and (sizes := producer.inputs[-1]):
        constant = ir.convenience.get_const_tensor(sizes)  # a table that is tied to the packed output layer
        shape = [] if constant is None else constant.numpy().ravel().tolist()
    size = shape[axis] if -len(shape) <= axis < len(shape) else None
    return size if isinstance(size, int) and size > 0 else None
