"""Emits the two primitives of a KV cache, for the operators that write one or attend to one."""

import math

import numpy as np

from compiler.dtypes import FLOAT32, INT32, INT64, compute_dtype
from compiler.graph.formula import Term
from compiler.graph.graph import Value
from compiler.graph.primitives import CachedAttention, CacheWrite
from compiler.importer.builder import Builder, iota, require


def overflow_problem(capacity: int) -> str:
    """Describe a length or a position that `check_bounds` refuses."""
    return f"a sequence does not fit the KV cache, whose capacity is {capacity}"


def write_cache(b: Builder, cache: Value, update: Value, starts: Value) -> Value:
    """Write [batch, heads, tokens, depth] into a cache, from each sequence's start on. The caller checks the starts."""
    fits = cache.rank == update.rank == 4 and all(cache.shape[axis] == update.shape[axis] for axis in (0, 1, 3))
    require(fits, f"its update {update.shape} does not fit its cache {cache.shape}")
    require(cache.dtype == update.dtype, f"its cache is {cache.dtype}, but its update is {update.dtype}")
    if not update.size:
        return cache
    return b.emit(CacheWrite(), [cache, update, _per_sequence(b, starts, cache)], cache.shape, cache.dtype)


def attend_to_cache(
    b: Builder,
    op: CachedAttention,
    queries: Value,
    keys: Value,
    values: Value,
    starts: Value,
    lengths: Value,
    bias: Value | None = None,
    sinks: Value | None = None,
) -> Value:
    """Attend from [batch, heads, tokens, depth] to the first `lengths` keys. The caller checks the lengths.

    `bias` is added to the scores, and `sinks` are one more score for each head, of a key with no value. The primitive
    has neither, so with them the work follows the capacity.
    """
    fits = queries.rank == keys.rank == 4 and keys.shape == values.shape and keys.shape[::3] == queries.shape[::3]
    fits = fits and keys.shape[1] > 0 and queries.shape[1] % keys.shape[1] == 0
    require(fits, f"its queries {queries.shape}, keys {keys.shape} and values {values.shape} do not fit each other")
    for x in (queries, keys, values):
        if compute_dtype(x.dtype) != FLOAT32:
            raise NotImplementedError(f"{x.dtype} inputs")
    starts, lengths = (_per_sequence(b, numbers, keys) for numbers in (starts, lengths))
    if not (bias or sinks):
        return b.emit(op, [queries, keys, values, starts, lengths], queries.shape, queries.dtype)
    (batch, heads, tokens, depth), kv_heads = queries.shape, keys.shape[1]
    grouped = b.reshape(queries, (batch, kv_heads, heads // kv_heads * tokens, depth))
    scores = b.matmul(b.cast(grouped, FLOAT32), b.move(b.cast(keys, FLOAT32), 3, 2))
    weights = _weights(b, op, b.reshape(scores, (*queries.shape[:3], keys.shape[2])), starts, lengths, bias, sinks)
    mix = b.matmul(b.reshape(weights, scores.shape), b.cast(zero_past_lengths(b, values, lengths), FLOAT32))
    return b.reshape(b.cast(mix, queries.dtype), queries.shape)


def join_heads(b: Builder, mix: Value) -> Value:
    """Turn [batch, heads, tokens, depth] into [batch, tokens, hidden], by which a report knows the kernel's output."""
    batch, heads, tokens, depth = mix.shape
    joined = b.reshape(b.move(mix, 1, 2), (batch, tokens, heads * depth))
    mix.parts = [joined]
    return joined


def zero_past_lengths(b: Builder, cache: Value, lengths: Value) -> Value:
    """Clear the positions, on the last axis but one, that hold no token. A weight of 0 would not hide a NaN there."""
    positions, lengths = iota(cache.shape, cache.rank - 2), b.along(lengths, 0, cache)
    return b.map(lambda x, position, length: (position < length.cast(INT64)).where(x, 0), cache, positions, lengths)


def _weights(
    b: Builder,
    op: CachedAttention,
    scores: Value,
    starts: Value,
    lengths: Value,
    bias: Value | None,
    sinks: Value | None,
) -> Value:
    """Return the softmax of [batch, heads, tokens, capacity] over the keys that each query sees."""

    def softmax(score: Term, bias: Term, sink: Term, key: Term, token: Term, start: Term, length: Term) -> Term:
        score = (score * (op.scale / op.softcap)).apply("tanh") * op.softcap if op.softcap else score * op.scale
        distance, is_seen = start.cast(INT64) + token - key, key < length.cast(INT64)
        if op.is_causal:
            is_seen &= distance.like(-1) < distance
        if op.window:
            is_seen &= distance < op.window
        score = is_seen.where(score + bias, -math.inf)
        largest = score.reduce("max").apply("max", sink)
        weight = (score - largest).apply("exp")
        return is_seen.where(weight / (weight.reduce("add") + (sink - largest).apply("exp")), 0)

    bias = bias or Value.of(np.zeros((), FLOAT32))
    require(b.expand(bias, scores.shape).shape == scores.shape, f"its bias {bias.shape} is larger than its scores")
    sinks = b.along(sinks, 1, scores) if sinks else Value.of(np.array(-math.inf, FLOAT32))
    extents = (b.along(numbers, 0, scores) for numbers in (starts, lengths))
    return b.map(softmax, scores, bias, sinks, iota(scores.shape, 3), iota(scores.shape, 2), *extents, axes=[3])


def _per_sequence(b: Builder, numbers: Value, cache: Value) -> Value:
    require(numbers.shape == cache.shape[:1], f"it needs one position for each of {cache.shape[0]} sequences")
    return b.cast(numbers, INT32)
