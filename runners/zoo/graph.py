"""Writes an ONNX graph node by node, with seeded weights."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

_OPSET = 17
_IR_VERSION = 8  # the one released with opset 17


def seeded(name: str, shape: Sequence[int], std: float, mean: float = 0.0) -> np.ndarray:
    """Uniform float32 values that depend only on the arguments: no BLAS or libm, so the same on any machine."""
    values = np.random.default_rng(zlib.crc32(name.encode())).random(tuple(shape), dtype=np.float32)
    values -= 0.5
    values *= std * math.sqrt(12)
    values += mean
    return values


class Graph:
    """A model under construction. Values are passed around by name; floats are stored as `dtype`."""

    def __init__(self, name: str, dtype: DTypeLike = np.float32, output_suffix: str = "_output_0") -> None:
        """The default `output_suffix` is PyTorch's; tf2onnx's is ":0"."""
        self.dtype = np.dtype(dtype)
        self.element_type = helper.np_dtype_to_tensor_dtype(self.dtype)
        self._output_suffix = output_suffix
        self._node_names: set[str] = set()
        self.model = helper.make_model(
            helper.make_graph([], name, [], []),
            producer_name="pacebot",
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
        )

    def input(self, name: str, sample_shape: Sequence[int], dtype: DTypeLike | None = None) -> str:
        self.model.graph.input.append(_batched(name, sample_shape, np.dtype(dtype or self.dtype)))
        return name

    def output(self, value: str, name: str, sample_shape: Sequence[int]) -> str:
        """Rename `value`, which no node may have read yet, and make it an output."""
        producer = next(node for node in reversed(self.model.graph.node) if value in node.output)
        producer.output[list(producer.output).index(value)] = name
        self.model.graph.output.append(_batched(name, sample_shape, self.dtype))
        return name

    def weight(self, name: str, values: np.ndarray) -> str:
        self.model.graph.initializer.append(numpy_helper.from_array(values.astype(self.dtype, copy=False), name))
        return name

    def constant(self, scope: str, value: ArrayLike) -> str:
        """A Constant node: int64 for integers, the graph's type for floats."""
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else self.dtype)
        return self.op(scope, "Constant", value=numpy_helper.from_array(array))

    def op(self, scope: str, op_type: str, *inputs: str, **attributes: Any) -> str:
        """A node named as PyTorch names it: scope/Add, then scope/Add_1, and so on."""
        name, repeats = f"{scope}/{op_type}", 0
        while name in self._node_names:
            repeats += 1
            name = f"{scope}/{op_type}_{repeats}"
        return self.node(name, op_type, *inputs, **attributes)

    def node(self, name: str, op_type: str, *inputs: str, **attributes: Any) -> str:
        """A node with exactly this name. Returns its output."""
        self._node_names.add(name)
        output = name + self._output_suffix
        self.model.graph.node.append(helper.make_node(op_type, inputs, [output], name, **attributes))
        return output


def parameter(scope: str, name: str) -> str:
    """PyTorch's name for a module's parameter: ("/layer1/layer1.0/conv1", "weight") gives layer1.0.conv1.weight."""
    parts = scope.strip("/").split("/")
    children = [*parts[1:], name]
    kept = [part for part, child in zip(parts, children, strict=True) if not child.startswith(f"{part}.")]
    return ".".join([*kept, name])


def _batched(name: str, sample_shape: Sequence[int], dtype: np.dtype) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), ["batch", *sample_shape])
