"""Runs a zoo row's step in llama.cpp, through its C library, from the row's own tokens and KV cache.

The library comes from llama-cpp-python, which pip builds for this processor: conda-forge's has nothing above SSE3.
The saved state follows src/llama-kv-cache.cpp at the version that cpu_decode.py names.
"""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_uint8
from pathlib import Path

import llama_cpp
import numpy as np

from benchmarks.speed.llama_gguf import PAIRED
from runners.zoo.feeds import LLAMA_1B

STATE_MAGIC = 0xAF143CD8
IGNORE_LOG = llama_cpp.llama_log_callback(lambda *_: None)


def build_features() -> str:
    return llama_cpp.llama_print_system_info().decode()


@contextmanager
def loaded_model(path: Path) -> Iterator[int]:
    """With its defaults, which repack q4_0 for the processor."""
    llama_cpp.llama_log_set(IGNORE_LOG, None)
    llama_cpp.llama_backend_init()
    if not (model := llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())):
        raise RuntimeError(f"llama.cpp cannot load {path}")
    try:
        yield model
    finally:
        llama_cpp.llama_model_free(model)


@contextmanager
def llama_cpp_step(
    model: int, inputs: dict[str, np.ndarray], threads: int, is_flash: bool
) -> Iterator[Callable[[], list[np.ndarray]]]:
    """The step gives the logits of each sequence's last token. `is_flash` turns on its flash attention."""
    tokens, settings = inputs["input_ids"], llama_cpp.llama_context_default_params()
    (sequences, new), lengths = tokens.shape, (inputs["attention_mask"].sum(1) - tokens.shape[1]).tolist()
    settings.n_ctx, settings.n_seq_max, settings.flash_attn_type = inputs["attention_mask"].size, sequences, is_flash
    settings.n_threads = settings.n_threads_batch = threads
    context, batch = llama_cpp.llama_init_from_model(model, settings), llama_cpp.llama_batch_init(tokens.size, 0, 1)
    for sequence, length in enumerate(lengths):
        state = _saved_state(inputs, sequence, length, is_flash) if length else b""
        data = (c_uint8 * len(state)).from_buffer_copy(state)
        if state and llama_cpp.llama_state_seq_set_data(context, data, len(state), sequence) != len(state):
            raise RuntimeError("llama.cpp refused the KV cache: its format of a saved state has changed")
    batch.n_tokens = tokens.size
    for i, ((sequence, number), token) in enumerate(np.ndenumerate(tokens)):
        batch.token[i], batch.pos[i], batch.logits[i] = token, lengths[sequence] + number, number == new - 1
        batch.n_seq_id[i], batch.seq_id[i][0] = 1, sequence

    def step() -> list[np.ndarray]:
        for sequence, length in enumerate(lengths):
            llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(context), sequence, length, -1)
        if status := llama_cpp.llama_decode(context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        return [np.ctypeslib.as_array(llama_cpp.llama_get_logits(context), (sequences, 1, LLAMA_1B.words))]

    try:
        yield step
    finally:
        llama_cpp.llama_batch_free(batch)
        llama_cpp.llama_free(context)


def _saved_state(inputs: dict[str, np.ndarray], sequence: int, length: int, is_flash: bool) -> bytes:
    """Each sequence has a stream of its own. Without flash attention, the values are stored transposed."""
    sequences, width = len(inputs["input_ids"]), LLAMA_1B.key_heads * LLAMA_1B.head_width
    parts = [struct.pack("<IiI", STATE_MAGIC, sequence, sequences), bytes(4 * sequence), struct.pack("<I", length)]
    parts += [struct.pack("<iIi", position, 1, sequence) for position in range(length)]
    parts.append(struct.pack("<IIII", not is_flash, LLAMA_1B.layers, 0, 0))  # neither keys nor values are rotated
    for kind in ("key", "value"):
        for layer in range(LLAMA_1B.layers):
            rows = inputs[f"past_key_values.{layer}.{kind}"][sequence, :, :length].swapaxes(0, 1)
            rows = (rows[..., PAIRED] if kind == "key" else rows).reshape(length, width)
            if kind == "key" or is_flash:
                parts += [struct.pack("<iQ", llama_cpp.GGML_TYPE_F16, width * rows.itemsize), rows.tobytes()]
            else:
                parts += [struct.pack("<iII", llama_cpp.GGML_TYPE_F16, rows.itemsize, width), rows.T.tobytes()]
    return b"".join([*parts, bytes(4 * (sequences - 1 - sequence))])
