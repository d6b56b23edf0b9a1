"""BERT, as PyTorch exports Hugging Face's."""

import numpy as np
import onnx

from runners.zoo.graph import Graph
from runners.zoo.transformer import Sizes, additive_mask, embedding, gelu, gemm, layer_norm, linear, self_attention

_CASED_VOCABULARY = 28_996
_POSITIONS = 512
_EPSILON = 1e-12
# With stronger branches all tokens converge on one vector, and the last layers' attention stops mattering.
_ATTENTION_GAIN = 0.4
_FEED_FORWARD_GAIN = 0.4


def bert_mrpc() -> onnx.ModelProto:
    """BertForSequenceClassification, on a padded pair of sentences."""
    graph, sizes = Graph("bert_mrpc"), _base(tokens=128)
    ids, mask, segments = (
        graph.input(name, [sizes.tokens], np.int64) for name in ("input_ids", "attention_mask", "token_type_ids")
    )
    x = _embeddings(graph, "/bert/embeddings", ids, segments, _CASED_VOCABULARY, sizes)
    x = _encoder(graph, "/bert/encoder", x, additive_mask(graph, "/bert", mask), sizes)
    pooled = _pooler(graph, "/bert/pooler", x, sizes)
    graph.output(gemm(graph, "/classifier", pooled, sizes.width, 2, gain=2.0), "logits", [2])
    return graph.model


def bert_base_cased_fp16() -> onnx.ModelProto:
    """BertModel in half precision, given ids alone: one segment, and nothing masked."""
    graph, sizes = Graph("bert_base_cased", np.float16), _base(tokens=384)
    ids = graph.input("input_ids", [sizes.tokens], np.int64)
    segments = graph.constant("/embeddings", np.zeros((1, sizes.tokens), np.int64))
    x = _embeddings(graph, "/embeddings", ids, segments, _CASED_VOCABULARY, sizes)
    x = graph.output(_encoder(graph, "/encoder", x, None, sizes), "last_hidden_state", [sizes.tokens, sizes.width])
    graph.output(_pooler(graph, "/pooler", x, sizes), "pooler_output", [sizes.width])
    return graph.model


def _base(tokens: int) -> Sizes:
    return Sizes(tokens, width=768, heads=12, layers=12, inner_width=3072)


def _embeddings(graph: Graph, scope: str, ids: str, segments: str, vocabulary: int, sizes: Sizes) -> str:
    positions = graph.constant(scope, np.arange(sizes.tokens)[None])
    word = embedding(graph, f"{scope}/word_embeddings", ids, vocabulary, sizes.width, std=1.0)
    segment = embedding(graph, f"{scope}/token_type_embeddings", segments, 2, sizes.width, std=0.2)
    position = embedding(graph, f"{scope}/position_embeddings", positions, _POSITIONS, sizes.width, std=0.3)
    total = graph.op(scope, "Add", graph.op(scope, "Add", word, segment), position)
    return layer_norm(graph, f"{scope}/LayerNorm", total, sizes.width, _EPSILON)


def _encoder(graph: Graph, scope: str, x: str, mask: str | None, sizes: Sizes) -> str:
    for index in range(sizes.layers):
        x = _layer(graph, f"{scope}/layer.{index}", x, mask, sizes)
    return x


def _layer(graph: Graph, scope: str, x: str, mask: str | None, sizes: Sizes) -> str:
    context = self_attention(graph, f"{scope}/attention/self", x, mask, sizes)
    x = _residual(graph, f"{scope}/attention/output", x, context, sizes.width, sizes.width, _ATTENTION_GAIN)
    inner = linear(graph, f"{scope}/intermediate/dense", x, sizes.width, sizes.inner_width)
    inner = gelu(graph, f"{scope}/intermediate/intermediate_act_fn", inner)
    return _residual(graph, f"{scope}/output", x, inner, sizes.inner_width, sizes.width, _FEED_FORWARD_GAIN)


def _residual(graph: Graph, scope: str, x: str, branch: str, branch_width: int, width: int, gain: float) -> str:
    """Project the branch, add it to `x`, and normalise."""
    projected = linear(graph, f"{scope}/dense", branch, branch_width, width, gain)
    return layer_norm(graph, f"{scope}/LayerNorm", graph.op(scope, "Add", projected, x), width, _EPSILON)


def _pooler(graph: Graph, scope: str, x: str, sizes: Sizes) -> str:
    first_token = graph.op(scope, "Gather", x, graph.constant(scope, 0), axis=1)
    return graph.op(f"{scope}/activation", "Tanh", gemm(graph, f"{scope}/dense", first_token, sizes.width, sizes.width))
