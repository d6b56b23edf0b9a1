"""Names a row's inputs, reference outputs and calibration data in the cache, and finds them there."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from runners.host.caches import cache_root
from runners.host.checksums import file_sha256, is_intact, mark_used
from runners.zoo import ROWS, feeds

Json = dict[str, Any]
# The modules beside this one that make the files.
_MAKERS = (
    "accuracy",
    "calibration",
    "decoder_inputs",
    "given_inputs",
    "inputs",
    "model_worker",
    "real_past",
    "reference",
)


def feed_files(model: Json, with_reference: bool, sets: int) -> dict[str, Path]:
    """Return the paths by their names in `Feeds`."""
    stem = cache_root() / "references" / _key(model, with_reference, sets)
    wanted = ["inputs"] + ["constants"] * bool(model["source"]["constants"]) + ["reference"] * with_reference
    return {name: stem.with_suffix(f".{name}.npz") for name in wanted}


def calibration_file(model: Json) -> Path:
    return cache_root() / "references" / f"{_key(model, False, 0)}.calibration.npz"


def are_cached(files: Mapping[str, Path]) -> bool:
    """Return whether all are there and undamaged, and if so mark them as used."""
    if not all(map(is_intact, files.values())):
        return False
    for file in files.values():
        mark_used(file)
    return True


def _key(model: Json, with_reference: bool, sets: int) -> str:
    """Hash everything that determines the files. A zoo row's precision does not, so rows of one model share them."""
    source = model["source"]
    recipe = ROWS[source["zoo"]].recipe if source["zoo"] else None
    content = [recipe.digest, repr(recipe.feeds)] if recipe else model["digest"]
    given = file_sha256(Path(source["inputs"])) if source["inputs"] else None
    parts = [content, model["input_shapes"], source["constants"], given, with_reference, sets, _tools()]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@cache
def _tools() -> list[str]:
    code = [Path(feeds.__file__), *(Path(__file__).with_name(f"{name}.py") for name in _MAKERS)]
    code += sorted(filter(Path.is_file, Path(feeds.__file__).with_name("trained").iterdir()))
    versions = [np.__version__, *(found.version for found in metadata.distributions(name="onnxruntime"))]
    return [*map(file_sha256, code), *versions]
