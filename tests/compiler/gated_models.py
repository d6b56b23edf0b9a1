"""Builds the feed-forward block of a Llama: a normalisation, a gated linear unit (SwiGLU), and a residual."""

import numpy as np

from tests.compiler.models import arrays
from tests.compiler.packed_models import n_bits


def layer(name, x, depth, columns, seed, formats):
    """Return a product and its constants. They are packed, unless `formats` is None."""
    if formats is not None:
        return n_bits(depth, columns, dtype=np.float16, name=name, x=x, seed=seed, **formats)
    weights = np.random.default_rng(seed).standard_normal((depth, columns)) / np.sqrt(depth)
    return f"{name} = MatMul({x}, {name}_w)", {f"{name}_w": weights.astype(np.float16)}


def feed_forward(rows, width, hidden, formats=None):
    """Return `check`'s arguments, in float16."""
    (gate, a), (up, b), (down, c) = (
        layer(*each, seed, formats)
        for seed, each in enumerate([("g", "n", width, hidden), ("u", "n", width, hidden), ("d", "h", hidden, width)])
    )
    body = f"""n = LayerNormalization(x, gain) {gate} {up} biased = Add(g, bias) s = Sigmoid(biased)
        silu = Mul(biased, s) h = Mul(silu, u) {down} y = Add(d, x)"""
    x, gain, bias = (x.astype(np.float16) for x in arrays({"x": (rows, width), "g": (width,), "b": (hidden,)}).values())
    return body, {"x": x}, a | b | c | {"gain": gain / 4, "bias": bias}
