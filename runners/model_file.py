"""Opens an ONNX file, or says what is wrong with it."""

from pathlib import Path

import onnx_ir as ir
from google.protobuf.message import DecodeError

_LFS_POINTER = b"version https://git-lfs"


def load_model(path: Path) -> ir.Model:
    """Read the graph. Weights in external files stay on disk until they are used."""
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise ValueError(f"Cannot read the model {path}: {error.strerror}. Check the row's `model`.") from error
    if not start:
        raise ValueError(f"The model {path} is an empty file. Export or download it again.")
    if start == _LFS_POINTER:
        raise ValueError(f"The model {path} is a Git LFS pointer, not the model itself. Run `git lfs pull`.")
    try:
        model = ir.load(path.absolute(), format="protobuf")
    except (DecodeError, ir.serde.SerdeError) as error:
        raise ValueError(f"The model {path} is damaged or is not an ONNX file. Export or download it again.") from error
    if not model.graph.outputs:
        raise ValueError(f"The model {path} has no graph with outputs. Export or download it again.")
    return model
