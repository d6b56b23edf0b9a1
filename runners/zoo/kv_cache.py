"""Builds attention over a KV cache with onnxruntime's GroupQueryAttention, as onnxruntime-genai's builder does."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from runners.zoo.feeds import CachedDecoder
from runners.zoo.graph import GraphBuilder

MICROSOFT = "com.microsoft"
SEQUENCES, NEW_TOKENS, CAPACITY = "batch_size", "sequence_length", "past_sequence_length"


class KvCache:
    """A graph's `attention_mask` and `past_key_values` inputs. The mask has a one for each past and each new token."""

    def __init__(self, graph: GraphBuilder, decoder: CachedDecoder, heads: int) -> None:
        self._graph, self._decoder, self._heads = graph, decoder, heads
        self._shape: list[int | str] = [SEQUENCES, decoder.key_heads, CAPACITY, decoder.head_width]
        self._presents: dict[str, str] = {}
        scope = "/model/attn_mask_reformat/attn_mask_subgraph"
        mask = graph.input("attention_mask", [SEQUENCES, "total_sequence_length"], np.int64)
        last = graph.op(scope, "Sub", graph.op(scope, "ReduceSum", mask, [1], keepdims=0), [1])
        self.last_positions = graph.op(f"{scope}/Sub", "Cast", last, to=TensorProto.INT32)  # one for each sequence
        total = graph.op(scope, "Gather", graph.op(scope, "Shape", mask), 1, axis=0)
        self._total = graph.op(f"{scope}/Gather", "Cast", total, to=TensorProto.INT32)

    def attend(self, scope: str, layer: int, projections: Sequence[str], rotation: Sequence[str] = ()) -> str:
        """Add a layer's pasts and its attention.

        `projections` are the query, key and value, or one value that packs all three. `rotation` is the tables of
        cosines and sines, if the positions are rotary.
        """
        graph, decoder, kinds = self._graph, self._decoder, ("key", "value")
        pasts = [graph.input(f"past_key_values.{layer}.{kind}", self._shape) for kind in kinds]
        query_key_value = [*projections, "", ""][:3]
        inputs = [*query_key_value, *pasts, self.last_positions, self._total, *rotation]
        context, *presents = graph.op_with_outputs(
            3,
            scope,
            "GroupQueryAttention",
            *inputs,
            domain=MICROSOFT,
            num_heads=self._heads,
            kv_num_heads=decoder.key_heads,
            scale=1 / math.sqrt(decoder.head_width),
            local_window_size=-1,
            softcap=0.0,
            do_rotary=int(bool(rotation)),
            rotary_interleaved=0,
        )
        self._presents |= {f"present.{layer}.{kind}": value for kind, value in zip(kinds, presents, strict=True)}
        return graph.declare(context, [SEQUENCES, NEW_TOKENS, self._heads * decoder.head_width])

    def add_outputs(self, logits: str, tokens: int | str = 1) -> None:
        """Make the last `tokens`' logits the first output, and each layer's keys and values the rest."""
        self._graph.output(logits, "logits", [SEQUENCES, tokens, self._decoder.words])
        for name, value in self._presents.items():
            self._graph.output(value, name, self._shape)
