"""Checks a node against its schema, and against the attributes that its lowering reads."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import get_args

import onnx
import onnx_ir
from onnx_ir import AttributeType

from compiler.importer import operators  # noqa: F401  (it fills OPERATORS)
from compiler.importer.builder import require
from compiler.importer.function_ops import has_function_body
from compiler.importer.registry import OPERATORS, Integers, Lowering, Result, TensorSequence, qualified_name

ATTRIBUTE_TYPES: dict[object, AttributeType] = {
    int: AttributeType.INT,
    float: AttributeType.FLOAT,
    str: AttributeType.STRING,
    Integers: AttributeType.INTS,
    Sequence[float]: AttributeType.FLOATS,
    Sequence[str]: AttributeType.STRINGS,
}
# onnxruntime has these at every opset, and its optimiser writes them without raising the model's.
FIRST_OPSETS = {"LayerNormalization": 17}


@dataclass(frozen=True)
class Input:
    name: str
    is_optional: bool
    kinds: frozenset[str] = frozenset(["tensor"])


@dataclass(frozen=True)
class Schema:
    """What a node of one operator may have."""

    inputs: tuple[Input, ...]  # the last one repeats
    input_counts: range
    attributes: Mapping[str, int]  # the type of each that the compiler reads
    required: tuple[str, ...]  # attributes
    definition: onnx.defs.OpSchema | None = None  # ONNX's, if it has one

    def input(self, position: int) -> Input:
        return self.inputs[min(position, len(self.inputs) - 1)]


def find_lowering(node: onnx_ir.Node) -> Lowering | None:
    return None if "." in node.op_type else OPERATORS.get(qualified_name(node.domain, node.op_type))


def checked_schema(node: onnx_ir.Node, attributes: Mapping[str, onnx_ir.Attr], opset: int) -> Schema:
    """Return the node's schema. Raises NotImplementedError for an unsupported node, and ValueError for a faulty one."""
    schema = _schema(node.domain, node.op_type, opset, find_lowering(node))
    if unread := sorted(attributes.keys() - schema.attributes.keys()):
        raise NotImplementedError(f"the attribute {', '.join(unread)}")
    require(len(node.inputs) in schema.input_counts, f"it cannot have {len(node.inputs)} inputs")
    require(node.outputs, "it has no outputs")
    for position, value in enumerate(node.inputs):
        formal = schema.input(position)
        require(value is not None or formal.is_optional, f"its input {formal.name} is missing")
    for name in schema.required:
        require(name in attributes, f"its attribute {name} is missing")
    for name, given in attributes.items():
        require(given.type == schema.attributes[name], f"its attribute {name} has the wrong type")
    return schema


def check_sequences(schema: Schema, inputs: Sequence[Result | None]) -> None:
    """Check that each input is a sequence or a tensor, as the schema requires."""
    for position, given in enumerate(inputs):
        formal = schema.input(position)
        if isinstance(given, TensorSequence):
            require("seq" in formal.kinds, f"its input {formal.name} cannot be a sequence")
        elif given:
            require("tensor" in formal.kinds, f"its input {formal.name} must be a sequence")


@cache
def _schema(domain: str, op_type: str, opset: int, lowering: Lowering | None) -> Schema:
    opset = max(opset, FIRST_OPSETS.get(op_type, 0))
    if onnx.defs.has(op_type, opset, domain):
        definition = onnx.defs.get_schema(op_type, opset, domain)
        if lowering or has_function_body(definition):
            return _from_definition(definition, lowering)
    if not lowering:
        raise NotImplementedError
    require(not onnx.defs.has(op_type, domain), f"opset {opset} has no such operator")
    return _from_signature(lowering)


def _from_definition(definition: onnx.defs.OpSchema, lowering: Lowering | None) -> Schema:
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    inputs = tuple(
        # At opset 11 Resize's roi and scales were not optional yet, but exporters left them out all the same.
        Input(
            formal.name,
            formal.option == optional or formal.name in ("roi", "scales"),
            frozenset(kind.partition("(")[0] for kind in formal.types),
        )
        for formal in definition.inputs
    )
    formals = definition.attributes
    read = formals.keys() & {each.name for each in _parameters(lowering)[1]} if lowering else formals.keys()
    return Schema(
        inputs,
        range(definition.min_input, definition.max_input + 1),
        {name: int(formals[name].type) for name in read},  # type: ignore[call-overload]
        tuple(name for name, formal in formals.items() if formal.required),
        definition,
    )


def _from_signature(lowering: Lowering) -> Schema:
    positional, keywords = _parameters(lowering)
    fewest = sum(each.default is each.empty and each.kind != each.VAR_POSITIONAL for each in positional)
    most = 2**31 - 1 if positional[-1].kind == inspect.Parameter.VAR_POSITIONAL else len(positional)
    return Schema(
        tuple(Input(each.name, NoneType in _alternatives(each)) for each in positional),
        range(fewest, most + 1),
        {each.name: ATTRIBUTE_TYPES[_alternatives(each)[0]] for each in keywords},
        tuple(each.name for each in keywords if each.default is each.empty),
    )


def _parameters(lowering: Lowering) -> tuple[list[inspect.Parameter], list[inspect.Parameter]]:
    """Return the parameters that take the node's inputs, and those that take its attributes."""
    _, *parameters = inspect.signature(lowering).parameters.values()
    keywords = [each for each in parameters if each.kind == each.KEYWORD_ONLY]
    return parameters[: len(parameters) - len(keywords)], keywords


def _alternatives(parameter: inspect.Parameter) -> tuple[object, ...]:
    return get_args(parameter.annotation) if isinstance(parameter.annotation, UnionType) else (parameter.annotation,)
