"""Finds attention over a concatenated cache, and works out its scale, window and softcap.

Exporters spell masks, scaling and repeated heads in many ways. So only the two products and the softmax are matched by
form. What lies between them is evaluated in NumPy, and must give what `CachedAttention` would.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from compiler.dtypes import FLOAT32, FLOATS, HALVES
from compiler.graph.evaluate import Foldable, evaluate
from compiler.graph.formula import Formula, softmax
from compiler.graph.graph import Graph, Node, Origin, Value, merge_origins
from compiler.graph.primitives import CachedAttention, Map, MatMul, ViewPrimitive
from compiler.runtime.decoder import MASK, POSITIONS, TOKENS

SOFTMAX = Formula.trace(softmax, [FLOAT32])
HIDDEN = -1e3  # a score below this has no weight beside an ordinary one
TINY, HUGE = 2.0**-10, 2.0**14  # where a softcap does nothing, and where it has reached its limit
SCORES = (0.0, TINY, -1.0, 8.0, -64.0, 512.0, HUGE)
WEIGHTS = (0.0, TINY, 0.25, 1.0)
TOLERANCE = 2e-3  # which allows for a rounding to float16


@dataclass(frozen=True)
class AttentionMatch:
    op: CachedAttention
    queries: Value
    keys: Value
    values: Value
    last: Node  # the product of the weights and the values
    origins: frozenset[Origin]


class AttentionMatcher:
    def __init__(self, graph: Graph, presents: Collection[Value]) -> None:
        self._nodes, self._producers, self._presents = graph.nodes, graph.producers(), presents
        self._known = _evaluate_masks(graph, presents)
        self._repeats: dict[object, bool] = {}  # all layers repeat their heads alike

    def find_all(self) -> list[AttentionMatch]:
        return [found for node in self._nodes if isinstance(node.op, MatMul) and (found := self._match(node))]

    def _match(self, mix: Node) -> AttentionMatch | None:
        values, to_values = self._chain(mix.inputs[1])
        weights, to_weights = self._chain(mix.inputs[0])
        normalise = self._producers.get(weights)
        if values not in self._presents or not normalise or normalise.op != Map(SOFTMAX, weights.shape, (3,)):
            return None
        products, to_scores = self._chain(normalise.inputs[0])
        if not (multiply := self._producers.get(products)) or not isinstance(multiply.op, MatMul):
            return None
        queries, (keys, to_keys) = multiply.inputs[0], self._chain(multiply.inputs[1])
        if keys not in self._presents or keys.shape != values.shape or queries.shape != mix.output.shape:
            return None
        is_plain = (
            products.shape == weights.shape == (*queries.shape[:3], keys.shape[2])
            and all(isinstance(node.op, Map) for node in (*to_scores, *to_weights))
            and self._repeats_heads(keys, to_keys, queries.shape[1], (0, 1, 3, 2))
            and self._repeats_heads(values, to_values, queries.shape[1], (0, 1, 2, 3))
            and self._factor(values, to_values, SCORES) == self._factor(weights, to_weights, WEIGHTS) == 1
        )
        factor = self._factor(keys, to_keys, SCORES)
        if not (is_plain and factor and (op := self._scoring(products, to_scores, factor))):
            return None
        origins = merge_origins(multiply, normalise, mix, *to_scores, *to_weights, *to_keys, *to_values)
        return AttentionMatch(op, queries, keys, values, mix, origins)

    def _chain(self, value: Value) -> tuple[Value, list[Node]]:
        """Go back through views and elementwise nodes to their one unknown source. Return it and the nodes."""
        nodes, sources, waiting = dict[Node, None](), set[Value](), [value]
        while waiting and len(sources) < 2:
            if (each := waiting.pop()).data is None and each not in self._known:
                node = self._producers.get(each)
                if not node or not (
                    isinstance(node.op, ViewPrimitive) or (isinstance(node.op, Map) and not node.op.axes)
                ):
                    sources.add(each)
                elif node not in nodes:
                    nodes[node] = None
                    waiting += node.inputs
        return (sources.pop(), [node for node in self._nodes if node in nodes]) if len(sources) == 1 else (value, [])

    def _repeats_heads(self, present: Value, chain: Sequence[Node], heads: int, order: Sequence[int]) -> bool:
        """Whether the chain's views give each head of the cache to a run of query heads, in this order of axes."""
        sources = [present, *(node.output for node in chain)]
        is_straight = all(
            {x for x in node.inputs if x in sources} == {source} for node, source in zip(chain, sources, strict=False)
        )
        if not is_straight or heads % present.shape[1]:
            return False
        steps = tuple((node.op if isinstance(node.op, ViewPrimitive) else None, node.output.shape) for node in chain)
        if (key := (present.shape, steps, heads, order)) not in self._repeats:
            places = moved = np.arange(present.size, dtype=np.int32).reshape(present.shape)
            for op, shape in steps:
                moved = evaluate(op, [moved], shape, moved.dtype) if op else np.broadcast_to(moved, shape)
            self._repeats[key] = np.array_equal(moved, places.repeat(heads // present.shape[1], 1).transpose(order))
        return self._repeats[key]

    def _apply(self, source: Value, chain: Sequence[Node], number: float) -> np.ndarray:
        """Return the chain's result if every element of its source is this number. Views are left out."""
        arrays = {source: (result := np.array(number, FLOAT32))}
        for node in chain:
            if isinstance(node.op, Map):
                inputs = [arrays.get(x, self._known.get(x, x.data)) for x in node.inputs]
                dtype = FLOAT32 if node.output.dtype in HALVES else node.output.dtype
                result = _elementwise(node.op, [each for each in inputs if each is not None], dtype)
            else:
                result = arrays[node.inputs[0]]
            arrays[node.output] = result
        return result

    def _factor(self, source: Value, chain: Sequence[Node], probes: Sequence[float]) -> float | None:
        """Return the one number by which the chain multiplies, or None if it does anything else."""
        factor = float(self._apply(source, chain, 1).flat[0])
        is_linear = all(np.allclose(self._apply(source, chain, x), factor * x, TOLERANCE, 0) for x in probes)
        return factor if is_linear and source.dtype in FLOATS else None

    def _scoring(self, products: Value, chain: Sequence[Node], key_factor: float) -> CachedAttention | None:
        """Describe how the chain scales and masks the products, or return None if `CachedAttention` cannot do that.

        Later tokens are not looked at: some exporters trace one token, and so leave out the mask among the new ones.
        """
        tokens, total = products.shape[2:]
        age = np.arange(total - tokens, total)[:, None] - np.arange(total)
        scores = {x: self._apply(products, chain, x) for x in SCORES}
        shape = np.broadcast_shapes(age.shape, scores[0].shape)
        window = int(np.count_nonzero(np.broadcast_to(scores[0], shape).reshape(-1, total)[-1] > HIDDEN))
        scale, limit = float(scores[TINY].flat[-1]) / TINY, float(scores[HUGE].flat[-1])
        softcap = 0.0 if np.isclose(limit, scale * HUGE, TOLERANCE) else limit
        is_seen, is_hidden = (age >= 0) & (age < window), age >= window
        for x, found in scores.items():
            expected = softcap * np.tanh(scale * x / softcap) if softcap else scale * x
            is_right = np.abs(found - expected) <= TOLERANCE * abs(expected)
            if (is_seen & ~is_right).any() or (is_hidden & ~(found < max(expected, 0) + HIDDEN)).any():
                return None
        if not window or scale * key_factor <= 0:
            return None
        return CachedAttention(scale * key_factor, window=window if window < total else 0, softcap=softcap)


def _evaluate_masks(graph: Graph, presents: Collection[Value]) -> Mapping[Value, np.ndarray]:
    """Evaluate all that follows from the mask and the positions alone, for a sequence with no padding."""
    total, tokens = next(iter(presents)).shape[2], graph.inputs[TOKENS].size
    given = {MASK: np.ones((1, total)), POSITIONS: np.arange(total - tokens, total)[None]}
    known = {value: given[name].astype(value.dtype) for name, value in graph.inputs.items() if name in given}
    for node in graph.nodes:
        arrays = [each for value in node.inputs if (each := known.get(value, value.data)) is not None]
        if len(arrays) == len(node.inputs) and isinstance(node.op, Foldable):
            try:
                known[node.output] = evaluate(node.op, arrays, node.output.shape, node.output.dtype)
            except IndexError:
                raise ValueError(
                    f"the model's node {min(node.origins).name!r} has no position {total - 1:,}. Lower the capacity"
                ) from None
    return known


def _elementwise(op: Map, inputs: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """Evaluate a map only along the axes on which its inputs differ, since a mask is the same for all heads."""
    distinct = [x[(..., *(slice(None if stride else 1) for stride in x.strides))] for x in inputs]
    shape = np.broadcast_shapes(*(x.shape for x in distinct))
    return evaluate(Map(op.formula, shape), distinct, shape, dtype)
