"""Builds small models from ONNX's text format, and compares the compiler's outputs with onnxruntime's."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

import compiler
from runners.models.reference import reference_outputs

LIMITS = {"fp32": 1e-5, "tf32": 1.5e-3, "fp16": 2e-3, "bf16": 1.5e-2}
_numbers = itertools.count()


def write_model(folder, body, inputs, constants=None, outputs="y", opset=17):
    """`inputs` and `constants` map names to arrays. A constant given as a shape is random weights."""
    rng = np.random.default_rng(1)
    imports = f'"": {opset}' + (', "com.microsoft": 1' if "com.microsoft." in body else "")
    model = onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{imports}]> g () => () {{ {body} }}")
    for name, array in inputs.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
    for name, given in (constants or {}).items():
        if isinstance(given, tuple):
            given = (rng.standard_normal(given) / math.sqrt(math.prod(given[1:]))).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(given), name))
    for node in model.graph.node:
        node.name = node.output[0]
    inferred = {value.name: value for value in onnx.shape_inference.infer_shapes(model).graph.value_info}
    model.graph.output.extend(inferred.get(name, onnx.ValueInfoProto(name=name)) for name in outputs.split())
    path = folder / f"model{next(_numbers)}.onnx"
    onnx.save(model, path)
    return path


def arrays(inputs):
    """Return the inputs as arrays. One that is given as a shape is random."""
    rng = np.random.default_rng(0)
    return {
        name: rng.standard_normal(given).astype(np.float32) if isinstance(given, tuple) else np.asarray(given)
        for name, given in inputs.items()
    }


def integers(shape, dtype, seed=0):
    """Return random integers over the type's whole range, so that a sum of two products overflows 16 bits."""
    bounds = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(bounds.min, bounds.max, shape, dtype, endpoint=True)


def assert_close(actual, expected, limit):
    assert actual.shape == expected.shape
    if expected.dtype.kind != "f":
        assert actual.dtype == expected.dtype
        np.testing.assert_array_equal(actual, expected)
        return
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    actual, expected = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
    assert np.linalg.norm(actual - expected) <= limit * np.linalg.norm(expected), "too far from the reference"
    assert np.abs(actual - expected).max(initial=0) <= 5 * limit * np.abs(expected).max(initial=0)


@dataclass
class Checker:
    """Compiles a model with `settings`, asserts that it matches onnxruntime, and returns the program."""

    folder: object
    settings: dict

    def __call__(self, body, inputs, constants=None, outputs="y", opset=17, limit=None, **settings):
        inputs, settings = arrays(inputs), self.settings | settings
        path = write_model(self.folder, body, inputs, constants, outputs, opset)
        program = compiler.compile(path, **settings)
        limit = limit or self._limit(body, settings)
        expected = reference_outputs(path, [inputs])[0]
        for _ in range(2):  # the second run starts from what the first left in memory
            actual = program.run(inputs)
            assert list(actual) == outputs.split()
            for name in actual:
                assert_close(actual[name], expected[name], limit)
        return program

    @staticmethod
    def _limit(body, settings):
        precision = settings.get("precision", "fp32")
        multiplies = any(op in body for op in ("MatMul", "Gemm", "Conv"))
        rounds = settings["target"] == "cuda" and settings.get("options", {}).get("tf32", True)
        return LIMITS["tf32" if precision == "fp32" and multiplies and rounds else precision]


def kinds(program):
    return [kernel["kind"] for kernel in program.kernels.values()]


def attention(batch=2, heads=3, queries=40, keys=40, depth=64, mask="padding"):
    """Return `check`'s arguments for attention, with the transposes that exporters put around it."""
    masks = {
        "padding": np.where(np.arange(keys) < keys - 5 * np.arange(batch).reshape(-1, 1, 1, 1), 0, -3.4e38),
        "causal": np.where(np.tri(queries, keys), 0, -np.inf),
        "left": np.where(np.arange(keys) < keys - 3, -np.inf, 0),
        "none": np.array(0),
    }
    body = """
        qt = Transpose<perm=[0,2,1,3]>(q) kt = Transpose<perm=[0,2,3,1]>(k) vt = Transpose<perm=[0,2,1,3]>(v)
        raw = MatMul(qt, kt) scaled = Div(raw, root) scores = Add(scaled, mask) weights = Softmax(scores)
        mix = MatMul(weights, vt) turned = Transpose<perm=[0,2,1,3]>(mix) y = Reshape(turned, shape)
    """
    inputs = {name: (batch, count, heads, depth) for name, count in zip("qkv", (queries, keys, keys), strict=True)}
    constants = {"root": np.float32(math.sqrt(depth)), "shape": [batch, queries, -1]}
    return body, inputs | {"mask": masks[mask].astype(np.float32)}, constants
