"""Verifies the invariants of a graph, on which the passes and the back ends rely without checking them.

* The nodes are in topological order, and each value has one source: a node, an input of the graph, or constant data.
* Each node's output has the shape and the type that its primitive gives for its inputs.
* Formulas are well typed, and read only the inputs that their node has.
* Once layouts are chosen, every computed value has a view inside its buffer, and no view nodes are left.

With PACEBOT_VERIFY_GRAPH=1 the pipeline runs this after import and after each pass. It shares no code with the
importer's shape inference, which it checks.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from compiler.dtypes import BOOL, FLOAT16, FLOAT32, INT32, INTEGERS, QUANTISED_DTYPE, UINT8, compute_dtype
from compiler.graph.formula import COMPARISONS, Formula
from compiler.graph.graph import Graph, Node, Value
from compiler.graph.primitives import (
    PACKED_BITS,
    PACKED_BLOCKS,
    Attention,
    CachedAttention,
    CacheWrite,
    Concat,
    Conv,
    Expand,
    Extremes,
    Gather,
    Map,
    MatMul,
    PackedGather,
    PackedMatMul,
    Packing,
    Pool,
    Reshape,
    Shape,
    Slice,
    Transpose,
    ViewPrimitive,
    Window,
)
from compiler.graph.view import Buffer


class InvalidGraph(RuntimeError):
    """The importer or a pass broke an invariant. It is never the model's fault."""


class _Violation(Exception):
    """A broken invariant, to which `verify` adds the stage and the node."""


def verify(graph: Graph, stage: str) -> None:
    """Raise InvalidGraph at the first broken invariant. `stage` is "import", or the name of the pass that just ran."""
    sources, where = _Sources(graph), ""
    try:
        for name, value in graph.inputs.items():
            where = f"the input {name!r}"
            sources.define(value)
        for node in graph.nodes:
            names = " + ".join(origin.name for origin in sorted(node.origins))
            where = f"the {type(node.op).__name__} node {names!r}"
            for value in node.reads:
                sources.use(value)
            sources.define(node.output)
            _check_node(node, graph.has_layouts)
        for name, value in graph.outputs.items():
            where = f"the output {name!r}"
            if value.size:  # nothing has to write an empty output
                sources.use(value)
            _require(not graph.has_layouts or (value.view and value.view.is_row_major), "it is not row-major")
    except _Violation as violation:
        raise InvalidGraph(f"the compiler's graph is invalid after {stage}, at {where}: {violation}") from None


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise _Violation(problem)


def _describe(value: Value) -> str:
    return f"{value.name} {value.dtype}{list(value.shape)}".lstrip()


class _Sources:
    """Tracks the values and buffers that have been computed so far, during a walk over the nodes in order."""

    def __init__(self, graph: Graph) -> None:
        self._has_layouts, self._producers = graph.has_layouts, graph.producers()
        self._defined: set[Value] = set()
        self._written: set[Buffer] = set()

    def define(self, value: Value) -> None:
        _require(value.data is None, f"it defines {_describe(value)}, which is a constant")
        _require(value not in self._defined, f"{_describe(value)} already has a producer")
        self._check_view(value)
        self._defined.add(value)
        if value.view:
            self._written.add(value.view.buffer)

    def use(self, value: Value) -> None:
        if (data := value.data) is not None:
            agrees = (data.shape, data.dtype) == (value.shape, value.dtype)
            _require(agrees, f"the constant {_describe(value)} holds {data.dtype}{list(data.shape)}")
        elif value not in self._defined:
            _require(value not in self._producers, f"it reads {_describe(value)} before its producer has run")
            # `choose_layouts` removes view nodes, which leaves their outputs as aliases of another value's buffer.
            is_alias = self._has_layouts and value.view and value.view.buffer in self._written
            _require(is_alias, f"it reads {_describe(value)}, which no earlier node produces")
            self._check_view(value)

    def _check_view(self, value: Value) -> None:
        if not (view := value.view):
            _require(not self._has_layouts, f"{_describe(value)} has no layout")
            return
        agrees = (view.shape, view.dtype) == (value.shape, value.dtype)
        _require(agrees, f"{_describe(value)} has a view of {view.dtype}{list(view.shape)}")
        spans = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)]
        first, last = (view.offset + sum(pick(span, 0) for span in spans) for pick in (min, max))
        is_inside = not view.size or (first >= 0 and last < view.buffer.size)
        _require(is_inside, f"the view of {_describe(value)} reaches outside its buffer")


