"""The outputs that both sides are held to: onnxruntime on the CPU, in float32, with graph optimisations off."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime

from runners.model_file import graphs, load_model

_NARROW = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")  # of Cast; of Random* and EyeLike; of DequantizeLinear
_FATAL_ONLY = 4  # onnxruntime's log level: its errors reach us as exceptions anyway
_INLINE_BYTES = 1024  # shape inference cannot read external tensors, so small ones stay in the graph


def reference_outputs(
    model: Path, feeds: list[dict[str, np.ndarray]], extra_outputs: Sequence[str] = ()
) -> list[dict[str, np.ndarray]]:
    """Run each feed. `extra_outputs` names inner values to return too. An fp16 or bf16 file is widened first."""
    with tempfile.TemporaryDirectory(prefix="pacebot-reference-") as scratch:
        runnable = _prepare(model, extra_outputs, Path(scratch))
        try:
            session = _open_session(runnable)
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
        if not _widen(model) and not extra_outputs:
            return path
        copy = scratch / "model.onnx"
        ir.save(model, copy, external_data="model.data", size_threshold_bytes=_INLINE_BYTES)
    except (OSError, ValueError, ir.serde.SerdeError) as error:
        raise ValueError(
            f"Cannot copy the weights of {path}: {error}. Check the file and its external data."
        ) from error
    return copy


def _open_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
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
    changed = False
    for graph in graphs(model):
        for value in (*graph.inputs, *graph.initializers.values(), *(out for node in graph for out in node.outputs)):
            changed |= _widen_value(value)
        for node in graph:
            for attribute in list(node.attributes.values()):
                changed |= _widen_attribute(node, attribute)
    return changed


def _widen_value(value: ir.Value) -> bool:
    if value.dtype not in _NARROW:
        return False
    value.dtype = ir.DataType.FLOAT
    if value.const_value is not None:
        value.const_value = _widen_tensor(value.const_value)
    return True


def _widen_attribute(node: ir.Node, attribute: ir.Attr) -> bool:
    if attribute.is_ref():
        return False
    if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in _NARROW:
        node.attributes[attribute.name] = ir.AttrTensor(attribute.name, _widen_tensor(attribute.value))
        return True
    if attribute.name in _TYPE_ATTRIBUTES and attribute.value in _NARROW:
        node.attributes[attribute.name] = ir.AttrInt64(attribute.name, ir.DataType.FLOAT)
        return True
    return False


def _widen_tensor(tensor: ir.TensorProtocol) -> ir.LazyTensor:
    """Lazy, so that saving holds one widened weight at a time."""
    return ir.LazyTensor(
        lambda: ir.Tensor(tensor.numpy().astype(np.float32)),
        dtype=ir.DataType.FLOAT,
        shape=ir.Shape(tensor.shape.numpy()),
        name=tensor.name,
    )


def _widen_feed(feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    narrow = [dtype.numpy() for dtype in _NARROW]
    return {name: value.astype(np.float32) if value.dtype in narrow else value for name, value in feed.items()}
