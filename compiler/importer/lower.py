"""Lowers an ONNX model to a graph of primitives, one node at a time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx_ir
from onnx.helper import tensor_dtype_to_field

from compiler.graph.graph import Graph, Origin, Value
from compiler.graph.primitives import Shape
from compiler.importer.builder import Builder, require
from compiler.importer.function_ops import function_body
from compiler.importer.inputs import input_values
from compiler.importer.onnx_file import MAX_NODES, opsets
from compiler.importer.operators.static_cache import attention_over_cache, without_padding
from compiler.importer.registry import Lowered, Result, TensorSequence, element_type, qualified_name
from compiler.importer.schemas import Schema, check_sequences, checked_schema, find_lowering
from compiler.importer.weight_only import PACKING_INPUTS, QuantisedMatrix


class InvalidNode(ValueError):
    """An error whose message already names its node, so an enclosing If or Loop passes it on unchanged."""


class UnsupportedProducer(Exception):
    """Raised for a node that reads the result of an unsupported node. Only the latter is reported."""


@dataclass(frozen=True)
class Scope:
    """The context of a graph: the model itself, or ONNX's function for the model's node `origin`."""

    opsets: Mapping[str, int]
    origin: Origin | None = None
    attributes: Mapping[str, onnx_ir.Attr] | None = None  # the attributes that the function may refer to


def lower_model(
    model: onnx_ir.Model,
    input_shapes: Mapping[str, Shape],
    constants: Mapping[str, np.ndarray],
    expose: Sequence[str],
    dims: Mapping[str, int] | None = None,
) -> Graph:
    """Return the graph. Raises one NotImplementedError for all unsupported nodes, or ValueError for a faulty model."""
    given = input_values(model.graph, input_shapes, constants, dims or {})
    inputs = {value.name: value for value in given.values() if value.data is None}
    lowerer = Lowerer(Builder(inputs), dict(given))
    lowerer.lower_nodes(model.graph, Scope(opsets(model.opset_imports)))
    if lowerer.refused:
        lines = [f"  {kind}: {', '.join(names)}" for kind, names in lowerer.refused.items()]
        raise NotImplementedError("\n".join(["The compiler does not support these nodes:", *lines]))
    named = onnx_ir.convenience.create_value_mapping(model.graph, include_subgraphs=False) if expose else {}
    missing = [name for name in expose if name not in named]
    require(not missing, f"the model computes no value named {', '.join(map(repr, missing))}")
    wanted = [*model.graph.outputs, *(named[name] for name in expose)]
    return Graph(inputs, {value.name or "": lowerer.output(value) for value in wanted}, lowerer.builder.nodes)


class Lowerer:
    def __init__(self, builder: Builder, values: dict[onnx_ir.Value, Result | None]) -> None:
        self.builder = builder
        self.refused: defaultdict[str, dict[str, None]] = defaultdict(dict)  # the nodes' names, by reason
        self._values = values  # None for an optional input that a function was not given
        self._blocked: set[onnx_ir.Value] = set()
        self._count = 0

    def lower_nodes(self, graph: onnx_ir.Graph, scope: Scope) -> None:
        for name, node in _named_nodes(graph):
            self._count += 1
            if self._count > MAX_NODES:
                raise InvalidNode(f"the model has over {MAX_NODES:,} nodes once its loops are unrolled")
            try:
                self._lower_node(node, scope.origin or Origin(self._count, name), scope)
            except UnsupportedProducer:
                self._blocked.update(node.outputs)
            except NotImplementedError as reason:
                kind = qualified_name(node.domain, node.op_type) + (f" ({reason})" if str(reason) else "")
                if scope.origin:
                    raise NotImplementedError(f"it is defined through {kind}") from None
                self.refused[kind][name] = None
                self._blocked.update(node.outputs)
            except ValueError as error:
                if scope.origin or isinstance(error, InvalidNode):
                    raise
                raise InvalidNode(f"the model's {node.op_type} node {name!r} is invalid: {error}") from None

    def output(self, value: onnx_ir.Value) -> Value:
        if isinstance(found := self._computed(value), TensorSequence):
            raise NotImplementedError(
                f"The compiler does not support the output {value.name!r}, which is a sequence. "
                "Return its tensors with SequenceAt or ConcatFromSequence."
            )
        return found

    def _computed(self, value: onnx_ir.Value) -> Lowered:
        if (found := self._optional(value)) is None:
            raise ValueError(f"nothing computes the value {value.name!r}")
        return found

    def _optional(self, value: onnx_ir.Value | None) -> Lowered | None:
        found = self._result(value)
        return found.expanded(self.builder) if isinstance(found, QuantisedMatrix) else found

    def _result(self, value: onnx_ir.Value | None) -> Result | None:
        if value in self._blocked:
            raise UnsupportedProducer
        if value is not None and value not in self._values:
            require(value.const_value is not None, f"nothing computes the value {value.name!r}")
            self._values[value] = Value.of(_array(value.const_value))
        return None if value is None else self._values[value]

    def _lower_node(self, node: onnx_ir.Node, origin: Origin, scope: Scope) -> None:
        attributes, opset = _attributes(node, scope), scope.opsets.get(node.domain, 0)
        schema = checked_schema(node, attributes, opset)
        name = qualified_name(node.domain, node.op_type)
        inputs = [
            self._result(value) if (name, position) in PACKING_INPUTS else self._optional(value)
            for position, value in enumerate(node.inputs)
        ]
        check_sequences(schema, inputs)
        self._enter(node, origin, scope)
        if lowering := find_lowering(node):
            arguments = {name: self._argument(each, node, origin, scope) for name, each in attributes.items()}
            lowered = lowering(self.builder, *inputs, **arguments)
            results: Sequence[Result | None] = [lowered] if isinstance(lowered, Result) else lowered
        else:
            results = self._lower_function(node, schema, attributes, origin, scope)
        for position, output in enumerate(node.outputs):
            if position < len(results) and (result := results[position]):
                self._values[output] = result
                if isinstance(result, Value) and not scope.origin and not result.name:
                    result.name = output.name or ""
            elif output.uses() or output.is_graph_output():
                raise NotImplementedError(f"its output number {position + 1}")

    def _lower_function(
        self, node: onnx_ir.Node, schema: Schema, attributes: dict[str, onnx_ir.Attr], origin: Origin, scope: Scope
    ) -> list[Result | None]:
        """Lower a node that ONNX defines in terms of other operators."""
        inputs = [*map(self._optional, node.inputs)]
        if attended := attention_over_cache(self.builder, node, inputs, attributes):
            return [attended]
        assert schema.definition
        function, known = function_body(schema.definition, scope.opsets.get(node.domain, 0), node, inputs, attributes)
        inputs = without_padding(self.builder, node, inputs)
        self._values.update(dict.fromkeys(function.inputs) | dict(zip(function.inputs, inputs, strict=False)))
        self.lower_nodes(function.graph, Scope({**scope.opsets, **opsets(function.opset_imports)}, origin, known))
        return [self._values.get(output) for output in function.outputs]

    def _enter(self, node: onnx_ir.Node, origin: Origin, scope: Scope) -> None:
        self.builder.origin, self.builder.output_count, self.builder.opset = origin, len(node.outputs), scope.opsets[""]

    def _argument(self, attribute: onnx_ir.Attr, node: onnx_ir.Node, origin: Origin, scope: Scope) -> Any:
        if attribute.type == onnx_ir.AttributeType.GRAPH:
            return partial(self._lower_body, attribute.value, node, origin, scope)
        return _array(attribute.value) if attribute.type == onnx_ir.AttributeType.TENSOR else attribute.value

    def _lower_body(
        self, body: onnx_ir.Graph, node: onnx_ir.Node, origin: Origin, scope: Scope, *inputs: Lowered
    ) -> list[Lowered]:
        require(len(inputs) == len(body.inputs), f"its body takes {len(body.inputs)} inputs, not {len(inputs)}")
        self._values.update(zip(body.inputs, inputs, strict=True))
        self.lower_nodes(body, scope)
        self._enter(node, origin, scope)
        return [*map(self._computed, body.outputs)]


def _attributes(node: onnx_ir.Node, scope: Scope) -> dict[str, onnx_ir.Attr]:
    """Return the node's attributes with references resolved. A reference to an absent attribute is left out."""
    found = {}
    for name, attribute in node.attributes.items():
        if not attribute.ref_attr_name:
            found[name] = attribute
        elif source := (scope.attributes or {}).get(attribute.ref_attr_name):
            found[name] = onnx_ir.Attr(name, source.type, source.value)
    return found


def _array(tensor: Any) -> np.ndarray:
    element_type(tensor.dtype)
    if isinstance(tensor, onnx_ir.serde.TensorProtoTensor) and tensor.size:  # onnx-ir would make up zeros
        has_data = tensor.raw.HasField("raw_data") or getattr(tensor.raw, tensor_dtype_to_field(tensor.dtype))
        require(has_data, f"the tensor {tensor.name!r} has no data")
    try:
        return tensor.numpy()
    except AssertionError:
        raise ValueError(f"the tensor {tensor.name!r} has data of another type") from None


def _named_nodes(graph: onnx_ir.Graph) -> Iterator[tuple[str, onnx_ir.Node]]:
    """Yield each node with a unique name. One whose name is missing or repeated is named after its first output."""
    seen = set()
    for node in graph:
        name = node.name or ""
        if not name or name in seen:
            name = f"{node.op_type} -> {next((value.name for value in node.outputs), '')}"
        seen.add(name)
        yield name, node
