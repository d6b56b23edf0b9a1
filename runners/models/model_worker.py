"""Serves client.py's requests in a worker process. It imports onnx and onnxruntime only when it needs them."""

import hashlib
from pathlib import Path

from filelock import FileLock

from runners.git.lfs import refuse_lfs_pointer
from runners.host.caches import cache_root
from runners.host.checksums import record_checksum
from runners.host.files import atomic_write
from runners.models.accuracy import MIN_INPUT_SETS
from runners.models.cached_files import Json, are_cached, calibration_file, feed_files
from runners.models.calibration import SAMPLES, write_calibration
from runners.models.given_inputs import cast_input, given_arrays, perturbed
from runners.standalone.worker import Arrays, load_sets, save_sets, serve
from runners.zoo import ROWS

MAX_POOLED_INPUT_BYTES = 2**29  # past this, fewer values are pooled


class ModelServer:
    def build(self, zoo: str) -> str:
        return str(ROWS[zoo].model(cache_root() / "zoo"))

    def inspect(self, source: Json) -> Json:
        path = Path(source["path"])
        if source["inputs"]:
            refuse_lfs_pointer(Path(source["inputs"]))
        if source["is_onnx"]:
            from runners.models.onnx_file import external_data, graph_inputs, load_model, stored_precision
            from runners.models.shapes import OpenDimensions, input_shapes

            model = load_model(path)
            given, origins = _given_shapes(source, list(graph_inputs(model)))
            try:
                shapes = input_shapes(path, source["batch"], given, origins, model, source["dims"])
            except OpenDimensions as unset:  # a reply names its error's type, and callers remove only this one
                raise ValueError(str(unset)) from None
            files, precision = [path, *external_data(path, model)], stored_precision(model)
            required = stored_precision(model, with_accuracy_levels=False)
        else:
            refuse_lfs_pointer(path)
            if source["dims"]:
                raise ValueError(f"`dims` needs an ONNX file, which {path} is not. Use `input_shapes`.")
            shapes, files, precision, required = _given_shapes(source, None)[0], [path], "fp32", "fp32"
        size = sum(file.stat().st_size for file in files)
        digest = _sha256(*files)
        return {
            "path": str(path),
            "digest": digest,
            "size": size,
            "input_shapes": shapes,
            "precision": precision,
            "required_precision": required,
        }

    def feeds(self, model: Json, with_reference: bool, sets: int) -> str | None:
        """Write the files, unless a concurrent caller does. Return why the reference could not be made, if so."""
        files = feed_files(model, with_reference, sets)
        files["inputs"].parent.mkdir(parents=True, exist_ok=True)
        with FileLock(files["inputs"].with_suffix(".lock")):
            return None if are_cached(files) else _write_feeds(model, files, sets)

    def calibration(self, model: Json) -> None:
        path = calibration_file(model)
        fixed, batch = model["source"]["constants"], SAMPLES if model["source"]["inputs"] else model["source"]["batch"]
        with atomic_write(path) as partial:
            write_calibration(partial, lambda seed: _without(fixed, _input_set(model, seed)), batch)
        record_checksum(path)

    def outputs_for(self, model: Json, inputs: str, count: int, path: str) -> None:
        from runners.models.reference import reference_outputs

        own = _input_set(model, 0)
        fixed = model["source"]["constants"]
        given = [
            _match_input_names(_without(fixed, arrays), _without(fixed, own)) for arrays in load_sets(inputs, count)
        ]
        sets = [{name: arrays.get(name, one).astype(one.dtype) for name, one in own.items()} for arrays in given]
        save_sets(path, reference_outputs(Path(model["path"]), sets))

    def inner_values(self, model: Json, names: list[str], path: str) -> None:
        from runners.models.onnx_file import load_model
        from runners.models.reference import reference_outputs

        known = {value.name for node in load_model(Path(model["path"])).graph for value in node.outputs}
        names = [name for name in names if name in known]
        values = reference_outputs(Path(model["path"]), [_input_set(model, 0)], names)[0]
        save_sets(path, [{name: values[name] for name in names}])


