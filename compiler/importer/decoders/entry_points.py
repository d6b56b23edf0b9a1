"""Lowers a decoder twice: for a chunk of a prompt (prefill), and for one token (decode)."""

from collections.abc import Iterator

import onnx_ir

from compiler.graph.graph import Graph
from compiler.graph.primitives import CachedAttention
from compiler.importer.builder import require
from compiler.importer.decoders.growing_cache import use_fixed_cache
from compiler.importer.decoders.length_checks import check_lengths_come_from_mask, check_same_at_any_length
from compiler.importer.decoders.signature import Signature
from compiler.importer.lower import lower_model
from compiler.runtime.decoder import LOGITS


def entry_points(model: onnx_ir.Model, signature: Signature, capacity: int, chunk: int) -> Iterator[Graph]:
    """Yield the graph for a chunk, unless that is one token, and then the graph for one token.

    The pasts are the first inputs of both, so that they lie at the same place in the arena.
    """
    if signature.writes_in_place:
        check_lengths_come_from_mask(model.graph, signature, capacity)
    if chunk > 1 and not signature.takes_one_token:
        yield _without_logits(_lower(model, signature, capacity, chunk, capacity - chunk))
    step = _lower(model, signature, capacity, 1, capacity - 1)
    require(step.outputs[LOGITS].size == step.outputs[LOGITS].shape[-1], "its logits are not one row for each token")
    if not signature.writes_in_place:
        check_same_at_any_length(step, _lower(model, signature, capacity, 1, 1))
    yield step


def _lower(model: onnx_ir.Model, signature: Signature, capacity: int, tokens: int, past: int) -> Graph:
    """Lower the model for some new tokens. `past` is the length at which a file whose cache grows is read."""
    lengths = (capacity, capacity) if signature.writes_in_place else (past, past + tokens)
    graph = lower_model(model, signature.shapes(tokens, *lengths), signature.constants(), ())
    graph.outputs = {name: graph.outputs[name] for name in (LOGITS, *signature.presents.values())}
    if not signature.writes_in_place:
        use_fixed_cache(graph, signature.presents, capacity)
    graph.inputs = {name: graph.inputs[name] for name in (*signature.presents, *graph.inputs)}
    return graph


def _without_logits(graph: Graph) -> Graph:
    """End the graph at its last attention, since a chunk only fills the cache.

    That attention stays, so that its queries, keys and values come from the same merged weights as in the other graph.
    """
    del graph.outputs[LOGITS]
    attentions = [node.output for node in graph.nodes if isinstance(node.op, CachedAttention)]
    if attentions:
        graph.outputs["(last attention)"] = attentions[-1]
    return graph
