"""Tests symbolic dimensions that are set by name, and the decoder's inputs that are made from them."""

import re
import shlex
import tomllib

import numpy as np
import onnx
import pytest

import compiler
from bot.core.errors import UserError
from bot.settings.file import parse_settings, read_settings
from runners.models.inputs import generate_inputs
from runners.models.reference import reference_outputs
from runners.models.shapes import input_shapes
from tests.support.project import ROOT
from tests.support.tiny_llama import TINY, write_tiny_llama

STEP = {"sequence_length": 3, "past_sequence_length": 5}


def save(path, inputs, body="y = Constant<value_float = 1.0>()"):
    path.parent.mkdir(exist_ok=True)
    text = f'<ir_version: 8, opset_import: ["": 17]> g ({inputs}) => (float[] y) {{ {body} }}'
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def decoder(folder, total="total_sequence_length"):
    """Its output is as long as the mask only if the past and the new tokens together are."""
    inputs = (
        f'int64[batch_size, sequence_length] input_ids, int64[batch_size, "{total}"] attention_mask, '
        "int64[batch_size, sequence_length] position_ids, bool[1] use_cache_branch, "
        "float[batch_size, 1, past_sequence_length, 1] past_key"
    )
    body = """
        sum = Add(input_ids, position_ids)  new = Cast<to = 1>(sum)  old = Flatten(past_key)
        all = Concat<axis = 1>(old, new)  mask = Cast<to = 1>(attention_mask)
        y = If(use_cache_branch) <
            then_branch = later () => (float[] a) { a = Mul(all, mask) },
            else_branch = first () => (float[] b) { b = Mul(new, mask) }
        >"""
    return save(folder / "decoder.onnx", inputs, body)


def test_the_compiler_and_pacebot_have_the_same_rules():
    assert (ROOT / "compiler/importer/dimensions.py").read_text() == (ROOT / "runners/models/dimensions.py").read_text()


@pytest.mark.parametrize(
    "total", ["total_sequence_length", "past_sequence_length + 1", "past_sequence_length + sequence_length"]
)
def test_a_decoders_inputs_agree_with_each_other(tmp_path, total):
    model = decoder(tmp_path, total)
    inputs = generate_inputs(model, input_shapes(model, 2, {}, dims=STEP), 0)
    assert inputs["attention_mask"].tolist() == [[1] * 8] * 2
    assert inputs["position_ids"].tolist() == [[5, 6, 7]] * 2
    assert (inputs["past_key"].shape, inputs["use_cache_branch"].tolist()) == ((2, 1, 5, 1), [True])


@pytest.mark.parametrize(
    ("dims", "positions", "has_past"),
    [({"past_sequence_length": 0}, [0, 1, 2], False), ({"total_sequence_length": 5}, [2, 3, 4], True)],
    ids=["a prompt", "a cache that is filled in place"],
)
def test_the_new_tokens_end_where_the_mask_does(tmp_path, dims, positions, has_past):
    model = decoder(tmp_path)
    inputs = generate_inputs(model, input_shapes(model, 1, {}, dims=STEP | dims), 0)
    assert (inputs["position_ids"].tolist(), inputs["use_cache_branch"].tolist()) == ([positions], [has_past])


def test_lengths_that_attention_takes_directly_fill_the_cache(tmp_path):
    inputs = "float[2, 1, 8] q, float[2, 1, 6, 8] past, int32[2] last, int32 total, int64[2, 1] position_ids"
    model = save(tmp_path / "m.onnx", inputs, "y = com.microsoft.GroupQueryAttention(q, q, q, past, past, last, total)")
    found = generate_inputs(model, input_shapes(model, 1, {}), 0)
    assert [found[name].tolist() for name in ("last", "total", "position_ids")] == [[5, 5], 6, [[5], [5]]]


def test_a_genai_file_needs_no_head_size_and_its_cache_is_empty_past_the_mask(tmp_path):
    model = onnx.load(write_tiny_llama(tmp_path / "m.onnx", is_int4=True))
    for past in model.graph.input[2:]:
        past.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    onnx.save(model, path := tmp_path / "m.onnx")
    inputs = generate_inputs(path, input_shapes(path, 1, {}, dims=STEP | {"total_sequence_length": 4}), 0)
    assert inputs["past_key_values.0.key"].shape == (1, TINY.key_heads, 5, TINY.head_width)
    assert inputs["past_key_values.0.key"].any(axis=(0, 1, 3)).tolist() == [True] * 4 + [False]
    assert np.isfinite(reference_outputs(path, [inputs])[0]["logits"]).all()


def test_given_shapes_settle_the_names_that_they_share(tmp_path):
    shapes = input_shapes(decoder(tmp_path), 1, {"input_ids": (4, 3), "attention_mask": (4, 10)})
    assert (shapes["position_ids"], shapes["past_key"]) == ((4, 3), (4, 1, 7, 1))


def test_an_input_that_lacks_only_its_batch_takes_the_rows(tmp_path):
    model = save(tmp_path / "m.onnx", "float[N, 4] boxes, float[N, 3] image, float[2, N] state")
    assert input_shapes(model, 1, {"boxes": (100, 4), "state": (2, 1)})["image"] == (1, 3)
    assert input_shapes(model, 1, {}, dims={"N": 6}) == {"boxes": (6, 4), "image": (6, 3), "state": (2, 6)}
    assert input_shapes(model, 5, {})["state"] == (2, 5)


