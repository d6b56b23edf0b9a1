"""Lowers onnxruntime's GroupQueryAttention: rotary embedding, two writes to a KV cache, and attention over it.

A `present` is as long as its `past`, and then shares its buffer, unless a constant `total_sequence_length` is longer.
Each sequence's new tokens end at its own length. A sequence that is shorter than the tokens starts at 0, and the rest
of them are padding.
"""

import math

import numpy as np

from compiler.dtypes import INT32, INT64
from compiler.graph.formula import Term
from compiler.graph.graph import Value
from compiler.graph.primitives import CachedAttention
from compiler.importer.builder import Builder, iota, require, require_choice
from compiler.importer.kv_cache import attend_to_cache, join_heads, overflow_problem, write_cache
from compiler.importer.operators.gathers import check_bounds
from compiler.importer.operators.rotary import rotate
from compiler.importer.registry import MICROSOFT, operator


@operator("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    b: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: Value,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    /,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_quant_type: str = "NONE",
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0,
    v_quant_type: str = "NONE",
) -> list[Value]:
    unsupported = {
        "a quantised cache": k_scale or v_scale or {k_quant_type, v_quant_type} != {"NONE"},
        "a cache that evicts": sliding_window_cache,
        "normalised queries and keys": q_norm_weight or k_norm_weight,
        "scores as an output": qk_output,
    }
    if refused := [name for name, is_used in unsupported.items() if is_used]:
        raise NotImplementedError(" and ".join(refused))
    require_choice("causal", causal, (0, 1))
    require(local_window_size == -1 or (causal and local_window_size > 0), f"its window is {local_window_size}")
    queries, keys, values = _split_heads(b, query, key, value, num_heads, kv_num_heads)
    batch, tokens, _, depth = queries.shape

    require(bool(past_key) == bool(past_value), "it has only one of past_key and past_value")
    no_past = Value.of(np.zeros((batch, kv_num_heads, 0, depth), query.dtype))
    past_key, past_value = past_key or no_past, past_value or no_past
    fits = past_key.rank == 4 and past_key.shape == past_value.shape
    require(fits, f"its pasts {past_key.shape} and {past_value.shape} are not both [batch, heads, length, depth]")
    past = past_key.shape[2]
    capacity = _capacity(b, total_sequence_length, past, tokens)
    starts, lengths = b.shared(_extents, seqlens_k, query_seqlens, batch, tokens, past, capacity)
    if not query_seqlens and capacity > tokens:
        b.shared(_check_first_prompt, lengths, total_sequence_length, tokens)

    if do_rotary == 1:
        if not (cos_cache and sin_cache):
            raise ValueError("it has do_rotary without cos_cache and sin_cache")
        if position_ids:
            positions = b.shared(_given_positions, position_ids, total_sequence_length, query_seqlens, tokens)
        else:
            positions = b.shared(_positions, starts, lengths if query_seqlens else None, tokens)
        queries, keys = (
            rotate(b, x, positions, cos_cache, sin_cache, rotary_interleaved == 1) for x in (queries, keys)
        )
    presents = [
        write_cache(b, b.pad(cache, 2, 0, capacity - past, 0) if capacity > past else cache, b.move(new, 1, 2), starts)
        for cache, new in ((past_key, keys), (past_value, values))
    ]
    op = CachedAttention(scale or 1 / math.sqrt(depth), causal == 1, max(local_window_size, 0), max(softcap, 0.0))
    if attention_bias:
        require(attention_bias.rank == 4, f"its attention_bias {attention_bias.shape} does not have 4 axes")
        attention_bias = b.pad(attention_bias, 3, 0, capacity - attention_bias.shape[3], 0)
    sinks = head_sink or (Value.of(np.zeros(num_heads, query.dtype)) if smooth_softmax == 1 else None)
    mix = attend_to_cache(
        b, op, b.move(queries, 1, 2), presents[0], presents[1], starts, lengths, attention_bias, sinks
    )
    return [join_heads(b, mix), *presents]