def _given_shapes(source: Json, names: list[str] | None) -> tuple[dict[str, tuple[int, ...]], dict[str, str]]:
    """Returns the shapes that the row fixes, and the setting or file that each array is from.

    `names` are the model's inputs, if they are known.
    """
    given = {name: tuple(shape) for name, shape in source["input_shapes"].items()}
    origins = {}
    for name, array in given_arrays(source["inputs"], source["constants"], names).items():
        origins[name] = "`constants`" if name in source["constants"] else source["inputs"]
        if given.setdefault(name, array.shape) != array.shape:
            raise ValueError(f"{origins[name]} and `input_shapes` give {name!r} different shapes. Drop one of them.")
    return given, origins


def _sha256(*files: Path) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _input_set(model: Json, seed: int) -> Arrays:
    source = model["source"]
    if source["zoo"]:
        return ROWS[source["zoo"]].inputs(source["batch"], seed)
    given = given_arrays(source["inputs"], source["constants"], [*model["input_shapes"]] if source["is_onnx"] else None)
    if not source["is_onnx"]:
        return given
    from runners.models.inputs import generate_inputs

    generated = generate_inputs(Path(model["path"]), model["input_shapes"], seed)
    return {name: cast_input(name, given.get(name, array), array.dtype) for name, array in generated.items()}


def _without(names: Json, arrays: Arrays) -> Arrays:
    return {name: array for name, array in arrays.items() if name not in names}


def _match_input_names(arrays: Arrays, wanted: Arrays) -> Arrays:
    """Adapts another model's inputs to this model. Inputs whose names differ are paired in order."""
    old, new = _without(wanted, arrays), _without(arrays, wanted)
    return arrays | dict(zip(new, old.values(), strict=True)) if len(old) == len(new) else arrays


def _more_sets(model: Json, first: Arrays, wanted: int) -> list[Arrays]:
    fixed = model["source"]["constants"]
    if wanted < MIN_INPUT_SETS or not _without(fixed, first):  # every set would be the same
        return []
    if model["source"]["inputs"]:
        return [first | perturbed(_without(fixed, first))]
    affordable = MAX_POOLED_INPUT_BYTES // max(sum(array.nbytes for array in first.values()), 1)
    return [_input_set(model, seed) for seed in range(1, min(wanted, max(affordable, MIN_INPUT_SETS)))]


def _with_reference(model: Json, first: Arrays, sets: int) -> tuple[list[Arrays], list[Arrays]]:
    """Returns the input sets, and the reference's outputs for each."""
    from runners.models.reference import reference_outputs

    path, inputs = Path(model["path"]), [first, *_more_sets(model, first, sets)]
    try:
        return inputs, reference_outputs(path, inputs)
    except ValueError:
        if not model["source"]["inputs"] or len(inputs) == 1:
            raise
        return [first], reference_outputs(path, [first])  # the model may reject the perturbed copy of the row's inputs


def _write_feeds(model: Json, files: dict[str, Path], sets: int) -> str | None:
    """Write each of `files`. Returns why the reference could not be made, if so."""
    inputs, problem = [_input_set(model, 0)], None
    reference: list[Arrays] = []
    if "reference" in files:
        try:
            inputs, reference = _with_reference(model, inputs[0], sets)
        except ValueError as error:
            problem = str(error)
    if not reference:
        inputs += _more_sets(model, inputs[0], sets)
    fixed = model["source"]["constants"]
    contents = {
        "inputs": [_without(fixed, arrays) for arrays in inputs],
        "constants": [{name: inputs[0][name] for name in fixed}],
        "reference": reference,
    }
    for name, path in files.items():
        if contents[name]:
            with atomic_write(path) as partial:
                save_sets(partial, contents[name])
            record_checksum(path)
    return problem


if __name__ == "__main__":
    serve(ModelServer())
