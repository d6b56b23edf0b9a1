"""Builds SmolLM2-135M from its published weights, with the operators of onnxruntime-genai's files.

It gives the logits of every token, so that each position of a prompt is one prediction to compare.
"""

from dataclasses import dataclass
from pathlib import Path

import ml_dtypes  # noqa: F401 - it teaches NumPy the weights' type, bfloat16
import numpy as np
from safetensors.numpy import load_file

from runners.zoo.graph import GraphBuilder
from runners.zoo.kv_cache import MICROSOFT, NEW_TOKENS, SEQUENCES, KvCache
from runners.zoo.llama_genai import quantise
from runners.zoo.trained.inputs import SMOLLM2

_HEADS, _POSITIONS, _ROTARY_BASE, _EPSILON = 9, 8192, 100_000, 1e-5
_EMBEDDING = "/model/embed_tokens"


def trained_smollm2(graph: GraphBuilder, weights: Path) -> None:
    _Builder(graph, load_file(weights), is_int4=False).build()


def trained_smollm2_int4(graph: GraphBuilder, weights: Path) -> None:
    _Builder(graph, load_file(weights), is_int4=True).build()


@dataclass(frozen=True)
class _Builder:
    graph: GraphBuilder
    tensors: dict[str, np.ndarray]
    is_int4: bool

    def build(self) -> None:
        graph, half = self.graph, SMOLLM2.head_width // 2
        ids = graph.input("input_ids", [SEQUENCES, NEW_TOKENS], np.int64)
        cache = KvCache(graph, SMOLLM2, _HEADS)
        frequencies = (_ROTARY_BASE ** (-np.arange(half) / half)).astype(np.float32)
        angles = np.outer(np.arange(_POSITIONS), frequencies.astype(np.float64))
        rotation = [
            graph.weight("/model", "cos_cache", np.cos(angles)),
            graph.weight("/model", "sin_cache", np.sin(angles)),
        ]
        table = graph.weight(_EMBEDDING, "weight", self._published(_EMBEDDING))
        x = graph.op(_EMBEDDING, "Gather", table, ids)
        for layer in range(SMOLLM2.layers):
            scope = f"/model/layers.{layer}"
            normed = self._norm(f"{scope}/input_layernorm", x)
            projections = [self._linear(f"{scope}/self_attn/{name}_proj", normed) for name in "qkv"]
            context = cache.attend(f"{scope}/self_attn", layer, projections, rotation)
            x = graph.op(scope, "Add", x, self._linear(f"{scope}/self_attn/o_proj", context))
            x = graph.op(scope, "Add", x, self._mlp(f"{scope}/mlp", self._norm(f"{scope}/post_attention_layernorm", x)))
        logits = self._product("/lm_head", self._norm("/model/norm", x), self._published(_EMBEDDING))
        cache.add_outputs(logits, NEW_TOKENS)

    def _published(self, scope: str) -> np.ndarray:
        return self.tensors[self.graph.parameter(scope, "weight")].astype(np.float32)

    def _norm(self, scope: str, x: str) -> str:
        scale = self.graph.weight(scope, "weight", self._published(scope))
        return self.graph.op(scope, "SimplifiedLayerNormalization", x, scale, epsilon=_EPSILON, axis=-1, stash_type=1)

    def _mlp(self, scope: str, x: str) -> str:
        graph, gate = self.graph, self._linear(f"{scope}/gate_proj", x)
        gate = graph.op(f"{scope}/act_fn", "Mul", gate, graph.op(f"{scope}/act_fn", "Sigmoid", gate))
        return self._linear(f"{scope}/down_proj", graph.op(scope, "Mul", gate, self._linear(f"{scope}/up_proj", x)))

    def _linear(self, scope: str, x: str) -> str:
        return self._product(scope, x, self._published(scope))

    def _product(self, scope: str, x: str, values: np.ndarray) -> str:
        """Multiply by weights that are given as [outputs, inputs]."""
        graph, (outputs, inputs) = self.graph, values.shape
        if not self.is_int4:
            return graph.op(scope, "MatMul", x, graph.weight(scope, "weight", values.T))
        packed, scales = quantise(values, graph.dtype)
        weights = graph.initializer(graph.parameter(scope, "weight_Q4"), packed), graph.weight(scope, "scales", scales)
        sizes = {"K": inputs, "N": outputs, "bits": 4, "block_size": inputs // scales.shape[1]}
        return graph.op(scope, "MatMulNBits", x, *weights, domain=MICROSOFT, **sizes)
