"""Builds Whisper tiny: its encoder, its decoder for a whole text, and its decoder for one token with a KV cache."""

import math

import numpy as np

from runners.zoo import transformer as blocks
from runners.zoo.feeds import WHISPER, WHISPER_WORDS
from runners.zoo.graph import BATCH, GraphBuilder
from runners.zoo.kv_cache import SEQUENCES, KvCache
from runners.zoo.transformer import BIAS_STD, SCORE_GAIN, Sizes

_WIDTH = 384
_AUDIO = Sizes(1500, _WIDTH, heads=6, layers=4, inner_width=1536)
_TEXT = Sizes(448, _WIDTH, heads=6, layers=4, inner_width=1536)
_BANDS = 80


def whisper_encoder(graph: GraphBuilder) -> None:
    x = graph.input("input_features", [BATCH, _BANDS, 2 * _AUDIO.tokens])
    for scope, channels, stride in ("/conv1", _BANDS, 1), ("/conv2", _WIDTH, 2):
        weight = graph.seeded_weight(scope, "weight", [_WIDTH, channels, 3], 1.5 / math.sqrt(3 * channels))
        bias = graph.seeded_weight(scope, "bias", [_WIDTH], BIAS_STD)
        x = blocks.gelu(
            graph, scope, graph.op(scope, "Conv", x, weight, bias, kernel_shape=[3], pads=[1, 1], strides=[stride])
        )
    places = graph.seeded_weight("/embed_positions", "weight", [_AUDIO.tokens, _WIDTH], std=0.3)
    x = graph.op("", "Add", graph.op("", "Transpose", x, perm=[0, 2, 1]), places)
    for index in range(_AUDIO.layers):
        x = _feed_forward(graph, f"/layers.{index}", _attention(graph, f"/layers.{index}/self_attn", x, _AUDIO), _AUDIO)
    graph.output(
        blocks.layer_norm(graph, "/layer_norm", x, _WIDTH), "last_hidden_state", [BATCH, _AUDIO.tokens, _WIDTH]
    )


def whisper_decoder(graph: GraphBuilder) -> None:
    """The decoder, whose output projection is tied to the token embedding."""
    ids = graph.input("input_ids", [BATCH, _TEXT.tokens], np.int64)
    audio = graph.input("encoder_hidden_states", [BATCH, _AUDIO.tokens, _WIDTH])
    table = graph.seeded_weight("/embed_tokens", "weight", [WHISPER_WORDS, _WIDTH], std=0.5)
    places = blocks.embedding(graph, "/embed_positions", np.arange(_TEXT.tokens), _TEXT.tokens, _WIDTH, std=0.3)
    x, mask = (
        graph.op("", "Add", graph.op("/embed_tokens", "Gather", table, ids), places),
        blocks.causal_mask(graph, "", _TEXT.tokens),
    )
    for index in range(_TEXT.layers):
        x = _attention(graph, f"/layers.{index}/self_attn", x, _TEXT, mask=mask)
        x = _feed_forward(
            graph, f"/layers.{index}", _attention(graph, f"/layers.{index}/encoder_attn", x, _TEXT, audio), _TEXT
        )
    graph.output(_logits(graph, x, table), "logits", [BATCH, _TEXT.tokens, WHISPER_WORDS])


def whisper_cached_decoder(graph: GraphBuilder) -> None:
    """Build the same decoder for one token. The audio's keys and values are inputs, since no step changes them."""
    ids = graph.input("input_ids", [SEQUENCES, 1], np.int64)
    cache = KvCache(graph, WHISPER, _TEXT.heads)
    table = graph.seeded_weight("/embed_tokens", "weight", [WHISPER_WORDS, _WIDTH], std=0.5)
    positions = graph.op("/embed_positions", "Unsqueeze", cache.last_positions, [1])
    places = blocks.embedding(graph, "/embed_positions", positions, _TEXT.tokens, _WIDTH, std=0.3)
    x = graph.op("", "Add", graph.op("/embed_tokens", "Gather", table, ids), places)
    for index in range(_TEXT.layers):
        x = _cached_cross_attention(graph, index, _cached_self_attention(graph, index, x, cache))
        x = _feed_forward(graph, f"/layers.{index}", x, _TEXT)
    cache.add_outputs(_logits(graph, x, table))


def _logits(graph: GraphBuilder, x: str, table: str) -> str:
    x = blocks.layer_norm(graph, "/layer_norm", x, _WIDTH)
    return graph.op("/proj_out", "MatMul", x, graph.op("/proj_out", "Transpose", table, perm=[1, 0]))


def _cached_self_attention(graph: GraphBuilder, layer: int, x: str, cache: KvCache) -> str:
    scope = f"/layers.{layer}/self_attn"
    normed = blocks.layer_norm(graph, f"{scope}_layer_norm", x, _WIDTH)
    query = blocks.linear(graph, f"{scope}/q_proj", normed, _WIDTH, _WIDTH, SCORE_GAIN)
    key = blocks.linear(graph, f"{scope}/k_proj", normed, _WIDTH, _WIDTH, SCORE_GAIN, bias=False)
    value = blocks.linear(graph, f"{scope}/v_proj", normed, _WIDTH, _WIDTH)
    context = cache.attend(scope, layer, [query, key, value])
    return blocks.add_branch(graph, f"{scope}/out_proj", x, context, _WIDTH, _WIDTH)


def _cached_cross_attention(graph: GraphBuilder, layer: int, x: str) -> str:
    scope = f"/layers.{layer}/encoder_attn"
    shape: list[int | str] = [SEQUENCES, _AUDIO.heads, _AUDIO.tokens, _AUDIO.head_width]
    key, value = (graph.input(f"cross.{layer}.{kind}", shape) for kind in ("key", "value"))
    normed = blocks.layer_norm(graph, f"{scope}_layer_norm", x, _WIDTH)
    query = blocks.heads(graph, f"{scope}/q_proj", normed, _TEXT, SCORE_GAIN)
    context = blocks.attend(graph, scope, query, key, value, None, _TEXT)
    return blocks.add_branch(graph, f"{scope}/out_proj", x, context, _WIDTH, _WIDTH)


def _attention(
    graph: GraphBuilder, scope: str, x: str, sizes: Sizes, other: str | None = None, mask: str | None = None
) -> str:
    """Adds cross-attention to `other`, or else self-attention."""
    normed = blocks.layer_norm(graph, f"{scope}_layer_norm", x, _WIDTH)
    query = blocks.heads(graph, f"{scope}/q_proj", normed, sizes, SCORE_GAIN)
    key = blocks.heads(graph, f"{scope}/k_proj", other or normed, sizes, SCORE_GAIN, bias=False)
    value = blocks.heads(graph, f"{scope}/v_proj", other or normed, sizes)
    return blocks.add_branch(
        graph, f"{scope}/out_proj", x, blocks.attend(graph, scope, query, key, value, mask, sizes), _WIDTH, _WIDTH
    )


def _feed_forward(graph: GraphBuilder, scope: str, x: str, sizes: Sizes) -> str:
    normed = blocks.layer_norm(graph, f"{scope}/final_layer_norm", x, _WIDTH)
    inner = blocks.gelu(
        graph, f"{scope}/activation_fn", blocks.linear(graph, f"{scope}/fc1", normed, _WIDTH, sizes.inner_width)
    )
    return blocks.add_branch(graph, f"{scope}/fc2", x, inner, sizes.inner_width, _WIDTH)
