"""Loads an ONNX file and finds its external data and precision, with a clear error for a damaged file."""

from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir
from google.protobuf.message import DecodeError

from runners.git.lfs import refuse_lfs_pointer

_QUANTISERS = ("DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul", "QuantizeLinear")
_ACCURACY_LEVELS = {2: "fp16", 3: "bf16", 4: "int8"}  # of MatMulNBits


def load_model(path: Path) -> ir.Model:
    """Read the graph. Weights in external files stay on disk until they are used."""
    try:
        with path.open("rb") as file:
            start = file.read(1)
    except OSError as error:
        raise ValueError(f"Cannot read the model {path}: {error.strerror}. Check the row's `model`.") from error
    if not start:
        raise ValueError(f"The model {path} is an empty file. Export or download it again.")
    refuse_lfs_pointer(path)
    try:
        model = ir.load(path.absolute(), format="protobuf")
    except (DecodeError, ir.serde.SerdeError) as error:
        raise ValueError(f"The model {path} is damaged or is not an ONNX file. Export or download it again.") from error
    if not model.graph.outputs:
        raise ValueError(f"The model {path} has no graph with outputs. Export or download it again.")
    for function in model.functions.values():  # ir.load resolves their external data against the working directory
        ir.external_data.set_base_dir(function.graph, path.absolute().parent)
    return model


def graph_inputs(model: ir.Model) -> dict[str, ir.Value]:
    return {str(value.name): value for value in model.graph.inputs if not value.is_initializer()}


def graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """Yields the main graph, its subgraphs and the graphs of its functions."""
    yield from model.graphs()
    for function in model.functions.values():
        yield function.graph
        yield from function.subgraphs()


def stored_precision(model: ir.Model, with_accuracy_levels: bool = True) -> str:
    """Returns the lowest precision in which the file itself computes, or lets a runtime compute."""
    nodes = [node for graph in graphs(model) for node in graph]
    types = {value.dtype for node in nodes for value in (*node.inputs, *node.outputs) if value is not None}
    casts = [node.attributes["to"].value for node in nodes if node.op_type == "Cast" and "to" in node.attributes]
    # One rounding stays within fp32's limit, but each further one magnifies the differences before it.
    types |= {to for to in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16) if casts.count(to) > 1}
    permitted = set(map(permitted_precision, nodes)) if with_accuracy_levels else set()
    if "int8" in permitted or any(node.op_type in _QUANTISERS for node in nodes):
        return "int8"
    if "bf16" in permitted or ir.DataType.BFLOAT16 in types:
        return "bf16"
    return "fp16" if "fp16" in permitted or ir.DataType.FLOAT16 in types else "fp32"


def permitted_precision(node: ir.Node) -> str | None:
    """Return the precision below fp32 to which a MatMulNBits lets a runtime round its input, if there is one."""
    level = node.attributes.get("accuracy_level") if node.op_type == "MatMulNBits" else None
    return _ACCURACY_LEVELS.get(level.value) if level and level.type == ir.AttributeType.INT else None


def external_data(path: Path, loaded: ir.Model | None = None) -> list[Path]:
    """Returns the other files that hold the model's weights. `loaded` saves parsing the file again."""
    model, folder = loaded or load_model(path), path.parent.resolve()
    tensors = [value.const_value for graph in graphs(model) for value in graph.initializers.values()]
    tensors += [each.value for graph in graphs(model) for node in graph for each in node.attributes.values()]
    files = sorted({Path(tensor.path) for tensor in tensors if isinstance(tensor, ir.ExternalTensor)})
    for file in files:
        if not file.resolve().is_relative_to(folder):
            raise ValueError(f"{path} keeps its weights in {file}, which is outside its folder or a link to there.")
        if not file.is_file():
            raise ValueError(f"{path} keeps its weights in {file}, which is missing. Put that file beside the model.")
        refuse_lfs_pointer(file)
    return files