def _check_node(node: Node, has_layouts: bool) -> None:
    output = node.output
    _require(node.origins, "it has no origin in the model, so a profile cannot name it")
    _require(all(value.size for value in (*node.reads, output)), "it reads or writes an empty tensor")
    shape = _result_shape(node)
    _require(shape == output.shape, f"its output is {_describe(output)}, but its inputs give the shape {list(shape)}")
    dtype = _result_dtype(node)
    if node.epilogue:
        _require(
            isinstance(node.op, MatMul | PackedMatMul | Conv | Pool),
            "only a MatMul, a Conv or a Pool may have an epilogue",
        )
        _require_broadcast(node.extras, output.shape)
        dtype = _formula_dtype(node.epilogue, [dtype, *(value.dtype for value in node.extras)], may_reduce=False)
    else:
        _require(not node.extras, "it has extras, but no epilogue to read them")
    if isinstance(node.op, ViewPrimitive):
        _require(not has_layouts, "a view node is left after layouts were chosen")
        _require(node.inputs[0].data is None, "it is a view of a constant, which must be folded")
    is_right = output.dtype == dtype if isinstance(node.op, ViewPrimitive) else _can_store(output.dtype, dtype)
    _require(is_right, f"its output is {_describe(output)}, but it computes {dtype}")


def _inputs(node: Node, count: int) -> list[Value]:
    _require(len(node.inputs) == count, f"it has {len(node.inputs)} inputs, not {count}")
    return node.inputs


