"""Stands in for your exporter: writes models/ranker.onnx, twenty dense layers with seeded weights.

With --unfolded, the inputs' rotation stays a node of its own instead of being folded into the first layer's weights.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, DEPTH = 256, 20

random = np.random.default_rng(0)
rotation = np.linalg.qr(random.standard_normal((WIDTH, WIDTH)))[0]
weights = {f"dense{n}": random.standard_normal((WIDTH, WIDTH)) * (2 / WIDTH) ** 0.5 for n in range(DEPTH)}
if "--unfolded" in sys.argv:
    weights = {"rotate": rotation} | weights
else:
    weights["dense0"] = rotation @ weights["dense0"]

nodes, value = [], "x"
for name in weights:
    nodes.append(helper.make_node("MatMul", [value, f"{name}.weight"], [value := f"{name}.out"], name))
    if name != "rotate":
        nodes.append(helper.make_node("Relu", [value], [value := f"{name}.relu"], f"{name}_relu"))
graph = helper.make_graph(
    nodes,
    "ranker",
    [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", WIDTH])],
    [helper.make_tensor_value_info(value, TensorProto.FLOAT, ["batch", WIDTH])],
    [numpy_helper.from_array(weight.astype(np.float32), f"{name}.weight") for name, weight in weights.items()],
)
Path("models").mkdir(exist_ok=True)
onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), "models/ranker.onnx")
