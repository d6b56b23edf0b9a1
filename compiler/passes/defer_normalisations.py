"""Deferred normalisation (FlashNorm): on Hopper, skips a 16-bit normalisation between two matrix products.

The products after it multiply the rows as they are, and scale their sums afterwards. The gain goes into their weights,
whose columns are also centred, which subtracts each row's mean. A residual connection normalises its own elements in
its epilogue. All that is left of the normalisation is its row statistics, which cuda/statistics_fusion.py divides among
the products. It assumes that `choose_precision` has run.
"""

from collections import Counter
from collections.abc import Callable, Iterator

import ml_dtypes
import numpy as np

from compiler.dtypes import FLOAT32, HALVES
from compiler.graph.formula import Formula, Term
from compiler.graph.graph import Graph, Node, Value, merge_origins
from compiler.graph.primitives import Map
from compiler.passes.normalisation_match import Normalisation, as_normalisation
from compiler.passes.range_analysis import HEADROOM
from compiler.target import Target

WIDTH_MULTIPLE, MAX_WIDTH = 32, 4096  # of the rows whose statistics the products can take over
CONSTANT_ROW = 2**-20  # a variance under this share of the mean square is lost in 16 bits
WEIGHTS_AT_ONCE = 1 << 16  # so that they stay in the CPU's cache while they are folded


def defer_normalisations(graph: Graph, target: Target) -> None:
    if not target.has_wgmma or target.shares_weights:
        return
    producers, readers, nodes = graph.producers(), graph.readers(), list[Node]()
    for node in graph.nodes:
        statistics, layers = None, [each for each in readers[node.output] if each and _is_layer(each)]
        if len(layers) == len(readers[node.output]) and (norm := as_normalisation(node)):
            is_possible = _is_layer(producers.get(norm.x)) and _can_defer(norm, node.output, layers)
            statistics = _defer(norm, node, layers) if is_possible else None
        nodes += statistics or [node]
    graph.nodes = nodes


def _is_layer(node: Node | None) -> bool:
    return node is not None and node.is_dense_layer and not node.needs_float32


def _can_defer(norm: Normalisation, result: Value, layers: list[Node]) -> bool:
    """Rows in float32 stay as they are: rounding them to TF32 before centring would lose what a large mean hides."""
    x, width = norm.x, norm.x.shape[-1]
    are_by_row = all(each.reads.count(result) == 1 and each.output.shape[:-1] == x.shape[:-1] for each in layers)
    are_alike = all(each.inputs[1].dtype == x.dtype for each in layers if result in each.inputs)
    return x.dtype in HALVES and are_by_row and are_alike and width % WIDTH_MULTIPLE == 0 and width <= MAX_WIDTH


def _defer(norm: Normalisation, node: Node, layers: list[Node]) -> list[Node] | None:
    """Rewrite the layers, and return the nodes of the statistics. Return None if some weights cannot take the gain."""
    weights = {each: _fold(norm, each.inputs[1].data) for each in layers if each.inputs[0] is node.output}
    if not (weights and all(weights.values())):
        return None
    scale, mean = _statistics(norm, node)
    needs_mean = norm.is_centred and len(weights) < len(layers)
    for layer in layers:
        layer.origins = merge_origins(layer, node)
        if folded := weights.get(layer):
            layer.inputs = [norm.x, Value.of(folded[0])]
            _add_to_input(layer, 0, folded[1])
            _change_input(layer, 0, Term.__mul__, scale.output)
            continue
        position = 1 + layer.extras.index(node.output)
        layer.extras[position - 1] = norm.x
        _add_to_input(layer, position, norm.bias)
        _change_input(layer, position, Term.__mul__, Value.of(_narrowed(norm.gain, norm.x.dtype)))
        if needs_mean:
            _change_input(layer, position, lambda x, scale, mean: x * scale - mean * scale, scale.output, mean.output)
        else:
            _change_input(layer, position, Term.__mul__, scale.output)
    return [scale, mean] if needs_mean else [scale]


