"""Compares outputs with the reference's, over several input sets. All functions are pure."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

Outputs = Mapping[str, np.ndarray]

POOLED_VALUES = 256  # over fewer values, an RMS error is too noisy to hold against a limit
MIN_INPUT_SETS = 2  # one would pass a subject that repeats its first answer
_VISIBLE_CHANGE = 1e-2  # between two answers: more than bf16 rounds away
_MASK_THRESHOLD = -1e4  # exporters hide a logit by adding this, or something lower
_CHUNK = 1 << 16  # values widened to float64 at a time
_EXACT_KINDS = "biuOSU"  # booleans, integers and strings
_KV_CACHE_PREFIXES = ("present.", "present_")
# A missing token, whose own error is 1, is then over every default limit. Activations rounded to int8 are not, though
# they move a single token of a trained model by 0.2.
_NEWEST_TOKEN_WEIGHT = 0.25
_TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2, "bf16": 8e-2, "int8": 1.5e-1}
_TF32_TOLERANCE = 1e-2


@dataclass(frozen=True)
class OutputComparison:
    """One output against the reference's. It has either an `error` or a `problem`."""

    name: str
    error: float | None = None
    # A fault that has no size, such as "is missing". Results store it, and its first two words identify its kind.
    problem: str | None = None

    def is_within(self, limit: float) -> bool:
        return self.error is not None and self.error <= limit


@dataclass(frozen=True)
class Accuracy:
    """Every output's comparison, and the limit on their errors. With no outputs, it does not pass."""

    outputs: tuple[OutputComparison, ...]
    limit: float

    @property
    def worst(self) -> OutputComparison | None:
        return max(self.outputs, key=lambda output: math.inf if output.error is None else output.error, default=None)

    @property
    def error(self) -> float | None:
        return self.worst.error if self.worst else None

    @property
    def passed(self) -> bool:
        return self.worst is not None and self.worst.is_within(self.limit)


class _Incomparable(Exception):
    """Carries an output's `problem` out of the arithmetic."""


def default_tolerance(precision: str, target: str) -> float:
    """Return the limit for a row that has none of its own. GPUs multiply fp32 as TF32, which has fp16's mantissa."""
    if precision not in _TOLERANCES:
        raise ValueError(f"Unknown precision {precision!r}: choose one of {', '.join(_TOLERANCES)}.")
    return _TF32_TOLERANCE if precision == "fp32" and target != "cpu" else _TOLERANCES[precision]


def input_sets_needed(outputs: Outputs) -> int:
    """Return how many input sets give every output POOLED_VALUES values, judging by the outputs of one set."""
    return max((math.ceil(POOLED_VALUES / value.size) for value in outputs.values() if value.size), default=1)


def is_identical(first: Outputs, second: Outputs) -> bool:
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def constant_output_error(name: str, actual: Sequence[Outputs], reference: Sequence[Outputs]) -> float | None:
    """Return the output's error if it is the same for every input set although the reference's clearly varies.

    A loose limit would otherwise pass a subject that ignores its inputs, on a model whose answers lie close together.
    """
    count = min(len(actual), len(reference))
    if count < MIN_INPUT_SETS or any(name not in outputs for outputs in actual):
        return None
    if not all(np.array_equal(outputs[name], actual[0][name], equal_nan=True) for outputs in actual[1:]):
        return None
    try:
        pairs = _paired(name, actual[:count], reference[:count])
        first, later = _output_error(pairs[:1]), _output_error(pairs[1:])
        change = _output_error([(pairs[0][1], want) for _, want in pairs[1:]])
    except _Incomparable:
        return None
    return later if change > max(_VISIBLE_CHANGE, 2 * first) else None


def check_accuracy(actual: Sequence[Outputs], reference: Sequence[Outputs], limit: float) -> Accuracy:
    """Compare each of the reference's outputs, and ignore any others. Each sequence has an item for each input set."""
    if not reference or len(actual) != len(reference):
        raise ValueError(f"Cannot compare the outputs of {len(actual)} input sets with those of {len(reference)}.")
    return Accuracy(tuple(compare_output(name, actual, reference) for name in reference[0]), limit)