def _result_shape(node: Node) -> Shape:
    """Infer the output's shape. Where the output decides it, as for a Reshape, check that the inputs allow it."""
    shape = node.output.shape
    misfit = f"its inputs ({', '.join(map(_describe, node.inputs))}) do not fit it or its output {list(shape)}"
    match node.op:
        case Reshape():
            _require(_inputs(node, 1)[0].size == node.output.size, misfit)
            return shape
        case Expand():
            _require_broadcast(_inputs(node, 1), shape)
            return shape
        case Transpose(order):
            (x,) = _inputs(node, 1)
            _require(sorted(order) == [*range(x.rank)], misfit)
            return tuple(x.shape[axis] for axis in order)
        case Slice(starts, steps):
            (x,) = _inputs(node, 1)
            _require(x.rank == len(starts) == len(steps) == len(shape), misfit)
            for length, start, step, size in zip(x.shape, starts, steps, shape, strict=True):
                _require(0 <= start < length and 0 <= start + step * (size - 1) < length, misfit)
            return shape
        case Map(_, space, axes):
            _require_broadcast(node.inputs, space)
            _require([*axes] == sorted({*axes} & {*range(len(space))}), f"{axes} are not sorted axes of {space}")
            return space if shape == space else tuple(1 if axis in axes else size for axis, size in enumerate(space))
        case Extremes():
            _inputs(node, 1)
            _require(shape and node.output.size == shape[-1] and shape[-1] % 2 == 0, misfit)
            return shape
        case Gather(axis):
            table, indices = _inputs(node, 2)
            _require(0 <= axis < table.rank, misfit)
            return table.shape[:axis] + indices.shape + table.shape[axis + 1 :]
        case Concat(axis):
            rests = {(x.shape[:axis], x.shape[axis + 1 :]) for x in node.inputs}
            _require(len(rests) == 1 and all(0 <= axis < x.rank for x in node.inputs), misfit)
            before, after = rests.pop()
            return (*before, sum(x.shape[axis] for x in node.inputs), *after)
        case MatMul():
            a, b = _inputs(node, 2)
            _require(min(a.rank, b.rank) >= 2 and a.shape[-1] == b.shape[-2], misfit)
            return (*_broadcast([a.shape[:-2], b.shape[:-2]]), a.shape[-2], b.shape[-1])
        case PackedMatMul(packing):
            x, *packed = node.inputs
            _require(x.rank and _packed_weights_fit(packing, packed, x.shape[-1]), misfit)
            return (*x.shape[:-1], packed[0].shape[0])
        case PackedGather(packing):
            indices, *packed = node.inputs
            _require(shape and _packed_weights_fit(packing, packed, shape[-1]), misfit)
            return (*indices.shape, shape[-1])
        case Conv(window, groups):
            image, weights = _inputs(node, 2)
            _require(weights.data is not None, "its weights are not a constant")
            _require(_window_fits(window, image, node.output) and weights.shape[2:] == window.sizes, misfit)
            _require(weights.shape[1] * groups == image.shape[1] and weights.shape[0] % groups == 0, misfit)
            return (image.shape[0], weights.shape[0], *shape[2:])
        case Pool(window):
            (image,) = _inputs(node, 1)
            _require(_window_fits(window, image, node.output), misfit)
            return (*image.shape[:2], *shape[2:])
        case Attention():
            _require(len(node.inputs) >= 3 and all(x.rank >= 2 for x in node.inputs[:3]), misfit)
            q, k, v, *others = node.inputs
            _require(q.shape[-1] == k.shape[-2] == v.shape[-1] and k.shape[-1] == v.shape[-2], misfit)
            batch = _broadcast([q.shape[:-2], _query_batch(k, shape), _query_batch(v, shape)])
            _require_broadcast(others, (*batch, q.shape[-2], k.shape[-1]))
            return (*batch, *q.shape[-2:])
        case CacheWrite():
            cache, update, positions = _inputs(node, 3)
            _require(cache.rank == update.rank == 4 and positions.shape == cache.shape[:1], misfit)
            _require(cache.shape[:2] == update.shape[:2] and cache.shape[3] == update.shape[3], misfit)
            return cache.shape
        case CachedAttention():
            q, k, v, positions, lengths = _inputs(node, 5)
            _require(q.rank == k.rank == 4 and k.shape == v.shape, misfit)
            _require(q.shape[:1] == k.shape[:1] == positions.shape == lengths.shape, misfit)
            _require(q.shape[1] % k.shape[1] == 0 and q.shape[3] == k.shape[3], misfit)
            return q.shape


