"""Tests the error measure, and the faults that have no size."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from runners.models.accuracy import OutputComparison, check_accuracy, default_tolerance, input_sets_needed


def check(actual, reference, limit=1e-3):
    return check_accuracy([{"y": np.asarray(actual)}], [{"y": np.asarray(reference)}], limit)


def test_error_is_relative_rms():
    result = check([3.0, 4.5], [3.0, 4.0], limit=0.2)
    assert result.error == pytest.approx(0.5 / 5)
    assert result.passed


def test_an_error_over_the_limit_fails_and_names_the_worst_output():
    reference = {"large": np.full(4, 1000.0), "small": np.full(4, 0.01)}
    result = check_accuracy([{"large": np.full(4, 1001.0), "small": np.full(4, 0.011)}], [reference], 1e-2)
    assert (result.passed, result.worst.name, result.error) == (False, "small", pytest.approx(0.1))


def test_each_output_has_its_own_error_or_problem():
    reference = dict.fromkeys("abc", np.ones(2))
    result = check_accuracy([{"a": np.full(2, 3.0), "c": np.ones(2)}], [reference], 1e-2)
    assert result.outputs == (
        OutputComparison("a", error=2.0),
        OutputComparison("b", problem="is missing"),
        OutputComparison("c", error=0.0),
    )
    assert result.worst.name == "b"


def test_sets_are_pooled_so_that_one_tiny_reference_does_not_dominate():
    reference = [{"y": np.array(1e-9)}, {"y": np.array(2.0)}]
    actual = [{"y": np.array(1e-9 + 1e-4)}, {"y": np.array(2.0)}]
    assert check_accuracy(actual, reference, 1e-3).error == pytest.approx(5e-5)


@pytest.mark.parametrize(
    ("sizes", "sets"), [([1000], 1), ([256], 1), ([255], 2), ([1000, 2], 128), ([0, 3], 86), ([0], 1)]
)
def test_input_sets_needed(sizes, sets):
    assert input_sets_needed({f"y{index}": np.zeros(size) for index, size in enumerate(sizes)}) == sets


@pytest.mark.parametrize(
    ("actual", "reference", "problem"),
    [
        ([[1.0, 2.0]], [1.0, 2.0], "has shape (1, 2), but the reference has (2,)"),
        ([1.0, np.nan], [1.0, 2.0], "NaN or infinity where the reference is finite"),
        ([1.0, np.inf], [1.0, 2.0], "NaN or infinity where the reference is finite"),
        ([1.0, np.inf], [1.0, -np.inf], "differs where the reference has NaN or infinity"),
        ([1.0, 0.0], [1.0, np.nan], "differs where the reference has NaN or infinity"),
        ([np.nan], [np.nan], "the reference holds only NaN or infinity"),
        ([1e300], [1.0], "too far from the reference"),
    ],
)
def test_faults_without_a_size_fail_under_any_limit(actual, reference, problem):
    result = check(actual, reference, limit=np.inf)
    assert (result.passed, result.error, result.worst.name) == (False, None, "y")
    assert problem in result.worst.problem


def test_an_output_missing_from_any_set_fails_and_extra_ones_are_ignored():
    one = np.ones(2)
    assert check_accuracy([{"y": one}, {"z": one}], [{"y": one}] * 2, 1.0).worst.problem == "is missing"
    assert check_accuracy([{"y": one, "z": one}], [{"y": one}], 0.0).passed


def test_shared_nans_and_infinities_are_left_out():
    assert check([np.nan, -np.inf, 2.2], [np.nan, -np.inf, 2.0]).error == pytest.approx(0.1)


def test_an_all_zero_reference_gives_the_absolute_error():
    assert check(np.zeros(4), np.zeros(4)).error == 0
    assert check(np.full(4, 0.5), np.zeros(4)).error == 0.5


def test_empty_outputs_must_only_agree_in_shape():
    assert check(np.zeros((0, 4)), np.zeros((0, 4))).error == 0
    assert not check(np.zeros((0, 3)), np.zeros((0, 4))).passed


def test_integers_and_booleans_give_the_share_that_differs():
    assert check([2**60, 5, 6, 7], [2**60 + 1, 5, 6, 7]).error == 0.25
    assert check([True, False], [True, True]).error == 0.5


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_do_not_overflow(dtype):
    assert check(np.full(300, 32768, dtype), np.full(300, 16384, np.float32)).error == 1


def test_nothing_to_compare_never_passes():
    assert not check_accuracy([{}], [{}], 1.0).passed
    with pytest.raises(ValueError, match="0 input sets"):
        check_accuracy([], [], 1.0)


def test_a_large_output_is_read_to_its_end_in_little_memory():
    reference = np.ones(20_000_000, np.float32)
    actual = reference.astype(np.float16)
    actual[-1] = 3
    tracemalloc.start()
    result = check(actual, reference)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.error == pytest.approx(2 / np.sqrt(reference.size))
    assert peak < 10_000_000


def test_default_tolerances_follow_the_arithmetic():
    assert default_tolerance("fp32", "cpu") < default_tolerance("fp32", "cuda") < default_tolerance("fp16", "cuda")
    assert default_tolerance("fp16", "cpu") < default_tolerance("bf16", "cpu") < default_tolerance("int8", "cpu")
    with pytest.raises(ValueError, match=r"'fp8'.*fp32, fp16"):
        default_tolerance("fp8", "cpu")


def test_masked_logits_do_not_hide_an_error_in_the_others():
    reference = np.concatenate([np.ones(128), np.full(128, np.finfo(np.float32).min)]).astype(np.float32)
    actual = np.where(reference > 0, 1.5, reference)
    assert check_accuracy([{"y": actual}], [{"y": reference}], 1e-4).error == pytest.approx(0.5)


def kv_cache(lengths, capacity):
    """Each sequence's keys, then zeros."""
    keys = np.random.default_rng(0).standard_normal((len(lengths), 2, capacity, 16), np.float32)
    return keys * (np.arange(capacity) < np.array(lengths)[:, None])[:, None, :, None]


