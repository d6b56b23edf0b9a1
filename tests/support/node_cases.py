"""Runs ONNX's own node cases on the compiler, at their own tolerances, and writes the table of operators."""

import re
import tempfile
import textwrap
import warnings
from collections import Counter
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import compiler
import compiler.importer.operators  # fills OPERATORS in this process too, which compiles nothing
from compiler.dtypes import SUPPORTED
from compiler.importer.registry import MICROSOFT, OPERATORS
from compiler.runtime.program import Program

# An input is fixed with `constants` only if the compiler asks for it as one of these: a shape, an axis or a branch.
ROLES = "shape|size|sizes|length|depth|repeats|pads|starts|ends|steps|axis|axes|branch|training mode"
ASKS = re.compile(rf"its (?:{ROLES}) depends on the input (.*?); fix")


@dataclass(frozen=True)
class Outcome:
    name: str
    operator: str
    is_ordinary: bool  # whether its inputs and outputs are all tensors of types that the compiler has
    status: str  # passed, refused or wrong
    reason: str = ""


@cache
def cases() -> dict[str, TestCase]:
    with warnings.catch_warnings(action="ignore"):
        return {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}


def _array(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _compile(path: Path, inputs: dict[str, Any], target: str) -> tuple[Program, dict[str, Any]]:
    """The program, and the inputs that were not fixed."""
    shapes = {name: value.shape for name, value in inputs.items() if isinstance(value, np.ndarray)}
    fixed: dict[str, Any] = {}
    while True:
        try:
            program = compiler.compile(
                path, target=target, input_shapes=shapes, constants=fixed, options={"tf32": False}
            )
            return program, {name: value for name, value in inputs.items() if name not in fixed}
        except NotImplementedError as refusal:
            asked = re.findall("'(.*?)'", " ".join(ASKS.findall(str(refusal))))
            if not asked:
                raise
            fixed |= {name: inputs[name] for name in asked}


def run_case(name: str, target: str = "cpu") -> Outcome:
    case = cases()[name]
    graph = case.model.graph
    operator = cases().get(re.sub(r"_expanded(_ver\d+)?$", "", name), case).model.graph.node[-1].op_type
    codes = [onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in SUPPORTED]
    is_ordinary = all(value.type.tensor_type.elem_type in codes for value in (*graph.input, *graph.output))
    outcome = partial(Outcome, name, operator, is_ordinary)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(case.model, path)
        try:
            for given, expected in case.data_sets:
                inputs = {value.name: _array(array) for value, array in zip(graph.input, given, strict=True)}
                program, fed = _compile(path, inputs, target)
                outputs = program.run(fed)
                actual = [outputs[value.name] for value in graph.output]
                Runner.assert_similar_outputs([*map(_array, expected)], actual, case.rtol, case.atol)
        except NotImplementedError as refusal:
            return outcome("refused", " ".join(str(refusal).replace(str(path), "the model").split()))
        except Exception as error:
            return outcome("wrong", f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")
    return outcome("passed")


def table(outcomes: list[Outcome]) -> str:
    """Write docs/reference/operators.md."""
    total = Counter(outcome.operator for outcome in outcomes)
    ordinary = Counter(outcome.operator for outcome in outcomes if outcome.is_ordinary)
    passed = Counter(outcome.operator for outcome in outcomes if outcome.status == "passed")
    statuses = Counter(outcome.status for outcome in outcomes)
    names = {operator: operator + ("" if operator in OPERATORS else "†") for operator in sorted(passed)}
    complete = ", ".join(f"{name} ({total[each]})" for each, name in names.items() if passed[each] == total[each])
    partial_rows = [
        f"| {name} | {total[each]} | {ordinary[each]} | {passed[each]} |"
        for each, name in names.items()
        if passed[each] < total[each]
    ]
    contrib = sorted(name.removeprefix(f"{MICROSOFT}.") for name in OPERATORS if name.startswith(MICROSOFT))
    paragraphs = [
        "# Operators",
        f"This page lists the ONNX operators that [the bundled compiler](compiler.md) runs. Of onnx "
        f"{onnx.__version__}'s {len(outcomes):,} node test cases, **{statuses['passed']:,} pass** on the CPU at their "
        f"own tolerances, {statuses['refused']:,} are refused with an error that names the cause, and "
        f"{statuses['wrong']:,} are wrong. Only inputs that give a shape, an axis or a branch are fixed with "
        "`constants`.",
        "An operator's cases include those that expand it to ONNX's own definition in other operators. One marked † "
        "has no lowering of its own, and always runs as that definition.",
        "`python -m benchmarks.correctness.conformance --table docs/reference/operators.md` writes this page.",
        "## onnxruntime's operators",
        f"ONNX has no cases for the domain `{MICROSOFT}`, so these are checked against onnxruntime. They have "
        "[some limits](compiler.md#onnxruntimes-operators).",
        f"{', '.join(contrib)}. SimplifiedLayerNormalization is in ONNX's domain.",
        "## Every case passes",
        "The number of cases is in parentheses.",
        f"{complete}.",
        "## Some cases pass",
        "*Ordinary* cases use only tensors of [the compiler's types](compiler.md#models).",
        "\n".join(["| Operator | Cases | Ordinary | Pass |", "|:--|--:|--:|--:|", *partial_rows]),
        "## No case passes",
        "Sequences do run inside a model, but their operators' cases take or return one, which is refused.",
        f"{', '.join(sorted(total.keys() - passed))}.",
    ]
    return "\n\n".join(text if text.startswith("|") else textwrap.fill(text, 120) for text in paragraphs) + "\n"
