"""Breaks each invariant of a valid graph, and checks that the verifier names the stage, the node and the fault."""

from dataclasses import replace

import numpy as np
import pytest

import compiler
from compiler import api, pipeline
from compiler.cache import Cache
from compiler.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32
from compiler.graph.formula import Formula, Instruction
from compiler.graph.graph import Value
from compiler.graph.primitives import Attention, Expand, Reshape, Slice, Transpose
from compiler.graph.verify import InvalidGraph, verify
from compiler.graph.view import View
from compiler.passes import Pass
from tests.compiler.models import arrays, attention, write_model

EVERY_PRIMITIVE = (
    """conv = Conv(x, filters) relu = Relu(conv) pool = MaxPool<kernel_shape=[2,2]>(relu) flat = Flatten(pool)
    turned = Transpose(flat) part = Slice(turned, zero, three) picked = Gather(part, rows)
    both = Concat<axis=0>(picked, part) product = MatMul(both, matrix) sum = Add(product, bias) y = Softmax(sum)""",
    {"x": (2, 3, 5, 5)},
    {"filters": (4, 3, 3, 3), "zero": [0], "three": [3], "rows": [2, 0], "matrix": (2, 8), "bias": (8,)},
)
ADD = Formula.trace(lambda a, b: a + b, [FLOAT32, FLOAT32])
ROW_SUM = Formula.trace(lambda x: x.reduce("add"), [FLOAT32])


def graph_after(folder, stage, model=EVERY_PRIMITIVE, opset=17):
    """Return a graph that has just passed the verifier, since the tests' compilations all run it."""
    body, inputs, constants = model
    path = write_model(folder, body, arrays(inputs), constants, opset=opset)
    request = api.make_request(path, "cpu", "fp32", None, 1, 0, None, None, None, None)
    return next(graph for name, graph in pipeline.stages(request, Cache()) if name == stage)


def node_of(graph, name):
    return next(node for node in graph.nodes if node.output.name == name)


def assert_caught(graph, where, words):
    with pytest.raises(InvalidGraph, match=f"invalid after my_pass, at the {where}: .*{words}"):
        verify(graph, "my_pass")


def zeros(*shape, dtype=FLOAT32):
    return Value.of(np.zeros(shape, dtype))


def test_nodes_out_of_topological_order(tmp_path):
    graph = graph_after(tmp_path, "import")
    graph.nodes[:2] = graph.nodes[1::-1]
    assert_caught(graph, "Map node 'relu'", r"reads conv float32\[2, 4, 3, 3\] before its producer")


def test_a_value_with_two_producers(tmp_path):
    graph = graph_after(tmp_path, "import")
    graph.nodes.insert(1, replace(graph.nodes[0]))
    assert_caught(graph, "Conv node 'conv'", "already has a producer")


@pytest.mark.parametrize(("removed", "where"), [("relu", "Pool node 'pool'"), ("y", "output 'y'")])
def test_a_value_with_no_producer(tmp_path, removed, where):
    graph = graph_after(tmp_path, "import")
    graph.remove({node_of(graph, removed)})
    assert_caught(graph, where, f"reads {removed} .*no earlier node produces")


@pytest.mark.parametrize("name", ["conv", "relu", "pool", "flat", "turned", "part", "picked", "both", "product", "y"])
@pytest.mark.parametrize(("field", "words"), [("shape", r"\[99, "), ("dtype", "int32.*it computes float32")])
def test_each_primitive_with_a_wrong_output(tmp_path, name, field, words):
    graph = graph_after(tmp_path, "import")
    output = node_of(graph, name).output
    setattr(output, field, (99, *output.shape[1:]) if field == "shape" else INT32)
    assert_caught(graph, rf"\w+ node '{name}'", words)


