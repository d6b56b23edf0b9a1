"""Builds an ONNX graph node by node, with seeded weights and the node names that a real exporter would give."""

import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

_OLDEST_IR_VERSION = 8  # the one released with opset 17
_SMALLEST_EXTERNAL = 1 << 16  # bytes
_PAGE = 4096  # ONNX asks for external tensors to start on one, so that they can be mapped
_TENSORFLOW_NAMES = {
    "AveragePool": "AvgPool",
    "BatchNormalization": "FusedBatchNorm",
    "Clip": "Relu6",
    "Concat": "concat",
    "Conv": "Conv2D",
}
Dimensions = Sequence[int | str]
BATCH = "batch"


def seeded(name: str, shape: Sequence[int], std: float, mean: float = 0.0) -> np.ndarray:
    """Uniform float32 values that depend only on the arguments: no BLAS or libm, so the same on any machine."""
    values = np.random.default_rng(zlib.crc32(name.encode())).random(tuple(shape), dtype=np.float32)
    values -= 0.5
    values *= std * math.sqrt(12)
    values += mean
    return values


class GraphBuilder:
    """A model under construction. Values are passed around by name; floats are stored as `dtype`."""

    def __init__(self, name: str, dtype: DTypeLike, opset: int, tensorflow: bool, data: BinaryIO | None) -> None:
        """Names follow PyTorch's exporter, or tf2onnx. With a `data` file, large weights go straight into it."""
        self.dtype, self.tensorflow = np.dtype(dtype), tensorflow
        self.element_type = helper.np_dtype_to_tensor_dtype(self.dtype)
        self._data = data
        self._node_names: set[str] = set()
        imports = [helper.make_opsetid("", opset)]
        self.model = helper.make_model(
            helper.make_graph([], name, [], []),
            producer_name="pacebot",
            ir_version=max(helper.find_min_ir_version_for(imports), _OLDEST_IR_VERSION),
            opset_imports=imports,
        )

    def input(self, name: str, shape: Dimensions, dtype: DTypeLike | None = None) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype))
        self.model.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, value: str, name: str, shape: Dimensions) -> str:
        """Rename `value`, which no node may have read yet, and make it an output."""
        producer = next(node for node in reversed(self.model.graph.node) if value in node.output)
        producer.output[list(producer.output).index(value)] = name
        self.model.graph.output.append(helper.make_tensor_value_info(name, self.element_type, shape))
        return name

    def declare(self, value: str, shape: Dimensions) -> str:
        """Record the shape of a float value that ONNX cannot infer, because its operator is not a standard one."""
        self.model.graph.value_info.append(helper.make_tensor_value_info(value, self.element_type, shape))
        return value

    def parameter(self, scope: str, name: str) -> str:
        """Names a weight as PyTorch does: ("/layer1/layer1.0/conv1", "weight") gives layer1.0.conv1.weight."""
        if self.tensorflow:
            return f"{scope}/{name}"
        parts = scope.strip("/").split("/")
        children = [*parts[1:], name]
        kept = [part for part, child in zip(parts, children, strict=True) if not child.startswith(f"{part}.")]
        return ".".join([*kept, name])

    def random(self, scope: str, name: str, shape: Sequence[int], std: float, mean: float = 0.0) -> np.ndarray:
        return seeded(self.parameter(scope, name), shape, std, mean)

    def seeded_weight(self, scope: str, name: str, shape: Sequence[int], std: float, mean: float = 0.0) -> str:
        return self.weight(scope, name, self.random(scope, name, shape, std, mean))

    def weight(self, scope: str, name: str, values: np.ndarray) -> str:
        return self.initializer(self.parameter(scope, name), np.ascontiguousarray(values, self.dtype))

    def initializer(self, name: str, values: np.ndarray) -> str:
        """Store a contiguous array in its own type."""
        if not self._data or values.nbytes < _SMALLEST_EXTERNAL:
            self.model.graph.initializer.append(numpy_helper.from_array(values, name))
            return name
        self._data.write(bytes(-self._data.tell() % _PAGE))
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        tensor = self.model.graph.initializer.add(name=name, data_type=kind, dims=values.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        place = {"location": Path(self._data.name).name, "offset": self._data.tell(), "length": values.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self._data.write(values.data)
        return name

    def constant(self, scope: str, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        """A Constant node. Floats have the graph's type, unless another is given."""
        array = np.asarray(value)
        array = array.astype(dtype or (self.dtype if array.dtype.kind == "f" else array.dtype))
        return self.op(scope, "Constant", value=numpy_helper.from_array(array))

    def op(self, scope: str, op_type: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """Adds a node, named like scope/Add or scope/Add_1, and returns its output. Numbers become Constant nodes."""
        return self.op_with_outputs(1, scope, op_type, *inputs, **attributes)[0]

    def op_with_outputs(
        self, count: int, scope: str, op_type: str, *inputs: str | ArrayLike, label: str = "", **attributes: Any
    ) -> list[str]:
        label = label or (_TENSORFLOW_NAMES.get(op_type, op_type) if self.tensorflow else op_type)
        names = [x if isinstance(x, str) else self.constant(scope, x) for x in inputs]
        name, repeats = f"{scope}/{label}", 0
        while name in self._node_names:
            repeats += 1
            name = f"{scope}/{label}_{repeats}"
        self._node_names.add(name)
        if (domain := attributes.get("domain", "")) not in (each.domain for each in self.model.opset_import):
            self.model.opset_import.append(helper.make_opsetid(domain, 1))
        outputs = [f"{name}{':' if self.tensorflow else '_output_'}{number}" for number in range(count)]
        self.model.graph.node.append(helper.make_node(op_type, names, outputs, name, **attributes))
        return outputs
