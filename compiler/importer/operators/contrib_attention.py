"""Lowers onnxruntime's Attention and MultiHeadAttention to MatMul, Softmax, MatMul, which `fuse_attention` joins."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from compiler.dtypes import FLOAT32, INT32, INT64, INTEGERS
from compiler.graph.formula import Term, softmax
from compiler.graph.graph import Value
from compiler.importer.builder import Builder, check_shape, iota, require
from compiler.importer.operators.contrib_quantised import integer_product
from compiler.importer.operators.gathers import check_bounds
from compiler.importer.operators.products import multiply
from compiler.importer.registry import MICROSOFT, Integers, operator

LOWEST = float(np.finfo(FLOAT32).min)  # what onnxruntime's causal mask adds to a score
MASK_FILTER_VALUE = -10_000.0


def _split_heads(b: Builder, x: Value, count: int) -> Value:
    """Turn [batch, tokens, hidden] into [batch, heads, tokens, depth]."""
    require(x.rank == 3 and count > 0 and x.shape[2] % count == 0, f"the shape {x.shape} is not {count} heads")
    return b.move(b.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), 2, 1)


def _split_columns(b: Builder, x: Value, widths: Sequence[int]) -> list[Value]:
    fits = x.shape[-1:] == (sum(widths),) and len(widths) == 3 and min(widths) > 0
    require(fits, f"the shape {x.shape} does not hold queries, keys and values of the widths {list(widths)}")
    return [b.slice(x, {x.rank - 1: range(*ends)}) for ends in pairwise([0, *accumulate(widths)])]


def _padding(b: Builder, mask: Value, batch: int, queries: int, keys: int, fill: float) -> Value | None:
    """Return what a padding mask adds to the scores. It has a flag for each key, or each sequence's end and start."""
    require(mask.dtype in INTEGERS, f"its mask is {mask.dtype}")
    if mask.rank == 4:
        raise NotImplementedError("a mask of four axes")
    if mask.shape in ((1, 1), (batch, 1)):  # it treats all keys alike
        return None

    def penalty(is_visible: Term) -> Term:
        zero = is_visible.cast(FLOAT32).like(0)
        return is_visible.where(zero, fill)

    if mask.shape in ((batch, keys), (batch, queries, keys)):
        flags = b.reshape(mask, (batch, 1, queries if mask.rank == 3 else 1, keys))
        return b.map(lambda flag: penalty(flag.like(0) < flag), flags, dtype=FLOAT32)
    require(mask.shape in ((batch,), (2 * batch,), (3 * batch + 2,)), f"its mask {mask.shape} does not fit its input")
    check_bounds(b, mask, 0, np.iinfo(INT32).max)
    ends = b.reshape(b.slice(mask, {0: range(batch)}), (batch, 1, 1, 1))
    starts = Value.of(np.zeros((), INT64))
    if mask.size == 2 * batch:
        starts = b.reshape(b.slice(mask, {0: range(batch, 2 * batch)}), ends.shape)

    def between(key: Term, start: Term, end: Term) -> Term:
        return penalty(start.cast(INT64).apply("le", key) & (key < end.cast(INT64)))

    return b.map(between, iota([keys], 0), starts, ends, dtype=FLOAT32)


def _attend(
    b: Builder,
    heads: Sequence[Value],
    mask: Value | None,
    bias: Value | None,
    scale: float,
    fill: float,
    is_causal: bool,
) -> Value:
    """Attend with queries, keys and values of [batch, heads, tokens, depth]. The queries are the last tokens."""
    q, k, v = heads
    fits = q.rank == k.rank == v.rank == 4 and q.shape[:2] == k.shape[:2] and k.shape[:3] == v.shape[:3] and q.shape[3]
    require(fits, f"its queries {q.shape}, keys {k.shape} and values {v.shape} do not fit each other")
    (batch, count, queries, depth), keys = q.shape, k.shape[2]
    check_shape(shape := (batch, count, queries, keys))
    require(not bias or np.broadcast_shapes(bias.shape, shape) == shape, f"its attention bias does not fit {shape}")
    padding = _padding(b, mask, batch, queries, keys, fill) if mask else None
    causal = None
    if is_causal and queries > 1:
        visible = np.tri(queries, keys, keys - queries, bool)
        # Where padding is as low as the causal mask, onnxruntime gives a padded query the mean of all values.
        if padding and fill < LOWEST / 2:
            padding = b.map(lambda is_visible, x: is_visible.where(x, LOWEST), Value.of(visible), padding)
        else:
            causal = Value.of(np.where(visible, 0, LOWEST if bias else -np.inf).astype(FLOAT32))
    factor, added = scale or 1 / math.sqrt(depth), [x for x in (bias, padding, causal) if x]
    scores = b.map(lambda x, *others: sum(others, x * factor), b.matmul(q, b.move(k, 3, 2)), *added, dtype=FLOAT32)
    mixed = b.matmul(b.map(softmax, scores, axes=[3], dtype=v.dtype), v)
    return b.reshape(b.move(mixed, 1, 2), (batch, queries, count * v.shape[3]))


