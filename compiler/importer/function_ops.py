"""Expands the operators that ONNX defines as a function of other operators, if they have no lowering of their own."""

from collections.abc import Mapping, Sequence

import onnx
import onnx_ir
from onnx.helper import make_tensor_type_proto, np_dtype_to_tensor_dtype

from compiler.importer.registry import Lowered, TensorSequence


def has_function_body(schema: onnx.defs.OpSchema) -> bool:
    return schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]


def function_body(
    schema: onnx.defs.OpSchema,
    opset: int,
    node: onnx_ir.Node,
    inputs: Sequence[Lowered | None],
    attributes: Mapping[str, onnx_ir.Attr],
) -> tuple[onnx_ir.Function, dict[str, onnx_ir.Attr]]:
    """Return ONNX's function for this node, and the attributes that the function may refer to."""
    fixed, dependent = schema.function_opset_versions, schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    versions = sorted([*fixed, *dependent])
    version = max((each for each in versions if each <= opset), default=versions[0])
    if version in fixed:
        text = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        call = onnx.helper.make_node(
            node.op_type,
            [f"input{i}" if value else "" for i, value in enumerate(inputs)],
            [f"output{i}" if value.name else "" for i, value in enumerate(node.outputs)],
        )
        call.attribute.extend(map(onnx_ir.serde.serialize_attribute, attributes.values()))
        types = [_type_of(value).SerializeToString() for value in inputs]
        text = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)  # type: ignore[attr-defined]
    function = onnx.FunctionProto.FromString(text)
    if not function.node:
        raise NotImplementedError("ONNX defines no graph for these inputs and attributes")
    computed = {name for step in function.node for name in step.output}
    function.input.extend(name for name in function.output if name not in computed)  # optional ones stay absent
    defaults = (attribute.default_value for attribute in schema.attributes.values() if attribute.default_value.type)
    known = {default.name: onnx_ir.serde.deserialize_attribute(default) for default in defaults}
    return onnx_ir.serde.deserialize_function(function), known | dict(attributes)


def _type_of(value: Lowered | None) -> onnx.TypeProto:
    if isinstance(value, TensorSequence):
        raise NotImplementedError("a sequence as input")
    return make_tensor_type_proto(np_dtype_to_tensor_dtype(value.dtype), value.shape) if value else onnx.TypeProto()
