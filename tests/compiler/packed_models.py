"""Builds models with block-quantised weights, as arguments for the `check` fixture."""

import numpy as np

from tests.compiler.models import integers


def scales(shape, dtype=np.float32, seed=2):
    """Return scales of both signs, as symmetric quantisers write them."""
    rng = np.random.default_rng(seed)
    return (rng.uniform(0.005, 0.02, shape) * rng.choice([-1, 1], shape)).astype(dtype)


def n_bits(depth, columns, bits=4, block=32, zeros=None, bias=False, dtype=np.float32, name="y", x="x", seed=0):
    """Return a MatMulNBits node and its constants. `zeros` is None, "packed" or "float". The padding is random too."""
    blocks = -(-depth // block)
    constants = {
        "w": integers((columns, blocks, block * bits // 8), np.uint8, seed),
        "s": scales((columns, blocks), dtype, seed),
    }
    if zeros == "packed":
        constants["z"] = integers((columns, -(-blocks * bits // 8)), np.uint8, seed + 1)
    elif zeros == "float":
        constants["z"] = np.random.default_rng(seed).uniform(0, 2**bits, (columns, blocks)).astype(dtype)
    if bias:
        constants["b"] = scales(columns, dtype, seed + 1) * 50
    inputs = ", ".join(f"{name}_{each}" if each in constants else '""' for each in "wszgb")
    node = f"{name} = com.microsoft.MatMulNBits<K={depth}, N={columns}, bits={bits}, block_size={block}>({x}, {inputs})"
    return node, {f"{name}_{each}": array for each, array in constants.items()}


def by_formula(x, constants, bits, block):
    """Compute MatMulNBits in float64 from its definition, for the formats that onnxruntime has no kernel for."""
    packed = constants["y_w"]
    whole = packed if bits == 8 else np.stack([packed % 16, packed // 16], -1).reshape(len(packed), -1, block)
    zeros = constants["y_z"][..., None] if "y_z" in constants else 2 ** (bits - 1)
    weights = ((whole.astype(float) - zeros) * constants["y_s"][..., None]).reshape(len(packed), -1)
    return x @ weights[:, : x.shape[-1]].T
