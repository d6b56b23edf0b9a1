"""Reads a decoder's inputs and outputs, by the names that onnxruntime-genai and Optimum give them."""

import re
from dataclasses import dataclass

import numpy as np
import onnx_ir

from compiler.graph.primitives import Shape
from compiler.importer.builder import require
from compiler.importer.dimensions import Axis, Dimensions
from compiler.runtime.decoder import LOGITS, MASK, POSITIONS, TOKENS

PAST = re.compile(r"past_key_values\.(\d+\.(?:key|value))")
FIXED_INPUTS = {"use_cache_branch": True, "num_logits_to_keep": 1}  # an empty cache takes the branch with a past too
LENGTH_AXIS = 2  # of a past
IN_PLACE_OPERATOR = "GroupQueryAttention"


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, onnx_ir.Value]
    presents: dict[str, str]  # the output that belongs to each past
    heads: dict[str, tuple[int, int]]  # each past's number of heads, and their depth

    @staticmethod
    def of(graph: onnx_ir.Graph) -> "Signature":
        inputs = {value.name or "": value for value in graph.inputs if not value.is_initializer()}
        presents = {name: f"present.{found[1]}" for name in inputs if (found := PAST.fullmatch(name))}
        if others := [name for name in inputs if name not in {TOKENS, MASK, POSITIONS, *FIXED_INPUTS, *presents}]:
            raise NotImplementedError(f"The model is not a decoder of text alone: it takes the input {others[0]!r}")
        require(
            presents,
            "the model has no KV cache, since no input is named like 'past_key_values.0.key'. "
            "Export it with Optimum's task text-generation-with-past, or with onnxruntime-genai's builder",
        )
        require(TOKENS in inputs, f"the model has no input {TOKENS!r}")
        outputs = {value.name for value in graph.outputs}
        for name in (LOGITS, *presents.values()):
            require(name in outputs, f"the model has no output {name!r}")
        dimensions = Dimensions(inputs)
        sizes = dimensions.sizes({}, {})
        return Signature(inputs, presents, {name: _heads(name, dimensions.shape(name, sizes)) for name in presents})

    @property
    def writes_in_place(self) -> bool:
        """Whether a past may have the capacity's shape, with the mask telling how much of it is present."""
        return all(
            any(use.node.op_type == IN_PLACE_OPERATOR for use in self.inputs[name].uses()) for name in self.presents
        )

    @property
    def takes_one_token(self) -> bool:
        shape = self.inputs[TOKENS].shape
        return shape is not None and len(shape) == 2 and shape[1] == 1

    def shapes(self, tokens: int, past: int, total: int) -> dict[str, Shape]:
        """Return the inputs' shapes for one sequence. `total` is the mask's length."""
        lengths = {TOKENS: tokens, POSITIONS: tokens, MASK: total}
        pasts: dict[str, Shape] = {name: (1, heads, past, depth) for name, (heads, depth) in self.heads.items()}
        return pasts | {name: (1, length) for name, length in lengths.items() if name in self.inputs}

    def constants(self) -> dict[str, np.ndarray]:
        fixed = {name: value for name, value in FIXED_INPUTS.items() if name in self.inputs}
        return {name: np.full([1] * len(self.inputs[name].shape or ()), value) for name, value in fixed.items()}


def _heads(name: str, shape: list[Axis]) -> tuple[int, int]:
    match shape:
        case [_, int(heads), _, int(depth)]:
            return heads, depth
    raise NotImplementedError(
        f"The input {name!r} has the shape {shape}, not [batch, heads, length, depth] with known heads"
    )