@pytest.mark.parametrize(
    ("name", "dims", "size"),
    [
        ("frames / 2", {"frames": 7}, 3),
        ("frames / 2", {"frames / 2": 7}, 7),
        ("((s0 - 1)//2) + 2*s1", {"s0": 9, "s1": 3}, 10),
        ("past_length + 1", {"past_length": 4}, 5),
        *((name, {name: 4}, 4) for name in ("max-length", "width (px)", "9**9**9**9 + n", "a + ", "Max() + n")),
    ],
)
def test_a_name_may_be_a_formula(tmp_path, name, dims, size):
    assert input_shapes(save(tmp_path / "m.onnx", f'float[1, "{name}"] x'), 1, {}, dims=dims) == {"x": (1, size)}


@pytest.mark.parametrize(
    ("batch", "given", "dims", "message"),
    [
        (1, {}, {"length": 1}, "no symbolic dimension named 'length'. They have 'batch_size', 'sequence_length'"),
        (1, {}, STEP | {"batch_size": 0}, "batch of 0"),
        (1, {}, STEP | {"sequence_length": -1}, "negative"),
        (1, {}, STEP | {"sequence_length": 2**31}, "smaller"),
        (1, {}, {"past_sequence_length": 5, "total_sequence_length": 5}, "--dim sequence_length=1`"),
        (8, {}, STEP | {"batch_size": 2}, "The batch is 8"),
        (1, {"past_key": (1, 1, 9, 1)}, STEP, "set to 5, but the input 'past_key'"),
    ],
)
def test_a_size_that_cannot_apply_is_refused(tmp_path, batch, given, dims, message):
    with pytest.raises(ValueError, match=message):
        input_shapes(decoder(tmp_path), batch, given, dims=dims)


def test_odd_names_are_quoted_in_the_suggestion(tmp_path):
    name = "it's $(a) name"
    with pytest.raises(ValueError, match="a size for each N") as refusal:
        input_shapes(save(tmp_path / "m.onnx", f'float[1, "{name}"] x'), 1, {})
    _, setting, _, _, _, flags, _ = str(refusal.value).replace("N", "7").split("`")
    assert (tomllib.loads(setting), shlex.split(flags)) == ({"dims": {name: 7}}, ["--dim", f"{name}=7"])


def test_compile_takes_dims_and_names_all_that_are_open(project):
    model, branch = decoder(project.root), {"use_cache_branch": [True]}
    with pytest.raises(ValueError, match=r"dims={'batch_size': N, 'sequence_length': 1, 'past_sequence_length': 128}"):
        compiler.compile(model)
    with pytest.raises(ValueError, match="whole number"):
        compiler.compile(model, dims={"batch_size": 1.5})
    for batch in (1, 2):  # the second must not get the first's program from the cache
        inputs = generate_inputs(model, input_shapes(model, batch, {}, dims=STEP), 0)
        del inputs["use_cache_branch"]
        found = compiler.compile(model, dims=STEP | {"batch_size": batch}, constants=branch).run(inputs)["y"]
        np.testing.assert_array_equal(found[:, 5:], inputs["input_ids"] + inputs["position_ids"])


def test_the_suggested_flags_run_as_they_are(project):
    decoder(project.root)
    refused = project.pacebot("model", "verify", "decoder.onnx")
    flags = shlex.split(re.findall("`(.*?)`", refused.stderr)[-1])
    assert (refused.returncode, flags) == (2, ["--dim", "sequence_length=1", "--dim", "past_sequence_length=128"])
    assert refused.stderr.startswith("Error: The model has open dimensions")
    done = project.pacebot("model", "verify", "decoder.onnx", *flags)
    assert "PASSED" in done.stdout, done.stderr


@pytest.mark.slow
def test_init_writes_the_open_dimensions_into_the_rows(project):
    decoder(project.root)
    save(project.root / "image.onnx", "float[N, 3, height, ?] x, float[N, width] z")
    project.write({"damaged.onnx": "<html>"})
    done = project.pacebot("init", "--action", "./")
    assert 'open dimensions in pacebot.toml, for "decoder", "image"' in done.stdout, done.stderr
    dims = {row.name: row.dims for row in read_settings(project.root).row}
    assert dims == {"damaged": {}, "decoder": {"sequence_length": 1, "past_sequence_length": 128}, "image": {}}
    assert (
        "# dims = { width = N }\n# input_shapes = { x = [1, 3, N, N] }" in (project.root / "pacebot.toml").read_text()
    )
    assert "attention_mask: int64[1, 129]" in project.pacebot("model", "read", "decoder").stdout


@pytest.mark.parametrize(
    "keys", ['zoo = "agentmodel"\ndims = {n = 1}', 'model = "m"\ndims = {n = -1}', 'model = "m"\ndims = {n = true}']
)
def test_a_row_refuses_dims_that_make_no_sense(keys):
    with pytest.raises(UserError, match="`dims"):
        parse_settings(f'[[row]]\nname = "a"\n{keys}'.encode())