def compare_output(name: str, actual: Sequence[Outputs], reference: Sequence[Outputs]) -> OutputComparison:
    """Measure one output's error, pooled over all the input sets.

    For floating-point values it is RMS(actual - reference) / RMS(reference), or the plain RMS where the reference is
    all zeros. For integers, booleans and strings it is the fraction of values that differ. A KV cache is mostly a copy
    of the past, which would hide a wrong step, so its newest token is also measured alone.
    """
    try:
        pairs = _paired(name, actual, reference)
        newest = [_newest_token(got, want) for got, want in pairs if _is_kv_cache(name, want)]
        return OutputComparison(name, error=max(_output_error(pairs), _NEWEST_TOKEN_WEIGHT * _output_error(newest)))
    except _Incomparable as problem:
        return OutputComparison(name, problem=str(problem))


def _paired(name: str, actual: Sequence[Outputs], reference: Sequence[Outputs]) -> list[tuple[np.ndarray, np.ndarray]]:
    if any(name not in outputs for outputs in actual):
        raise _Incomparable("is missing")
    pairs = [(np.asarray(got[name]), np.asarray(want[name])) for got, want in zip(actual, reference, strict=True)]
    for got, want in pairs:
        if got.shape != want.shape:
            raise _Incomparable(f"has shape {got.shape}, but the reference has {want.shape}")
    return pairs


def _is_kv_cache(name: str, value: np.ndarray) -> bool:
    """Its last axes are heads, positions and the head size. One rounding would fail a single token of integers."""
    return name.startswith(_KV_CACHE_PREFIXES) and value.ndim >= 4 and value.size > 0 and value.dtype.kind == "f"


def _newest_token(got: np.ndarray, want: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take each sequence's last position at which the reference is not zero, since a cache may have room to spare."""
    is_filled = want.any(axis=-1, keepdims=True)
    last = want.shape[-2] - 1 - np.flip(is_filled, axis=-2).argmax(axis=-2, keepdims=True)
    return np.take_along_axis(got, last, axis=-2), np.take_along_axis(want, last, axis=-2)


def _output_error(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    size = sum(want.size for _, want in pairs)
    if size == 0:
        return 0.0
    if pairs[0][1].dtype.kind in _EXACT_KINDS:
        return sum(int(np.count_nonzero(got != want)) for got, want in pairs) / size
    return _relative_rms(pairs)


def _relative_rms(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """Measure masked logits apart from the other values, which their huge magnitude would otherwise drown out."""
    plain, masked, levels = np.zeros(3), np.zeros(3), []
    with np.errstate(over="ignore"):
        for got, want in _finite_chunks(pairs):
            if (low := want <= _MASK_THRESHOLD).any():
                masked += _sums(got[low], want[low])
                levels += [want[low].min(), want[low].max()]
                got, want = got[~low], want[~low]
            plain += _sums(got, want)
    is_masked = levels and min(levels) > 1.01 * max(levels)
    parts = [part.tolist() for part in ((plain, masked) if is_masked else (plain + masked,)) if part[2]]
    if not parts:
        raise _Incomparable("cannot be checked: the reference holds only NaN or infinity for these inputs")
    error = max(math.sqrt(noise / (signal or count)) for noise, signal, count in parts)
    if not math.isfinite(error):
        raise _Incomparable("is too far from the reference to measure")
    return error


def _sums(got: np.ndarray, want: np.ndarray) -> tuple[float, float, int]:
    """Return the sum of the squared errors, the sum of the squared reference values, and their count."""
    return np.square(got - want).sum(), np.square(want).sum(), want.size


def _finite_chunks(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield matching float64 chunks of both arrays without their NaNs and infinities, on which they must agree."""
    for actual, reference in pairs:
        actual, reference = actual.reshape(-1), reference.reshape(-1)
        for start in range(0, reference.size, _CHUNK):
            got = actual[start : start + _CHUNK].astype(np.float64)
            want = reference[start : start + _CHUNK].astype(np.float64)
            finite = np.isfinite(want)
            if (finite & ~np.isfinite(got)).any():
                raise _Incomparable("has NaN or infinity where the reference is finite")
            if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
                raise _Incomparable("differs where the reference has NaN or infinity")
            yield got[finite], want[finite]