def _packed_weights_fit(packing: Packing, weights: Sequence[Value], depth: int) -> bool:
    _require(packing.bits in PACKED_BITS and packing.block in PACKED_BLOCKS, f"no kernel reads {packing}")
    _require(all(value.data is not None for value in weights), "its weights are not a constant")
    if len(weights) not in (2, 3) or weights[0].rank != 2:
        return False
    (rows, row_bytes), blocks = weights[0].shape, -(-depth // packing.block)
    return row_bytes == blocks * packing.block_bytes and all(each.shape == (rows, blocks) for each in weights[1:])


def _window_fits(window: Window, image: Value, output: Value) -> bool:
    counts = {len(each) for each in (window.sizes, window.strides, window.dilations, window.pads)}
    return counts == {image.rank - 2} == {output.rank - 2} != {0}


def _query_batch(x: Value, output: Shape) -> Shape:
    """Return the leading axes of keys or values as the queries see them, with each shared head (GQA) repeated."""
    is_grouped = x.rank == len(output) == 4 and x.shape[1] > 1 and output[1] % x.shape[1] == 0
    return (x.shape[0], output[1]) if is_grouped else x.shape[:-2]


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise _Violation(f"the shapes {', '.join(str([*shape]) for shape in shapes)} do not broadcast") from None


def _require_broadcast(values: Iterable[Value], shape: Shape) -> None:
    for value in values:
        _require(_broadcast([value.shape, shape]) == shape, f"{_describe(value)} does not broadcast to {list(shape)}")


def _result_dtype(node: Node) -> np.dtype:
    """Infer the type of the primitive's result, before any epilogue."""
    dtypes = [value.dtype for value in node.inputs]
    computed = [*map(compute_dtype, dtypes)]
    misfit = f"it cannot take inputs of {', '.join(map(str, dtypes))}"
    match node.op:
        case Map(formula, _, axes):
            return _formula_dtype(formula, dtypes, may_reduce=bool(axes))
        case Gather():
            _require(dtypes[1] in INTEGERS, misfit)
            return _copied_dtype(dtypes[:1], node.output.dtype, misfit)
        case Concat():
            return _copied_dtype(dtypes, node.output.dtype, misfit)
        case MatMul() | Conv():
            is_quantised = all(dtype == UINT8 or _can_store(dtype, QUANTISED_DTYPE) for dtype in dtypes)
            if is_quantised and (computed != [FLOAT32, FLOAT32] or _expects_int32(node)):
                return INT32
            _require(computed == [FLOAT32, FLOAT32], misfit)
            return FLOAT32
        case PackedMatMul() | PackedGather():
            _require(dtypes[0] in INTEGERS if isinstance(node.op, PackedGather) else computed[0] == FLOAT32, misfit)
            _require(computed[1:3] == [UINT8, FLOAT32] and {*computed[3:]} <= {UINT8, FLOAT32}, misfit)
            return FLOAT32
        case Pool(operation="max") if dtypes == [UINT8]:
            return UINT8
        case Pool() | Extremes():
            _require(computed == [FLOAT32], misfit)
            return FLOAT32
        case Attention(scores):
            _require(computed[:3] == [FLOAT32] * 3, misfit)
            return _formula_dtype(scores, [FLOAT32, *dtypes[3:]], may_reduce=False)
        case CacheWrite():
            _require(dtypes[2] == INT32, misfit)
            return _copied_dtype(dtypes[:2], node.output.dtype, misfit)
        case CachedAttention():
            _require(computed == [FLOAT32] * 3 + [INT32] * 2, misfit)
            return FLOAT32
        case Reshape() | Transpose() | Slice() | Expand():
            return dtypes[0]


def _expects_int32(node: Node) -> bool:
    """Whether a product's result is used as int32. Only that tells quantised float16 operands from real ones."""
    steps = node.epilogue.instructions if node.epilogue else ()
    return next((x.dtype for x in steps if x.op == "input" and x.value == 0), node.output.dtype) == INT32


def _copied_dtype(sources: Sequence[np.dtype], output: np.dtype, misfit: str) -> np.dtype:
    """Return the type of the elements that a Gather or a Concat copies. Each tensor may store them differently."""
    shared = [dtype for dtype in map(compute_dtype, (output, *sources)) if all(_can_store(x, dtype) for x in sources)]
    _require(shared, misfit)
    return shared[0]


def _can_store(stored: np.dtype, computed: np.dtype) -> bool:
    """Whether a tensor of one type may hold values of the other. On a GPU, quantised values are stored as float16."""
    return compute_dtype(stored) == computed or (stored, computed) == (FLOAT16, QUANTISED_DTYPE)


def _formula_dtype(formula: Formula, inputs: Sequence[np.dtype], may_reduce: bool) -> np.dtype:
    """Type-check a formula against the stored types of its inputs, and return the type of its result."""
    steps = formula.instructions
    for position, step in enumerate(steps):
        _require(all(0 <= arg < position for arg in step.args), f"its formula's {step.op} reads a later instruction")
        _require(may_reduce or not step.op.startswith("reduce_"), "its formula reduces, but it has no axes to reduce")
        operands = [steps[arg].dtype for arg in step.args]
        if step.op == "input":
            number = int(step.value)
            _require(number < len(inputs), f"its formula reads input {number}, but there are only {len(inputs)}")
            _require(_can_store(inputs[number], step.dtype), f"its formula reads {inputs[number]} as {step.dtype}")
        elif step.op not in ("constant", "cast", "bits"):
            if step.op in COMPARISONS:
                is_typed = len(set(operands)) == 1 and step.dtype == BOOL
            else:
                is_typed = operands == (
                    [BOOL, *[step.dtype] * 2] if step.op == "where" else [step.dtype] * len(operands)
                )
            _require(is_typed, f"its formula's {step.op} of {', '.join(map(str, operands))} gives {step.dtype}")
    return formula.dtype
