"""Exposes the compiler's IR, options and machine code to `pacebot model` and `pacebot doctor`.

An installed Pacebot calls these functions in any checkout, so their names and signatures must not change.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict, fields
from inspect import signature
from typing import Any

import numpy as np

from compiler import api
from compiler.cache import Cache
from compiler.cpu.dot_products import dot_products
from compiler.cpu.runtime import describe
from compiler.graph.formula import Formula
from compiler.graph.graph import Graph, Node, Value
from compiler.pipeline import SWITCHES, stages
from compiler.runtime.program import Program

CODE_SUFFIXES = {"cpu": "o", "cuda": "cubin", "rocm": "hsaco"}
VECTOR_SETS = {"neon": "NEON", "avx512f": "AVX-512", "avx2": "AVX2", "avx": "AVX"}


def switches() -> list[str]:
    return SWITCHES


def cpu_instructions() -> dict[str, str]:
    """Name this processor's `arch`, and the instructions that kernels use for `vectors` and `dot_products`."""
    target = describe(None, "fp32", 1, 0)
    vectors = next((name for feature, name in VECTOR_SETS.items() if target.has(feature)), "SSE")
    products = dot_products(target).instructions + " and vdpbf16ps" * target.has("avx512bf16")
    return {"arch": target.arch, "vectors": vectors, "dot_products": products}


def listings(**arguments: Any) -> Iterator[tuple[str, list[str]]]:
    """Yield each stage's name and the graph as text, after import and each pass. Takes `compile`'s arguments."""
    bound = signature(api.compile).bind(**arguments)
    bound.apply_defaults()
    for stage, graph in stages(api.make_request(*bound.arguments.values()), Cache()):
        yield stage, _Listing().of(graph)


def code_files(program: Program, target: str) -> dict[str, bytes]:
    """Return each kernel's machine code, and a list of the steps that run them, by file name."""
    executable = program._executable
    files = {code: f"{code}.{CODE_SUFFIXES[target]}" for code in executable.code}
    steps = [
        {"file": files[step.code], "kind": step.kind, "nodes": step.nodes, "grid": step.grid and asdict(step.grid)}
        for step in executable.steps
    ]
    binaries = {files[code]: binary for code, binary in executable.code.items()}
    return binaries | {"steps.json": json.dumps(steps, indent=2).encode()}


class _Listing:
    def __init__(self) -> None:
        self._unnamed: dict[Value, str] = {}

    def of(self, graph: Graph) -> list[str]:
        inputs = [f"input {self._typed(value)}" for value in graph.inputs.values()]
        nodes = [*map(self._node, graph.nodes)]
        return [*inputs, *nodes, *(f"output {name} = {self._name(value)}" for name, value in graph.outputs.items())]

    def _node(self, node: Node) -> str:
        settings = {field.name: getattr(node.op, field.name) for field in fields(node.op)}
        shown = [
            _formula(value) if isinstance(value, Formula) else f"{name}={value}"
            for name, value in settings.items()
            if name not in ("space", "real_taps") and value != ()
        ]
        text = f"{type(node.op).__name__}({', '.join([*map(self._name, node.inputs), *shown])})"
        if node.epilogue:
            text += f" then ({', '.join([*map(self._name, node.extras), _formula(node.epilogue)])})"
        return f"{self._typed(node.output)} = {text}  # {' + '.join(origin.name for origin in sorted(node.origins))}"

    def _name(self, value: Value) -> str:
        if value.data is not None:
            return f"constant {_tensor_type(value.dtype, value.shape)}"
        return value.name or self._unnamed.setdefault(value, f"%{len(self._unnamed)}")

    def _typed(self, value: Value) -> str:
        is_strided = value.view and not value.view.is_row_major
        strides = f" strides {list(value.view.strides)}" if value.view and is_strided else ""
        return f"{self._name(value)}: {_tensor_type(value.dtype, value.shape)}{strides}"


def _tensor_type(dtype: np.dtype, shape: tuple[int, ...]) -> str:
    return f"{dtype}{list(shape)}"


def _formula(formula: Formula) -> str:
    """List the formula's operations in order, without their operands."""
    operations = [step.op for step in formula.instructions if step.op not in ("input", "constant")]
    return "{" + (" ".join(operations) or "copy") + "}"
