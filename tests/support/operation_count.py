"""Counts a zoo row's work: its FLOPs, from its graph's shapes and with no model file, and a decode step's bytes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx

from runners.zoo import ZooRow
from runners.zoo.feeds import NextToken, Prompt
from runners.zoo.graph import GraphBuilder
from runners.zoo.kv_cache import NEW_TOKENS


class _WithoutWeights(GraphBuilder):
    """Weights become inputs of the same shapes, so that the largest model takes no time or memory."""

    def random(self, scope: str, name: str, shape: Sequence[int], std: float, mean: float = 0.0) -> np.ndarray:
        is_filter = len(shape) > 2 or math.prod(shape) < 10**6  # which the recipes scale by their own statistics
        return super().random(scope, name, shape, std, mean) if is_filter else np.broadcast_to(np.float32(1), shape)

    def weight(self, scope: str, name: str, values: np.ndarray) -> str:
        return self.input(self.parameter(scope, name), values.shape)


@dataclass(frozen=True)
class Outline:
    """A row's model for one sample or one prompt, without its weights' values."""

    model: onnx.ModelProto
    shapes: dict[str, list[int]]  # of every value
    weights: set[str]
    batch: int  # a prompt's tokens, and otherwise 1
    past: int  # tokens in the KV cache

    @property
    def parameters(self) -> int:
        """As PyTorch counts them, so without BatchNorm's running statistics."""
        norms = [node for node in self.model.graph.node if node.op_type == "BatchNormalization"]
        statistics = {name for node in norms for name in node.input[3:]}
        return sum(math.prod(self.shapes[name]) for name in self.weights - statistics)

    @property
    def gigaflops(self) -> float:
        return sum(2 * self._multiply_adds(node) for node in self.model.graph.node) / 1e9 / self.batch

    def _multiply_adds(self, node: onnx.NodeProto) -> int:
        x, weights, recurrent, *_ = (*(self.shapes.get(name, []) for name in node.input), [], [], [])
        match node.op_type:
            case "Conv":
                return math.prod(self.shapes[node.output[0]]) * math.prod(weights[1:])
            case "ConvTranspose":
                return math.prod(x) * math.prod(weights[1:])
            case "Gemm" | "MatMul":
                return math.prod(self.shapes[node.output[0]]) * x[-1]
            case "GroupQueryAttention":
                return 2 * math.prod(self.shapes[node.output[0]]) * (self.past + self.batch)
            case "GRU" | "LSTM":
                return x[0] * (math.prod(weights) + math.prod(recurrent))
        return 0


def outline(row: ZooRow) -> Outline:
    """The shapes come from onnx's own strict inference. An int4 model is outlined before it is quantised."""
    recipe, feed = row.recipe, row.recipe.feeds[0]
    batch = row.cpu_batch if isinstance(feed, Prompt) else 1
    fed, sizes = row.input_shapes(batch), {NEW_TOKENS: batch}
    builder = _WithoutWeights(recipe.function, recipe.dtype, recipe.opset, recipe.tensorflow, None)
    getattr(import_module(f"runners.zoo.{recipe.family}"), recipe.function.removesuffix("_int4"))(builder)
    for value in builder.model.graph.input:
        for dimension, size in zip(value.type.tensor_type.shape.dim, fed.get(value.name, ()), strict=False):
            assert dimension.dim_param or dimension.dim_value == size
            sizes[dimension.dim_param] = size
            dimension.dim_value = size
    for value in builder.model.graph.value_info:
        for dimension in value.type.tensor_type.shape.dim:
            dimension.dim_value = dimension.dim_value or sizes[dimension.dim_param]
    graph = onnx.shape_inference.infer_shapes(builder.model, strict_mode=True, data_prop=True).graph
    values = [*graph.input, *graph.value_info, *graph.output]
    shapes = {value.name: [size.dim_value for size in value.type.tensor_type.shape.dim] for value in values}
    past = feed.past if isinstance(feed, NextToken) else 0
    return Outline(builder.model, shapes, {value.name for value in graph.input} - set(fed), batch, past)


def gigaflops(row: ZooRow) -> float:
    """Of the convolutions and matrix products. A multiply-add counts 2, and causal attention counts in full."""
    return outline(row).gigaflops


def streamed_bytes(model: Path, inputs: dict[str, np.ndarray]) -> int:
    """What a decode step must read: every weight but the rotary tables, and the keys and values that are in use."""
    weights = (
        math.prod(each.dims) * onnx.helper.tensor_dtype_to_np_dtype(each.data_type).itemsize
        for each in onnx.load(model, load_external_data=False).graph.initializer
        if not each.name.endswith("_cache")
    )
    past, cross = (sum(x.nbytes for name, x in inputs.items() if name.startswith(kind)) for kind in ("past", "cross"))
    return int(sum(weights) + past * inputs["attention_mask"].mean() + cross)