def _statistics(norm: Normalisation, node: Node) -> list[Node]:
    """Return nodes for each row's scale and mean. Neither sum needs the other, so they can be made in parts."""
    shape = norm.x.shape

    def mean(x: Term) -> Term:
        return x.reduce("add") * (1 / shape[-1])

    def scale(x: Term) -> Term:
        variance = mean(x * x) - mean(x) * mean(x) if norm.is_centred else mean(x * x)
        inverse = 1 / (variance + norm.epsilon).apply("sqrt")
        # A constant row must give zeros, and not its rounding errors divided by a tiny epsilon.
        return (variance < mean(x * x) * CONSTANT_ROW).where(x.like(0), inverse) if norm.is_centred else inverse

    maps = (Map(Formula.trace(function, [FLOAT32]), shape, (len(shape) - 1,)) for function in (scale, mean))
    return [Node(op, [norm.x], Value((*shape[:-1], 1), FLOAT32), node.origins) for op in maps]


def _fold(norm: Normalisation, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the weights with the gain, and their product with the bias, or None if they leave their type's range."""
    assert weights is not None
    (depth, width), limits = weights.shape, ml_dtypes.finfo(weights.dtype)
    height = -(-WEIGHTS_AT_ONCE // width)
    bands = [slice(top, top + height) for top in range(0, depth, height)]
    folded, (offsets, means, squares) = np.empty(weights.shape, weights.dtype), np.zeros((3, width), FLOAT32)
    with np.errstate(all="ignore"):
        for band in bands if norm.is_centred or norm.bias.any() else ():
            block = weights[band].astype(FLOAT32)
            offsets += np.einsum("k,kn->n", norm.bias[band], block)
            means += np.einsum("k,kn->n", norm.gain[band] / depth, block)
        for band in bands:
            block = weights[band] * norm.gain[band, None]
            folded[band] = block = block - means if norm.is_centred else block
            squares += np.einsum("kn,kn->n", block, block)
    lengths = np.sqrt(squares[squares != 0], dtype=float)
    fits = (float(limits.smallest_normal) * depth**0.5 <= lengths) & (lengths <= float(limits.max) / HEADROOM)
    return (folded, offsets) if fits.all() else None


def _narrowed(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(over="ignore"):
        return narrow if np.array_equal(narrow := values.astype(dtype), values) else values


def _change_input(layer: Node, position: int, change: Callable[..., Term], *values: Value) -> None:
    """Make the epilogue read `change(input, *values)` in place of one input. Its input 0 is the product."""
    formula, count = layer.epilogue or Formula.copy(FLOAT32), 1 + len(layer.extras)

    def changed(*terms: Term) -> Term:
        return formula(*terms[:position], change(terms[position], *terms[count:]), *terms[position + 1 : count])

    layer.extras = [*layer.extras, *values]
    layer.epilogue = Formula.trace(changed, [FLOAT32, *(value.dtype for value in layer.extras)])


def _add_to_input(layer: Node, position: int, offsets: np.ndarray) -> None:
    """Add a number for each column to one input of the epilogue, as a part of the layer's own bias if it has one."""
    if not offsets.any():
        return
    for summands in _sums_of_inputs(layer.epilogue) if layer.epilogue else ():
        for extra in (i - 1 for i in summands if i and position in summands):
            if (bias := layer.extras[extra].data) is not None and bias.shape[-1:] == (bias.size,):
                layer.extras[extra] = Value.of(bias.astype(FLOAT32) + offsets)
                return
    _change_input(layer, position, Term.__add__, Value.of(offsets))


def _sums_of_inputs(formula: Formula) -> Iterator[list[int]]:
    """Yield the inputs that each sum adds up, among those that the formula uses nowhere else."""
    uses = Counter(arg for term in formula.terms for arg in term.args)

    def summands(term: Term) -> list[int]:
        own = [arg for arg in term.args if uses[arg] == 1 and term.op == "add"]
        return [int(term.value)] if term.op == "input" else [i for arg in own for i in summands(arg)]

    return map(summands, formula.terms)