MIXED = Formula(
    (Instruction("input", FLOAT32), Instruction("constant", FLOAT64), Instruction("add", FLOAT32, (0, 1))),
)
# The node, a function that gives new values for some of its fields, and words of the message.
BROKEN_NODES = [
    ("relu", lambda node: {"output": zeros(*node.output.shape)}, "which is a constant"),
    ("relu", lambda node: {"op": replace(node.op, formula=ADD)}, "reads input 1, but there are only 1"),
    ("relu", lambda node: {"op": replace(node.op, formula=MIXED)}, "add of float32, float64 gives float32"),
    ("relu", lambda node: {"op": replace(node.op, formula=Formula(MIXED.instructions[::-1]))}, "a later instruction"),
    ("relu", lambda node: {"op": replace(node.op, formula=ROW_SUM)}, "no axes to reduce"),
    ("relu", lambda node: {"epilogue": Formula.copy(FLOAT32)}, "only a MatMul, a Conv or a Pool"),
    ("y", lambda node: {"op": replace(node.op, axes=(2,))}, "not sorted axes"),
    ("sum", lambda node: {"inputs": [node.inputs[0], zeros(7)]}, "do not broadcast"),
    ("sum", lambda node: {"inputs": [node.inputs[0], zeros(8, dtype=INT32)]}, "reads int32 as float32"),
    ("sum", lambda node: {"inputs": [node.inputs[0], replace(zeros(8), shape=(1, 8))]}, r"holds float32\[8\]"),
    ("sum", lambda node: {"inputs": [node.inputs[0], zeros(0)]}, "an empty tensor"),
    ("turned", lambda node: {"op": Transpose((0, 0))}, "do not fit"),
    ("turned", lambda node: {"op": Expand()}, "not broadcast"),
    ("turned", lambda node: {"inputs": [zeros(2, 16)]}, "a view of a constant"),
    ("turned", lambda node: {"output": replace(node.output, dtype=FLOAT16)}, "float16.*it computes float32"),
    ("part", lambda node: {"op": Slice((14, 0), (1, 1))}, "do not fit"),
    ("picked", lambda node: {"inputs": [node.inputs[0], zeros(2)]}, "cannot take inputs of float32, float32"),
    ("both", lambda node: {"inputs": [node.inputs[0], zeros(3, 7)]}, "do not fit"),
    ("both", lambda node: {"inputs": [node.inputs[0], zeros(3, 2, dtype=INT32)]}, "inputs of float32, int32"),
    ("product", lambda node: {"inputs": node.inputs[:1]}, "1 inputs, not 2"),
    ("product", lambda node: {"inputs": [node.inputs[0], zeros(3, 8)]}, "do not fit"),
    ("product", lambda node: {"inputs": [node.inputs[0], zeros(2, 8, dtype=np.int16)]}, "inputs of float32, int16"),
    ("product", lambda node: {"extras": [zeros(8)]}, "no epilogue"),
    ("product", lambda node: {"epilogue": ADD, "extras": [zeros(2, 5, 8)]}, r"does not broadcast to \[5, 8\]"),
    ("product", lambda node: {"epilogue": ROW_SUM}, "no axes to reduce"),
    ("conv", lambda node: {"inputs": [node.inputs[0], node.inputs[0]]}, "weights are not a constant"),
    ("conv", lambda node: {"op": replace(node.op, groups=2)}, "do not fit"),
    ("pool", lambda node: {"op": replace(node.op, window=replace(node.op.window, sizes=(2,)))}, "do not fit"),
]


@pytest.mark.parametrize(("name", "changes", "words"), BROKEN_NODES, ids=[f"{x[0]}: {x[2]}" for x in BROKEN_NODES])
def test_a_node_that_does_not_fit_its_primitive(tmp_path, name, changes, words):
    graph = graph_after(tmp_path, "import")
    node = node_of(graph, name)
    vars(node).update(changes(node))
    assert_caught(graph, rf"\w+ node '{name}'", words)


def test_a_node_with_no_origin(tmp_path):
    graph = graph_after(tmp_path, "import")
    node_of(graph, "relu").origins = frozenset()
    assert_caught(graph, "Map node ''", "no origin")


