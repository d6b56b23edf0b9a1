"""Builds Llama 3.2 1B with a KV cache, as onnxruntime-genai's builder writes it for CUDA, in fp16 or int4.

It follows the builder's defaults, except for `prune_lm_head`: only the last token's logits are computed, since
generation needs no others. The int4 file holds the fp16 file's weights, quantised.
"""

import math
from dataclasses import dataclass

import numpy as np

from runners.zoo.feeds import LLAMA_1B, CachedDecoder
from runners.zoo.graph import GraphBuilder
from runners.zoo.kv_cache import MICROSOFT, NEW_TOKENS, SEQUENCES, KvCache
from runners.zoo.transformer import BRANCH_GAIN, SCORE_GAIN

EPSILON = 1e-5
ROTARY_BASE = 500_000
_BLOCK = 32  # weights that share a scale
_ZERO_POINT = 8  # MatMulNBits' default for 4 bits
_COLUMNS_AT_ONCE = 1024  # which bounds the memory that quantising takes
# The correlation of a query's weights with its key's, which makes a token attend to itself, as in a trained model.
# Otherwise a kernel that misses the newest of 2,048 keys would stay within the accuracy limit.
_SELF_ATTENTION = 0.35


@dataclass(frozen=True)
class Llama:
    decoder: CachedDecoder
    heads: int
    inner_width: int
    positions: int

    @property
    def width(self) -> int:
        return self.heads * self.decoder.head_width


_1B = Llama(LLAMA_1B, heads=32, inner_width=8192, positions=131_072)


def llama_1b(graph: GraphBuilder) -> None:
    LlamaBuilder(graph, _1B, is_int4=False).build()


def llama_1b_int4(graph: GraphBuilder) -> None:
    LlamaBuilder(graph, _1B, is_int4=True).build()