def _split_heads(
    b: Builder, query: Value, key: Value | None, value: Value | None, heads: int, kv_heads: int
) -> list[Value]:
    """Return the queries, keys and values as [batch, tokens, heads, depth]. With no key, the query packs them all."""
    require(heads > 0 and kv_heads > 0 and heads % kv_heads == 0, f"{heads} heads cannot share {kv_heads} kv heads")
    require(bool(key) == bool(value), "it has only one of key and value")
    count = heads if key else heads + 2 * kv_heads
    fits = query.rank == 3 and query.size and query.shape[2] % count == 0
    require(fits, f"its query {query.shape} is not [batch, tokens, hidden] with {count} heads")
    batch, tokens, depth = *query.shape[:2], query.shape[2] // count
    whole = b.reshape(query, (batch, tokens, count, depth))
    if not (key and value):
        ends = heads, heads + kv_heads, count
        return [b.slice(whole, {2: range(start, end)}) for start, end in zip((0, *ends), ends, strict=False)]
    if key.rank == 3 and key.shape[1] != tokens:
        raise NotImplementedError("more or fewer new keys than queries")
    fits = key.shape == value.shape == (batch, tokens, kv_heads * depth)
    require(fits, f"its key {key.shape} and value {value.shape} do not fit its query {query.shape}")
    return [whole, *(b.reshape(x, (batch, tokens, kv_heads, depth)) for x in (key, value))]


def _capacity(b: Builder, total: Value, past: int, tokens: int) -> int:
    """Return the length of the presents. It is a shape, so a total that only a run gives must fit the pasts."""
    require(total.size == 1, "its total_sequence_length is not one number")
    if total.data is None and past >= tokens:
        problem = f"{overflow_problem(past)} (a longer one needs total_sequence_length in `constants`)"
        check_bounds(b, total, tokens, past, problem)
        return past
    length = b.integer(total, "total_sequence_length")
    require(length >= tokens, f"its total_sequence_length of {length} is less than its {tokens} new tokens")
    return max(past, length)


def _extents(
    b: Builder, last: Value, counts: Value | None, batch: int, tokens: int, past: int, capacity: int
) -> tuple[Value, Value]:
    """Return the position of each sequence's first new token, and its length with them."""
    require(last.size == batch, f"its seqlens_k {last.shape} does not have one length for each of {batch} sequences")
    last, longest = b.reshape(last, (batch,)), min(capacity, past + tokens)
    check_bounds(b, last, 0, longest - 1, overflow_problem(longest))
    lengths = b.map(lambda last: last.cast(INT32) + 1, last)
    if not counts:
        return b.map(lambda last: (last.cast(INT32) + (1 - tokens)).apply("max", 0), last), lengths
    require(counts.shape == (batch,), f"its query_seqlens {counts.shape} does not fit {batch} sequences")
    check_bounds(b, counts, 0, tokens, "query_seqlens does not fit the new tokens")
    starts = b.map(lambda length, count: length - count.cast(INT32), lengths, counts)
    check_bounds(b, starts, 0, past, "the tokens before the new ones do not fit the past")
    return starts, lengths


def _check_first_prompt(b: Builder, lengths: Value, total: Value, tokens: int) -> None:
    """Refuse a sequence with a past beside a total that says there is none. onnxruntime would write it from 0."""
    if total.data is None:
        lengths = b.map(lambda length, total: total.apply("eq", tokens).where(length, 1), lengths, b.reshape(total, ()))
    elif total.data.item() != tokens:
        return
    check_bounds(b, lengths, 1, tokens, "a sequence is longer than total_sequence_length")


def _positions(b: Builder, starts: Value, limits: Value | None, tokens: int) -> Value:
    """Return each new token's position. With `limits`, padding stays below them, and so within the rotary tables."""
    starts = b.reshape(starts, (starts.size, 1))
    if tokens > 1:
        starts = b.map(lambda start, step: start + step.cast(INT32), starts, iota((1, tokens), 1))
    return b.map(lambda at, limit: at.apply("min", limit - 1), starts, b.along(limits, 0, starts)) if limits else starts


def _given_positions(b: Builder, given: Value, total: Value, counts: Value | None, tokens: int) -> Value:
    """Return `position_ids` as onnxruntime reads them: a first prompt counts up from their first element alone."""
    require(given.rank == 2 and given.size and given.shape[1] >= tokens, f"its position_ids {given.shape} do not fit")
    if given.shape[1] > tokens:
        raise NotImplementedError("more position_ids than tokens")
    if counts:
        return given

    def choose(own: Term, first: Term, step: Term, total: Term) -> Term:
        return total.apply("eq", tokens).where(first.cast(INT64) + step, own.cast(INT64))

    first = b.slice(given, {0: range(1), 1: range(1)})
    return b.map(choose, given, first, iota(given.shape, 1), b.reshape(total, ()), dtype=INT64)