@pytest.mark.parametrize("name", ["present.0.key", "present_0"])
@pytest.mark.parametrize("lengths", [[4096], [3000], [4000, 2900]], ids=["grown", "in-place", "ragged"])
def test_a_long_past_does_not_hide_a_token_that_the_cache_lacks(name, lengths):
    want = kv_cache(lengths, 4096)
    got = kv_cache([length - 1 for length in lengths], 4096)
    found = check_accuracy([{name: got}], [{name: want}], default_tolerance("int8", "cpu"))
    assert not found.passed and found.error == pytest.approx(0.25)


def test_a_newest_token_that_int8_activations_moved_by_a_fifth_passes():
    want = kv_cache([513], 513)
    got = want * np.where(np.arange(513) == 512, 1.2, 1)[:, None]
    assert check_accuracy([{"present.0.key": got}], [{"present.0.key": want}], default_tolerance("int8", "cpu")).passed


def test_a_cache_with_a_wrong_past_fails_though_its_newest_token_is_right():
    want = kv_cache([64], 64)
    got = want * (np.arange(64) >= 16)[:, None]
    assert check_accuracy([{"present.0.key": got}], [{"present.0.key": want}], 1).error == pytest.approx(0.5, abs=0.03)


def test_rounding_counts_the_same_in_a_cache_as_in_any_output():
    want = kv_cache([100, 0], 128)
    assert check_accuracy([{"present.0.key": want * 1.001}], [{"present.0.key": want}], 1).error == pytest.approx(
        1e-3, rel=1e-3
    )


@pytest.mark.parametrize("shape", [(1, 2, 0, 16), (0, 2, 4, 16), (3,), ()])
def test_a_present_that_is_empty_or_no_cache_is_compared_like_any_output(shape):
    outputs = [{"present.0.key": np.ones(shape, np.float32)}]
    assert check_accuracy(outputs, outputs, 0).passed
