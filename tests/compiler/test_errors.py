"""Each mistake gets one exception that names it."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import compiler
from tests.compiler.models import arrays, write_model

INPUTS = arrays({"x": (2, 2)})


def test_one_message_lists_every_unsupported_node(tmp_path):
    body = "a = Det(x) b = Relu(a) c = Det(x) d = Magic(b, c) y = Relu<surprise=1>(d)"
    with pytest.raises(NotImplementedError) as refusal:
        compiler.compile(write_model(tmp_path, body, INPUTS))
    assert str(refusal.value).splitlines()[1:] == ["  Det: a, c", "  Magic: d", "  Relu (the attribute surprise): y"]


@pytest.mark.parametrize(
    "spoil",
    [lambda model: b"", lambda model: model[: len(model) // 2], lambda model: b"<!DOCTYPE html><title>404</title>"],
    ids=["empty", "cut short", "a web page"],
)
def test_a_broken_file_is_named(tmp_path, spoil):
    path = write_model(tmp_path, "y = Add(x, w)", INPUTS, {"w": (2, 2)})
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=f"{path.name} is not a valid ONNX model"):
        compiler.compile(path)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"target": "tpu"}, ValueError, "no target 'tpu'; it has cpu, cuda"),
        ({"target": "rocm"}, NotImplementedError, "no target 'rocm'"),
        ({"precision": "fp8"}, ValueError, "no precision 'fp8'"),
        ({"precision": "int8"}, NotImplementedError, "no precision 'int8'"),
        ({"threads": 0}, ValueError, "threads is 0"),
        ({"arch": "sm_90"}, ValueError, "no CPU architecture 'sm_90'"),
        ({"options": {"fuse_epilogue": False}}, ValueError, "no option 'fuse_epilogue'.*fuse_epilogues"),
        ({"options": {"fuse_epilogues": "no"}}, ValueError, "true or false"),
        ({"options": {"expose": ["z"]}}, ValueError, "no value named 'z'"),
        ({"input_shapes": {"z": (1,)}}, ValueError, "no input 'z'; it has 'x'"),
        ({"input_shapes": {"x": (3, 2)}}, ValueError, r"\(3, 2\) does not fit"),
    ],
)
def test_a_bad_argument_is_explained(tmp_path, arguments, error, words):
    with pytest.raises(error, match=words):
        compiler.compile(write_model(tmp_path, "y = Relu(x)", INPUTS), **arguments)


def test_an_open_shape_must_be_given(tmp_path):
    path = write_model(tmp_path, "y = Relu(x)", INPUTS)
    model = onnx.load(path)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, path)
    with pytest.raises(ValueError, match=r"'x' has the open shape.*input_shapes"):
        compiler.compile(path)


def test_a_shape_that_depends_on_an_input_needs_constants(tmp_path):
    path = write_model(tmp_path, "y = Reshape(x, size)", INPUTS | {"size": np.array([4])})
    with pytest.raises(NotImplementedError, match=r"'size'.*constants"):
        compiler.compile(path)
    assert compiler.compile(path, constants={"size": [4]}).run(INPUTS)["y"].shape == (4,)


def test_without_a_gpu_cuda_says_so(tmp_path):
    script = "import sys, compiler; compiler.compile(sys.argv[1], target='cuda')"
    command = [sys.executable, "-c", script, write_model(tmp_path, "y = Relu(x)", INPUTS)]
    done = subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith("RuntimeError: no NVIDIA GPU can be used here")
