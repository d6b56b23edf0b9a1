"""Opens an ONNX file."""

from pathlib import Path

import onnx
import onnx_ir
from google.protobuf.message import DecodeError
from onnx_ir.passes.common import InlinePass, RemoveUnusedNodesPass

OLDEST_OPSET = 7  # before it, broadcasting followed other rules


def open_model(path: Path) -> onnx_ir.Model:
    """The model with its functions inlined, its unused nodes gone and the others in running order."""
    try:
        model = onnx_ir.load(path, format="protobuf")
        if not model.graph.outputs:
            raise ValueError("it has no outputs")
        model.graph.sort()
        InlinePass()(model)
        RemoveUnusedNodesPass()(model)
    except (DecodeError, ValueError, onnx_ir.serde.SerdeError, onnx_ir.passes.PassError) as error:
        raise ValueError(f"{path} is not a valid ONNX model: {error}") from None
    newest = onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= opset(model) <= newest:
        raise NotImplementedError(f"{path} uses opset {opset(model)}; the compiler reads {OLDEST_OPSET} to {newest}")
    return model


def opset(model: onnx_ir.Model) -> int:
    return model.opset_imports.get("", model.opset_imports.get("ai.onnx", OLDEST_OPSET))


def external_files(model: onnx_ir.Model, folder: Path) -> list[str]:
    """The files that hold the model's larger tensors, relative to its folder."""
    tensors = [value.const_value for value in model.graph.initializers.values()]
    tensors += [attribute.value for node in model.graph for attribute in node.attributes.values()]
    names = sorted({str(tensor.location) for tensor in tensors if isinstance(tensor, onnx_ir.ExternalTensor)})
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"the model keeps data in {name!r}, which is outside its folder {folder}")
        if not (folder / name).is_file():
            raise ValueError(f"the model keeps data in {name!r}, which is missing from {folder}")
    return names