def _refuse_shared_buffer(is_shared: object) -> None:
    if is_shared:
        raise NotImplementedError("one buffer for past and present, which only GroupQueryAttention may have")


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    b: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    cache_indirection: Value | None = None,
    /,
    *,
    num_heads: int,
    mask_filter_value: float = MASK_FILTER_VALUE,
    scale: float = 0,
    unidirectional: int = 0,
) -> list[Value]:
    _refuse_shared_buffer(past_length or cache_indirection)
    parts = _unpacked(b, query, key, value)
    require(all(x.rank in (3, 4) for x in parts), f"it cannot take the shapes {[x.shape for x in parts]}")
    if bias:  # keys and values that come as heads are an earlier step's, and have theirs already
        widths = [x.shape[-1] * (num_heads if x.rank == 4 else 1) for x in parts]
        both = zip(parts, _split_columns(b, bias, widths), strict=True)
        parts = [x if x.rank == 4 else b.map(Term.__add__, x, own) for x, own in both]
    q, k, v = (
        _split_heads(b, parts[0], num_heads),
        *(x if x.rank == 4 else _split_heads(b, x, num_heads) for x in parts[1:]),
    )
    if unidirectional and q.shape[2] not in (1, k.shape[2]):
        raise NotImplementedError("unidirectional, with more or fewer new keys than queries")
    require(bool(past_key) == bool(past_value), "it needs both past keys and past values, or neither")
    if past_key and past_value:
        k, v = b.concat([past_key, k], 2), b.concat([past_value, v], 2)
    return [_attend(b, (q, k, v), mask, attention_bias, scale, mask_filter_value, unidirectional == 1), k, v]


def _unpacked(b: Builder, query: Value, key: Value | None, value: Value | None) -> list[Value]:
    """Return queries, keys and values. All three, or the last two, may come as [batch, tokens, heads, parts, depth]."""
    *parts, last = (x for x in (query, key, value) if x)
    if last.rank != 5:
        require(key and value, "it needs keys and values")
        return [*parts, last]
    batch, tokens, heads, count, depth = last.shape
    require(not value and len(parts) + count == 3, f"its packed input {last.shape} has the wrong number of parts")
    return [*parts, *(b.reshape(b.pick(last, 3, part), (batch, tokens, heads * depth)) for part in range(count))]


def _self_attention(
    b: Builder, projected: Value, widths: Sequence[int], count: int, past: Value | None
) -> tuple[list[Value], Value | None]:
    """Split a QKV projection into heads, after the past's. Return them, and the present if keys and values stack."""
    widths = widths or [projected.shape[-1] // 3] * 3
    q, k, v = (_split_heads(b, x, count) for x in _split_columns(b, projected, widths))
    if past:
        require(past.rank == 5 and past.shape[0] == 2, f"its past {past.shape} does not hold keys and values")
        present = b.concat([past, b.stack([k, v], 0)], 3)
        return [q, b.pick(present, 0, 0), b.pick(present, 0, 1)], present
    return [q, k, v], b.stack([k, v], 0) if k.shape == v.shape else None


@operator("Attention", domain=MICROSOFT)
def attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_length: Value | None = None,
    /,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = MASK_FILTER_VALUE,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Integers = (),
    rotary_embedding_dim: int = 0,  # concerns do_rotary alone
    scale: float = 0,
    unidirectional: int = 0,
) -> list[Value | None]:
    _refuse_shared_buffer(past_present_share_buffer or past_length)
    if do_rotary:
        raise NotImplementedError("do_rotary")
    projected = multiply(b, x, weights)
    if bias:
        projected = b.map(Term.__add__, projected, b.along(bias, projected.rank - 1, projected))
    heads, present = _self_attention(b, projected, qkv_hidden_sizes, num_heads, past)
    return [_attend(b, heads, mask, attention_bias, scale, mask_filter_value, unidirectional == 1), present]


@operator("QAttention", domain=MICROSOFT)
def quantised_attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weights_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weights_zero: Value | None = None,
    past: Value | None = None,
    /,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = MASK_FILTER_VALUE,
    past_present_share_buffer: int = 0,
    scale: float = 0,
    unidirectional: int = 0,
) -> list[Value | None]:
    _refuse_shared_buffer(past_present_share_buffer)
    if do_rotary:
        raise NotImplementedError("do_rotary")
    projected = integer_product(b, x, weights, x_scale, weights_scale, x_zero, weights_zero, bias)
    heads, present = _self_attention(b, projected, (), num_heads, past)
    return [_attend(b, heads, mask, None, scale, mask_filter_value, unidirectional == 1), present]


@operator("RelativePositionBias", domain=MICROSOFT)
def relative_position_bias(
    b: Builder, table: Value, queries: Value, keys: Value, /, *, max_distance: int, is_bidirectional: int = 0
) -> Value:
    """Look up T5's bias. Half of a direction's buckets hold one distance each, and the rest widen geometrically."""
    require(table.rank == 2, f"its table {table.shape} is not a matrix")
    (buckets, heads), length = table.shape, b.integer(queries, "length")
    require(length == b.integer(keys, "length"), "its queries and keys differ in length")
    check_shape((heads, length, length))
    count = buckets // 2 if is_bidirectional else buckets
    exact = count // 2
    require(0 < exact < max_distance, f"max_distance={max_distance} does not fit {buckets} buckets")
    ahead = np.arange(length) - np.arange(length)[:, None]
    distance = np.abs(ahead) if is_bidirectional else np.maximum(-ahead, 0)
    starts = [*range(1, exact), *np.geomspace(exact, max_distance, count - exact + 1)[:-1].round(9)]
    bucket = np.searchsorted(starts, distance, "right") + (count * (ahead > 0) if is_bidirectional else 0)
    by_head = b.reshape(table, (heads, buckets))  # it is stored by column
    return b.reshape(b.gather(by_head, Value.of(bucket), 1), (1, heads, length, length))
