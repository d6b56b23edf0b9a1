"""Reads the float tensors of a safetensors file whose hash has been checked."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np

_TYPES = {"F32": np.float32, "BF16": ml_dtypes.bfloat16}


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """Map them by name. The file holds its header's length in 8 bytes, that header as JSON, and then the data."""
    content = np.memmap(path, np.uint8, mode="r")
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    return {
        name: content[start:][slice(*entry["data_offsets"])].view(_TYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in json.loads(content[8:start].tobytes()).items()
        if entry.get("dtype") in _TYPES
    }
