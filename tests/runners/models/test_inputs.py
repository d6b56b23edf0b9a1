"""Tests the shapes and seeded values that are generated for a user's own model."""

import re
import tomllib

import numpy as np
import onnx
import pytest

from runners.models.inputs import generate_inputs
from runners.models.reference import reference_outputs
from runners.models.shapes import input_shapes


@pytest.fixture
def save(tmp_path):
    def save(text):
        path = tmp_path / "model.onnx"
        onnx.save(onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text), path)
        return path

    return save


@pytest.fixture
def declaring(save):
    return lambda inputs: save(f"g ({inputs}) => (float y) {{ y = Constant<value_float = 1.0>() }}")


def test_a_symbolic_leading_dimension_is_the_batch(declaring):
    model = declaring("float[N, 3] a, float[?, 2] b, float[-1] c, float[5, 2] fixed, float scalar")
    assert input_shapes(model, 8, {}) == {"a": (8, 3), "b": (8, 2), "c": (8,), "fixed": (5, 2), "scalar": ()}


def test_given_shapes_fill_in_the_rest(declaring):
    model = declaring("float[N, T] a, float[] unranked, float[N, 2] b")
    assert input_shapes(model, 4, {"a": [4, 7], "unranked": [3]}) == {"a": (4, 7), "unranked": (3,), "b": (4, 2)}


def test_the_suggested_setting_fixes_every_input_at_once(declaring):
    model = declaring("float[N, ?] ids, float[N, ?] mask, float[N, T] types, float[N, ?] in_file, float[N, 2] known")
    with pytest.raises(ValueError, match="`--dim T=N --shape ids=1x7 --shape mask=1xN`") as refusal:
        input_shapes(model, 1, {"ids": [1, 7], "in_file": [1, 7]}, {"in_file": "inputs.npz"})
    setting = tomllib.loads("\n".join(str(refusal.value).split("`")[1:4:2]).replace("N", "7"))
    assert setting == {"dims": {"T": 7}, "input_shapes": {"ids": [1, 7], "mask": [1, 7]}}


@pytest.mark.parametrize(
    ("declared", "batch", "given", "message"),
    [
        ("float[N, ?, 3] x", 2, {}, r"x = \[2, N, 3\]"),
        ("float[] x", 2, {}, "declares no shape"),
        ("float[N] x", 2, {"z": [1]}, "'z', which is not an input.*Its inputs are: x"),
        ("float[N, 3] x", 2, {"x": [2, 4]}, "the model declares"),
        ("float[N, 3] x", 2, {"x": [2]}, "the model declares"),
        ("float[N, T] x", 2, {"x": [2, -1]}, "negative"),
        ("float[N, T] x", 2, {"x": [0, 3]}, "at least 1"),
        ("float[N, T] x", 2, {"x": [10**10, 10**10]}, "smaller"),
        ("float[N, 1000] x", 10**9, {}, "smaller batch"),
        ("float[N] x", 0, {}, "batch of 0"),
    ],
)
def test_bad_shapes_name_the_input_and_the_setting(declaring, declared, batch, given, message):
    with pytest.raises(ValueError, match=message) as error:
        input_shapes(declaring(declared), batch, given)
    assert "input_shapes" in str(error.value)
    assert re.search(rf"\b{next(iter(given), 'x')}\b", str(error.value))


def test_initializers_listed_as_inputs_are_not_inputs(save):
    model = save("g (float[N] x, float[1] w) => (float[N] y) <float[1] w = {2}> { y = Mul(x, w) }")
    assert input_shapes(model, 3, {}) == {"x": (3,)}
    assert list(generate_inputs(model, {"x": (3,)}, 0)) == ["x"]


def test_inputs_are_seeded_and_have_the_declared_types(declaring):
    model = declaring("float[N] a, float16[N] b, double[N] c, int32[N] d, bool[N] e, uint8[N] f, bfloat16[N] g")
    shapes = input_shapes(model, 100, {})
    first, again, other = (generate_inputs(model, shapes, seed) for seed in (0, 0, 1))
    names = ["float32", "float16", "float64", "int32", "bool", "uint8", "bfloat16"]
    assert [(value.dtype.name, value.shape) for value in first.values()] == [(name, (100,)) for name in names]
    assert all(np.array_equal(first[name], again[name]) for name in shapes)
    assert not any(np.array_equal(first[name], other[name]) for name in shapes)


def test_scalars_are_arrays(declaring):
    inputs = generate_inputs(declaring("float a, int64 b"), {"a": (), "b": ()}, 0)
    assert [(type(value), value.shape) for value in inputs.values()] == [(np.ndarray, ())] * 2


def test_masks_are_ones(declaring):
    model = declaring("int64[N] attention_mask, float[N] Mask, bool[N] pixel_mask")
    assert all((value == 1).all() for value in generate_inputs(model, input_shapes(model, 50, {}), 0).values())


@pytest.mark.parametrize(
    ("body", "bound"),
    [
        ("y = Gather(table, ids)", 5),
        ("y = Gather<axis = -1>(table, ids)", 3),
        ("wide = Cast<to = 7>(ids)  flat = Flatten(wide)  y = Gather(table, flat)", 5),
        ("other = Gather<axis = 1>(table, ids)  y = Gather(table, ids)", 3),
        ("four = Constant<value = float[4] {1, 2, 3, 4}>()  y = Gather(four, ids)", 4),
        ("y = Gather(table, ids)  z = com.microsoft.GatherBlockQuantized<gather_axis = 1>(table, ids, table)", 3),
        ("y = Gather(table, ids)  z = com.microsoft.EmbedLayerNormalization(y, ids, table, table, two)", 2),
        ("size = Constant<value = int64[2] {3, 5}>()  tied = Reshape(table, size)  y = Gather(tied, ids)", 3),
        ("copy = Cast<to = 1>(table)  y = Gather(copy, ids)", 5),
    ],
)
def test_indices_cover_their_table_and_stay_within_it(save, body, bound):
    tables = f"float[5, 3] table = {{{', '.join('1' * 15)}}}, float[2] two = {{1, 1}}"
    model = save(f"g (int32[N] ids) => (float[] y) <{tables}> {{ {body} }}")
    inputs = generate_inputs(model, {"ids": (200,)}, 0)
    assert set(inputs["ids"].tolist()) == set(range(bound))
    assert "microsoft" in body or (reference_outputs(model, [inputs])[0]["y"] >= 1).all()


def test_an_input_that_is_not_numeric_is_refused(declaring):
    with pytest.raises(ValueError, match="Cannot generate input 'text'"):
        generate_inputs(declaring("string[1] text"), {"text": (1,)}, 0)