@pytest.mark.parametrize(
    ("position", "shape", "words"),
    [(1, (2, 3, 40, 64), "do not fit"), (2, (2, 2, 40, 64), "do not broadcast"), (3, (39,), "do not broadcast")],
    ids=["keys not transposed", "heads that do not divide", "a short mask"],
)
def test_attention_with_a_wrong_input(tmp_path, position, shape, words):
    graph = graph_after(tmp_path, "fuse_attention", attention())
    next(node for node in graph.nodes if isinstance(node.op, Attention)).inputs[position] = zeros(*shape)
    assert_caught(graph, r"Attention node 'raw \+ .* mix'", words)


@pytest.mark.parametrize(
    ("name", "position", "value", "words"),
    [
        ("keys", 1, zeros(1, 2, 3, 4), "do not fit"),
        ("keys", 2, zeros(1), "cannot take inputs"),
        ("y", 0, zeros(1, 3, 3, 8), "do not fit"),
        ("y", 2, zeros(1, 2, 5, 8), "do not fit"),
        ("y", 4, zeros(1), "cannot take inputs"),
    ],
)
def test_a_cache_primitive_with_a_wrong_input(tmp_path, name, position, value, words):
    inputs = arrays({"past": (1, 2, 6, 8), "x": (1, 2, 3, 8), "n": [3]})
    body = 'keys = TensorScatter(past, x) y = Attention(x, keys, keys, "", "", "", n)'
    graph = graph_after(tmp_path, "import", (body, inputs, {}), opset=24)
    node_of(graph, name).inputs[position] = value
    assert_caught(graph, rf"Cache\w+ node '{name}'", words)


@pytest.mark.parametrize(
    ("view", "where", "words"),
    [
        (lambda view: None, "Map node 'y'", "has no layout"),
        (lambda view: view.transpose([1, 0]), "Map node 'y'", r"has a view of float32\[8, 5\]"),
        (lambda view: replace(view, offset=1), "Map node 'y'", "outside its buffer"),
        (lambda view: View.dense(view.shape, view.dtype, [1, 0]), "output 'y'", "not row-major"),
    ],
)
def test_a_wrong_layout(tmp_path, view, where, words):
    graph = graph_after(tmp_path, "choose_layouts")
    graph.outputs["y"].view = view(graph.outputs["y"].view)
    assert_caught(graph, where, words)


def test_an_alias_of_a_buffer_that_nothing_wrote(tmp_path):
    graph = graph_after(tmp_path, "choose_layouts")
    graph.remove({node_of(graph, "pool")})
    assert_caught(graph, "Map node 'flat'", "no earlier node produces")


def test_a_view_node_after_layouts_are_chosen(tmp_path):
    graph = graph_after(tmp_path, "choose_layouts")
    node_of(graph, "y").op = Reshape()
    assert_caught(graph, "Reshape node 'y'", "a view node is left")


def test_compile_names_the_pass_only_if_asked_even_with_a_cached_program(tmp_path, monkeypatch):
    def duplicate(graph, target):
        graph.nodes.append(replace(graph.nodes[-1]))

    monkeypatch.setattr(pipeline, "PASSES", [Pass("duplicate", duplicate), *pipeline.PASSES])
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path))
    path = write_model(tmp_path, "y = Neg(x)", arrays({"x": (3,)}))
    with monkeypatch.context() as default:
        default.delenv("PACEBOT_VERIFY_GRAPH")
        assert compiler.compile(path).run({"x": [1, 2, 3]})["y"].tolist() == [-1, -2, -3]
    with pytest.raises(InvalidGraph, match="invalid after duplicate, at the Map node 'y'"):
        compiler.compile(path)


def test_compile_verifies_what_the_importer_built(tmp_path, monkeypatch):
    def wrong_relu(b, x, /):
        return b.emit(Reshape(), [x], (4,), x.dtype)

    monkeypatch.setattr("compiler.importer.schemas.OPERATORS", {"Relu": wrong_relu})
    with pytest.raises(InvalidGraph, match="invalid after import, at the Reshape node 'y'"):
        compiler.compile(write_model(tmp_path, "y = Relu(x)", arrays({"x": (3,)})))
