"""Epilogue fusion: a matrix product, convolution or pool applies the elementwise map after it before it stores.

A bias, a residual and an activation then cost no trip through memory. It assumes that `fuse_elementwise` has run.
"""

import numpy as np

from compiler.dtypes import FLOAT32, NIBBLES, QUANTISED_DTYPE, UINT8
from compiler.graph.formula import Formula, Term
from compiler.graph.graph import Graph, Node, merge_origins
from compiler.graph.primitives import Conv, Map, MatMul, PackedMatMul, Pool
from compiler.target import Target

STORABLE_DTYPES = (FLOAT32, QUANTISED_DTYPE, UINT8, np.dtype(np.int8))  # what a layer's kernel can write


def fuse_epilogues(graph: Graph, target: Target) -> None:
    sole_reader, moved = graph.sole_readers(), set()
    for layer in reversed(graph.nodes):  # of two layers that one map reads, the later gets it
        reader = sole_reader.get(layer.output)
        if not (isinstance(layer.op, MatMul | PackedMatMul | Conv | Pool) and reader and isinstance(reader.op, Map)):
            continue
        is_storable = reader.op.formula.dtype in STORABLE_DTYPES and reader.output.dtype not in NIBBLES
        if is_storable and not reader.op.axes and reader.op.space == layer.output.shape:
            _fuse(layer, reader, reader.op.formula)
            moved.add(layer)
    graph.remove(moved)


def _fuse(layer: Node, reader: Node, formula: Formula) -> None:
    """Turn the reader into the fused layer. At the reader's position, everything that the formula reads is ready."""
    extras = [value for value in reader.inputs if value is not layer.output]
    inputs = [layer.output, *extras]

    def result_first(*terms: Term) -> Term:
        return formula(*(terms[inputs.index(value)] for value in reader.inputs))

    reader.epilogue = Formula.trace(result_first, [value.dtype for value in inputs])
    reader.op, reader.inputs, reader.extras = layer.op, layer.inputs, extras
    reader.origins = merge_origins(layer, reader)
