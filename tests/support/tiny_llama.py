"""Builds a tiny model with the builder of the zoo's Llama rows."""

from pathlib import Path

import onnx

from runners.zoo.feeds import CachedDecoder
from runners.zoo.graph import GraphBuilder
from runners.zoo.llama_genai import Llama, LlamaBuilder

TINY = CachedDecoder(words=320, layers=3, key_heads=2, head_width=64, dtype="float16")


def write_tiny_llama(path: Path, is_int4: bool) -> Path:
    graph = GraphBuilder("tiny_llama", TINY.dtype, opset=21, tensorflow=False, data=None)
    LlamaBuilder(graph, Llama(TINY, heads=4, inner_width=512, positions=2112), is_int4).build()
    onnx.save(graph.model, path)
    return path