@dataclass(frozen=True)
class LlamaBuilder:
    graph: GraphBuilder
    sizes: Llama
    is_int4: bool

    def build(self) -> None:
        graph, decoder, width = self.graph, self.sizes.decoder, self.sizes.width
        ids = graph.input("input_ids", [SEQUENCES, NEW_TOKENS], np.int64)
        cache, rotation = KvCache(graph, decoder, self.sizes.heads), self._rotary_tables()
        head = self._store("/lm_head", graph.random("/lm_head", "weight", [decoder.words, width], std=1.0))
        x, branch = self._embed(ids, head), None
        for layer in range(decoder.layers):
            scope = f"/model/layers.{layer}"
            normed, x = self._add_and_norm(f"{scope}/input_layernorm", x, branch)
            packed = self._product(f"{scope}/attn/qkv_proj", normed, self._qkv_weights(f"{scope}/attn/qkv_proj"))
            context = cache.attend(f"{scope}/attn", layer, [packed], rotation)
            branch = self._linear(f"{scope}/attn/o_proj", context, width, width, BRANCH_GAIN)
            normed, x = self._add_and_norm(f"{scope}/post_attention_layernorm", x, branch)
            branch = self._mlp(f"{scope}/mlp", normed)
        normed, _ = self._add_and_norm(f"/model/layers.{decoder.layers}/final_norm_layernorm", x, branch, is_last=True)
        last = graph.op("/lm_head/prune", "Unsqueeze", graph.op("/lm_head/prune", "Gather", normed, -1, axis=1), [1])
        logits = self._multiply("/lm_head", last, head, width, decoder.words)
        cache.add_outputs(logits)

    def _embed(self, ids: str, head: list[str]) -> str:
        """Look the tokens up in the head's weights, to which the embedding is tied."""
        graph, scope, width = self.graph, "/model/embed_tokens", self.sizes.width
        if not self.is_int4:
            return graph.op(scope, "Gather", graph.op(scope, "Transpose", head[0], perm=[1, 0]), ids)
        table = graph.op(scope, "Reshape", head[0], [self.sizes.decoder.words, width // 2])
        layout = {"bits": 4, "block_size": _BLOCK, "gather_axis": 0, "quantize_axis": 1}
        x = graph.op(scope, "GatherBlockQuantized", table, ids, head[1], domain=MICROSOFT, **layout)
        return graph.declare(x, self._shape(width))

    def _rotary_tables(self) -> list[str]:
        """Return the cosines and sines.

        They are rounded from float64, so the last digit of a machine's libm does not reach them.
        """
        frequencies = rotary_frequencies(self.sizes.decoder.head_width // 2)
        angles = np.outer(np.arange(self.sizes.positions), frequencies.astype(np.float32).astype(np.float64))
        tables = {"cos_cache": np.cos(angles), "sin_cache": np.sin(angles)}
        return [self.graph.initializer(name, table.astype(self.graph.dtype)) for name, table in tables.items()]

    def _add_and_norm(self, scope: str, x: str, branch: str | None, is_last: bool = False) -> tuple[str, str]:
        """Add a branch to the residual stream `x`. Return the sum's RMS normalisation, and the sum."""
        graph, shape = self.graph, self._shape(self.sizes.width)
        scale = graph.seeded_weight(scope, "weight", [self.sizes.width], std=0.1, mean=1.0)
        if branch is None:
            normed = graph.op(
                scope,
                "SimplifiedLayerNormalization",
                x,
                scale,
                label="LayerNorm",
                epsilon=EPSILON,
                axis=-1,
                stash_type=1,
            )
            return graph.declare(normed, shape), x
        operator, label = "SkipSimplifiedLayerNormalization", "SkipLayerNorm"
        normed, _, _, total = graph.op_with_outputs(
            4, scope, operator, x, branch, scale, label=label, domain=MICROSOFT, epsilon=EPSILON
        )
        graph.model.graph.node[-1].output[1:] = [] if is_last else ["", "", graph.declare(total, shape)]
        return graph.declare(normed, shape), total

    def _qkv_weights(self, scope: str) -> np.ndarray:
        width, decoder = self.sizes.width, self.sizes.decoder
        group = self.sizes.heads // decoder.key_heads

        def heads(name: str, count: int, gain: float) -> np.ndarray:
            return self.graph.random(scope, name, [count, decoder.head_width, width], gain / math.sqrt(width))

        key = heads("key", decoder.key_heads, SCORE_GAIN)
        query = heads("query", self.sizes.heads, SCORE_GAIN * math.sqrt(1 - _SELF_ATTENTION * _SELF_ATTENTION))
        query = query + _SELF_ATTENTION * key.repeat(group, axis=0)
        return np.concatenate([query, key, heads("value", decoder.key_heads, 1.0)]).reshape(-1, width)

    def _mlp(self, scope: str, x: str) -> str:
        graph, width, inner_width = self.graph, self.sizes.width, self.sizes.inner_width
        gate, up = (self._linear(f"{scope}/{name}", x, width, inner_width) for name in ("gate_proj", "up_proj"))
        gate = graph.op(f"{scope}/act_fn", "Mul", gate, graph.op(f"{scope}/act_fn", "Sigmoid", gate))
        return self._linear(f"{scope}/down_proj", graph.op(scope, "Mul", gate, up), inner_width, width, BRANCH_GAIN)

    def _linear(self, scope: str, x: str, inputs: int, outputs: int, gain: float = 1.0) -> str:
        return self._product(scope, x, self.graph.random(scope, "weight", [outputs, inputs], gain / math.sqrt(inputs)))

    def _product(self, scope: str, x: str, values: np.ndarray) -> str:
        outputs, inputs = values.shape
        y = self._multiply(scope, x, self._store(scope, values), inputs, outputs)
        return self.graph.declare(y, self._shape(outputs))

    def _store(self, scope: str, values: np.ndarray) -> list[str]:
        """Store weights that are given as [outputs, inputs], and return the operands of their product."""
        if not self.is_int4:
            return [self.graph.weight(scope, "MatMul.weight", values.T)]
        name = self.graph.parameter(scope, "MatMul.weight")
        packed, scales = quantise(values, self.graph.dtype)
        return [self.graph.initializer(f"{name}_Q4", packed), self.graph.initializer(f"{name}_scales", scales)]

    def _multiply(self, scope: str, x: str, weights: list[str], inputs: int, outputs: int) -> str:
        if not self.is_int4:
            return self.graph.op(scope, "MatMul", x, *weights)
        sizes = {"K": inputs, "N": outputs, "bits": 4, "block_size": _BLOCK}
        return self.graph.op(scope, "MatMulNBits", x, *weights, label="MatMul_Q4", domain=MICROSOFT, **sizes)

    def _shape(self, width: int) -> list[int | str]:
        return [SEQUENCES, NEW_TOKENS, width]


def rotary_frequencies(count: int) -> np.ndarray:
    """Return the radians for each position, with Llama 3's slowing of the long wavelengths."""
    frequencies = ROTARY_BASE ** (-np.arange(count) / count)
    turns = 8192 * frequencies / (2 * math.pi)  # within the context that the model was first trained on
    return frequencies * np.interp(turns, [1, 4], [1 / 32, 1])


def quantise(values: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Return MatMulNBits' packed weights and scales for [outputs, inputs].

    As in onnxruntime's symmetric quantiser, the weight of the largest magnitude in a block becomes -8, so a scale may
    have either sign.
    """
    blocks = values.reshape(len(values), -1, _BLOCK)
    packed, scales = np.empty((*blocks.shape[:2], _BLOCK // 2), np.uint8), np.empty(blocks.shape[:2], dtype)
    for start in range(0, len(blocks), _COLUMNS_AT_ONCE):
        part = slice(start, start + _COLUMNS_AT_ONCE)
        largest = np.take_along_axis(blocks[part], np.abs(blocks[part]).argmax(axis=2, keepdims=True), axis=2)
        scale = largest / -_ZERO_POINT
        levels = np.minimum(np.rint(blocks[part] / scale) + _ZERO_POINT, 15).astype(np.uint8)
        packed[part], scales[part] = levels[..., ::2] | levels[..., 1::2] << 4, scale[..., 0]
    return packed, scales
