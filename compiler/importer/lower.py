"""Turns an ONNX model into a graph, one operator at a time."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx_ir

from compiler.graph.graph import Graph, Origin, Value
from compiler.graph.primitives import Shape
from compiler.importer import elementwise, layers, reductions, shapes  # noqa: F401  (they fill OPERATORS)
from compiler.importer.builder import Builder, check_shape, require
from compiler.importer.file import opset
from compiler.importer.registry import OPERATORS, element_type


def lower_model(
    model: onnx_ir.Model, input_shapes: Mapping[str, Shape], constants: Mapping[str, np.ndarray], expose: Sequence[str]
) -> Graph:
    """Raises one NotImplementedError that lists every unsupported node, or a ValueError for a faulty model."""
    values = {name: Value.of(_array(value.const_value)) for name, value in model.graph.initializers.items()}
    inputs = _inputs(model.graph, input_shapes, constants, values)
    builder = Builder(opset(model), inputs)
    refused: defaultdict[str, list[str]] = defaultdict(list)
    unknown: set[str] = set()  # values that come from refused nodes
    for position, (name, node) in enumerate(_named_nodes(model.graph)):
        try:
            _check_support(node, builder.opset)
            if any(value is not None and value.name in unknown for value in node.inputs):
                unknown.update(value.name or "" for value in node.outputs)
            else:
                builder.origin, builder.output_count = Origin(position, name), len(node.outputs)
                _lower_node(builder, node, values)
        except NotImplementedError as reason:
            kind = f"{node.domain}.{node.op_type}".lstrip(".")
            refused[f"{kind} ({reason})" if str(reason) else kind].append(name)
            unknown.update(value.name or "" for value in node.outputs)
        except ValueError as error:
            raise ValueError(f"the model's {node.op_type} node {name!r} is invalid: {error}") from None
    if refused:
        lines = [f"  {kind}: {', '.join(names)}" for kind, names in refused.items()]
        raise NotImplementedError("\n".join(["The compiler does not support these nodes:", *lines]))
    names = [value.name or "" for value in model.graph.outputs] + list(expose)
    missing = [name for name in names if name not in values]
    require(not missing, f"the model computes no value named {', '.join(map(repr, missing))}")
    return Graph(inputs, {name: values[name] for name in names}, builder.nodes)


def _array(tensor: Any) -> np.ndarray:
    element_type(tensor.dtype)
    return tensor.numpy()


def _inputs(
    graph: onnx_ir.Graph, given: Mapping[str, Shape], constants: Mapping[str, np.ndarray], values: dict[str, Value]
) -> dict[str, Value]:
    """Enter the graph's inputs in `values`, and return those that the caller feeds at run time."""
    declared = {value.name or "": value for value in graph.inputs}
    fed = [name for name in declared if name not in values]
    for name in [*given, *constants]:
        require(name in declared, f"the model has no input {name!r}; it has {', '.join(map(repr, fed))}")
    inputs = {}
    for name, value in declared.items():
        if name in values and name not in constants:
            continue
        if not isinstance(value.type, onnx_ir.TensorType):
            raise NotImplementedError(f"The compiler does not support the input {name!r}, which is not a tensor")
        dtype = element_type(value.type.dtype)
        if name in constants:
            values[name] = Value.of(constants[name].astype(dtype))
            _input_shape(value, constants[name].shape)
        else:
            values[name] = inputs[name] = Value(_input_shape(value, given.get(name)), dtype, name=name)
    return inputs


def _input_shape(value: onnx_ir.Value, given: Shape | None) -> Shape:
    fixed = [size if isinstance(size, int) and size >= 0 else None for size in value.shape or ()]
    if given is None:
        given = tuple(size for size in fixed if size is not None)
        known = value.shape is not None and len(given) == len(fixed)
        require(known, f"the input {value.name!r} has the open shape {value.shape}; give it in `input_shapes`")
    elif value.shape is not None:
        fits = len(given) == len(fixed) and all(size in (None, n) for size, n in zip(fixed, given, strict=True))
        require(fits, f"the input {value.name!r} has the shape {value.shape}, which {given} does not fit")
    check_shape(given)
    return given


def _named_nodes(graph: onnx_ir.Graph) -> Iterator[tuple[str, onnx_ir.Node]]:
    """ONNX lets a node's name be missing or repeated; its first output's name is neither."""
    seen = set()
    for node in graph:
        name = node.name or ""
        if not name or name in seen:
            name = f"{node.op_type} -> {next((value.name for value in node.outputs), '')}"
        seen.add(name)
        yield name, node


@cache
def _attribute_names(op_type: str) -> frozenset[str]:
    parameters = inspect.signature(OPERATORS[op_type]).parameters.values()
    return frozenset(parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY)


def _check_support(node: onnx_ir.Node, version: int) -> None:
    if node.domain not in ("", "ai.onnx") or node.op_type not in OPERATORS:
        raise NotImplementedError
    if unread := sorted(set(node.attributes) - _attribute_names(node.op_type)):
        raise NotImplementedError(f"the attribute {', '.join(unread)}")
    require(onnx.defs.has(node.op_type, version), f"opset {version} has no such operator")
    schema = onnx.defs.get_schema(node.op_type, version)
    count = len(node.inputs)
    require(schema.min_input <= count <= schema.max_input, f"it cannot have {count} inputs")
    for position, value in enumerate(node.inputs):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        optional = formal.option == onnx.defs.OpSchema.FormalParameterOption.Optional
        require(value is not None or optional, f"its input {formal.name} is missing")
    for name, attribute in schema.attributes.items():
        given = node.attributes.get(name)
        require(given is not None or not attribute.required, f"its attribute {name} is missing")
        fits = given is None or given.type == int(attribute.type)  # type: ignore[call-overload]
        require(fits, f"its attribute {name} has the wrong type")


def _lower_node(builder: Builder, node: onnx_ir.Node, values: dict[str, Value]) -> None:
    for value in node.inputs:
        require(value is None or value.name in values, f"nothing computes its input {value and value.name!r}")
    inputs = [None if value is None else values[value.name or ""] for value in node.inputs]
    attributes = {
        name: _array(attribute.value) if attribute.type == onnx_ir.AttributeType.TENSOR else attribute.value
        for name, attribute in node.attributes.items()
    }
    lowered = OPERATORS[node.op_type](builder, *inputs, **attributes)
    results = [lowered] if isinstance(lowered, Value) else lowered
    for position, output in enumerate(node.outputs):
        if position < len(results):
            results[position].name = results[position].name or output.name or ""
            values[output.name or ""] = results[position]
        elif output.uses() or output.is_graph_output():
            raise NotImplementedError(f"its output number {position + 1}")
