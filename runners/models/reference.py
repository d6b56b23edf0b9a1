"""Computes the reference outputs: onnxruntime on the CPU, in float32, with graph optimisations off.

An explicit Cast to a 16-bit float is part of what a model computes, so it still rounds. MatMulNBits'
`accuracy_level` only permits rounding, so it is dropped.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime
from onnx_ir.passes.common import InlinePass, ShapeInferencePass

from runners.host.resources import core_count
from runners.models.onnx_file import graphs, load_model, permitted_precision

_NARROW = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")  # of Cast; of Random* and EyeLike; of DequantizeLinear
_FATAL_ONLY = 4  # onnxruntime's log level: its errors reach us as exceptions anyway
_INLINE_BYTES = 1024  # shape inference cannot read external tensors, so small ones stay in the graph
_MAX_PREPACKED_BYTES = 2**31  # of a widened copy's weights. Prepacking them would double the memory that they take


def reference_outputs(
    model: Path, feeds: list[dict[str, np.ndarray]], extra_outputs: Sequence[str] = ()
) -> list[dict[str, np.ndarray]]:
    """Run each feed. `extra_outputs` names inner values to return too. An fp16 or bf16 file is widened first."""
    with tempfile.TemporaryDirectory(prefix="pacebot-reference-") as scratch:
        runnable = _prepare(model, extra_outputs, Path(scratch))
        try:
            is_huge = sum(file.stat().st_size for file in Path(scratch).iterdir()) > _MAX_PREPACKED_BYTES
            session = _open_session(runnable, prepacks=not is_huge)
            return [_run(session, feed) for feed in feeds]
        except Exception as error:  # onnxruntime's exceptions share no narrower base class
            raise ValueError(
                f"onnxruntime, the reference, cannot run {model}: {str(error).strip()}\n"
                "Check the model and the row's `input_shapes`, or choose another `reference` for the row."
            ) from error


def _prepare(path: Path, extra_outputs: Sequence[str], scratch: Path) -> Path:
    """The file to run: the model itself if it needs no change, or else a rewritten copy in `scratch`."""
    model = load_model(path)
    _expose(model.graph, extra_outputs, path)
    try:
        if not any([_widen(model), _drop_accuracy_levels(model), extra_outputs]):
            return path
        copy = scratch / "model.onnx"
        ir.save(model, copy, external_data="model.data", size_threshold_bytes=_INLINE_BYTES)
    except (OSError, ValueError, ir.serde.SerdeError, ir.passes.PassError) as error:
        raise ValueError(
            f"Cannot copy the weights of {path}: {error}. Check the file and its external data."
        ) from error
    return copy


def _open_session(path: Path, prepacks: bool) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = core_count()
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # other rows may want the cores
    options.add_session_config_entry("session.disable_prepacking", str(int(not prepacks)))
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _run(session: onnxruntime.InferenceSession, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Copies the outputs, which would otherwise keep onnxruntime's whole memory arena alive."""
    names = [output.name for output in session.get_outputs()]
    return {name: np.array(value) for name, value in zip(names, session.run(names, _widen_feed(feed)), strict=True)}


def _expose(graph: ir.Graph, names: Sequence[str], path: Path) -> None:
    values = {value.name: value for node in graph for value in node.outputs}
    for name in names:
        if name not in values:
            raise ValueError(f"No node of {path} computes a value named {name!r}. Name one of a node's outputs.")
        if not values[name].is_graph_output():
            graph.outputs.append(values[name])


def _widen(model: ir.Model) -> bool:
    """Make every 16-bit float a float32, in subgraphs and functions too. Returns whether there were any."""
    if not (_narrow_values(model) or _narrow_attributes(model)):
        return False
    roundings = _roundings(model)
    for value in _narrow_values(model):
        value.dtype = ir.DataType.FLOAT
        if value.const_value is not None:
            value.const_value = _widen_tensor(value.const_value)
    for node, attribute in _narrow_attributes(model):
        if attribute.type == ir.AttributeType.TENSOR:
            node.attributes[attribute.name] = ir.AttrTensor(attribute.name, _widen_tensor(attribute.value))
        else:
            node.attributes[attribute.name] = ir.AttrInt64(attribute.name, ir.DataType.FLOAT)
    for node, dtype in roundings.items():
        _round_before(node, dtype)
    return True


def _drop_accuracy_levels(model: ir.Model) -> bool:
    """Make every MatMulNBits multiply in float32. Return whether any was allowed to round its input."""
    rounding = [node for node in _nodes(model) if permitted_precision(node)]
    for node in rounding:
        del node.attributes["accuracy_level"]
    return bool(rounding)


def _nodes(model: ir.Model) -> list[ir.Node]:
    return [node for graph in graphs(model) for node in graph]


def _narrow_values(model: ir.Model) -> list[ir.Value]:
    given = [value for graph in graphs(model) for value in (*graph.inputs, *graph.initializers.values())]
    computed = [value for node in _nodes(model) for value in node.outputs]
    return [value for value in dict.fromkeys(given + computed) if value.dtype in _NARROW]


def _narrow_attributes(model: ir.Model) -> list[tuple[ir.Node, ir.Attr]]:
    return [(node, each) for node in _nodes(model) for each in node.attributes.values() if _is_narrow(each)]


def _is_narrow(attribute: ir.Attr) -> bool:
    if attribute.is_ref():
        return False
    if attribute.type == ir.AttributeType.TENSOR:
        return attribute.value.dtype in _NARROW
    return attribute.name in _TYPE_ATTRIBUTES and attribute.value in _NARROW


def _roundings(model: ir.Model) -> dict[ir.Node, ir.DataType]:
    """The casts from another type to a 16-bit float. Functions are inlined, since each call has types of its own."""
    if not any(map(_is_cast, _nodes(model))):
        return {}
    InlinePass()(model)
    ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    found = {}
    for node in filter(_is_cast, _nodes(model)):
        types = [value.dtype if value is not None else None for value in node.inputs]
        wanted = node.attributes.get_int("to") if node.op_type == "Cast" else types[-1]
        if wanted in _NARROW and wanted != types[0]:
            found[node] = ir.DataType(wanted)
    return found


def _is_cast(node: ir.Node) -> bool:
    return node.domain == "" and node.op_type in ("Cast", "CastLike") and bool(node.inputs)


def _round_before(cast: ir.Node, dtype: ir.DataType) -> None:
    """`cast` is widened already, so it brings the rounded value back to float32."""
    rounded = ir.Value(name=f"{cast.outputs[0].name}, rounded to {dtype.name}")
    cast.prepend(ir.node("Cast", cast.inputs[:1], {"to": int(dtype)}, outputs=[rounded], name=rounded.name))
    cast.replace_input_with(0, rounded)


def _widen_tensor(tensor: ir.TensorProtocol) -> ir.LazyTensor:
    """Lazy, so that saving holds one widened weight at a time."""

    def widened() -> ir.Tensor:
        values = tensor.numpy().astype(np.float32)
        if isinstance(tensor, ir.ExternalTensor):
            tensor.release()  # or its mapped pages would count towards the worker's memory limit
        return ir.Tensor(values)

    return ir.LazyTensor(
        widened,
        dtype=ir.DataType.FLOAT,
        shape=ir.Shape(tensor.shape.numpy()),
        name=tensor.name,
    )


def _widen_feed(feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    narrow = [dtype.numpy() for dtype in _NARROW]
    return {name: value.astype(np.float32) if value.dtype in narrow else value for name, value in feed.items()}
