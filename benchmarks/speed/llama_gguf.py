"""Converts the zoo's Llama to llama.cpp's GGUF format, weight for weight: int4 becomes q4_0, which holds the same."""

from pathlib import Path

import gguf
import numpy as np
import onnx

from runners.zoo.feeds import LLAMA_1B
from runners.zoo.llama_genai import EPSILON, ROTARY_BASE, rotary_frequencies

PRODUCTS = {"attn_output": "attn.o_proj"} | {f"ffn_{name}": f"mlp.{name}_proj" for name in ("gate", "up", "down")}
NORMS = {"attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm"}
DEPTH = LLAMA_1B.head_width
PAIRED = np.arange(DEPTH).reshape(2, -1).T.ravel()  # llama.cpp rotates neighbours, where the zoo rotates two halves


def write_gguf(model: Path, path: Path) -> None:
    stored = onnx.load(model, load_external_data=False).graph.initializer
    tensors = {each.name: onnx.numpy_helper.to_array(each, str(model.parent)) for each in stored}
    writer, key_width = gguf.GGUFWriter(path, "llama"), LLAMA_1B.key_heads * DEPTH

    def add(name: str, data: np.ndarray) -> None:
        kind = gguf.GGMLQuantizationType.Q4_0 if data.dtype == np.uint8 else None
        writer.add_tensor(f"{name}.weight", data.astype(np.float32) if data.ndim == 1 else data, raw_dtype=kind)

    def matrix(scope: str) -> np.ndarray:
        name = f"{scope}.MatMul.weight"
        return tensors[name].T if name in tensors else _q4_0(tensors[f"{name}_Q4"], tensors[f"{name}_scales"])

    add("token_embd", matrix("lm_head"))
    add("output_norm", tensors[f"model.layers.{LLAMA_1B.layers}.final_norm_layernorm.weight"])
    add("rope_freqs", ROTARY_BASE ** -np.linspace(0, 1, DEPTH // 2, endpoint=False) / rotary_frequencies(DEPTH // 2))
    for layer in range(LLAMA_1B.layers):
        scope = f"model.layers.{layer}"
        queries, keys, values = np.split(matrix(f"{scope}.attn.qkv_proj"), [-2 * key_width, -key_width])
        for name, rows in ("attn_q", queries), ("attn_k", keys):
            add(f"blk.{layer}.{name}", rows.reshape(-1, DEPTH, rows.shape[1])[:, PAIRED].reshape(rows.shape))
        add(f"blk.{layer}.attn_v", values)
        for name, ours in PRODUCTS.items():
            add(f"blk.{layer}.{name}", matrix(f"{scope}.{ours}"))
        for name, ours in NORMS.items():
            add(f"blk.{layer}.{name}", tensors[f"{scope}.{ours}.weight"])
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(LLAMA_1B.words)
    writer.add_context_length(len(tensors["cos_cache"]))
    writer.add_embedding_length(len(queries))
    writer.add_feed_forward_length(len(matrix("model.layers.0.mlp.up_proj")))
    writer.add_block_count(LLAMA_1B.layers)
    writer.add_head_count(len(queries) // DEPTH)
    writer.add_head_count_kv(LLAMA_1B.key_heads)
    writer.add_layer_norm_rms_eps(EPSILON)
    writer.add_rope_freq_base(ROTARY_BASE)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _q4_0(packed: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """A block is its float16 scale and then 16 bytes, each of which holds level i and level i + 16."""
    low, high = np.split(np.stack([packed & 15, packed >> 4], -1).reshape(*scales.shape, -1), 2, -1)
    return np.concatenate([scales[..., None].view(np.uint8), low | high << 4], -1).reshape(len(packed), -1)
