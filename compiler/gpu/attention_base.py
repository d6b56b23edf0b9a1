"""Defines the arguments and masking that all GPU attention kernels share, and builds those arguments from a node."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from compiler.codegen.attention_masks import key_limits, plain_scale
from compiler.codegen.epilogue import Epilogue
from compiler.codegen.kernel import Address, Size, sizes
from compiler.codegen.language import Index, Val, Var, as_index, minimum, select, unravel
from compiler.codegen.memory import Pointer, Span
from compiler.codegen.operands import Operand, Workers
from compiler.codegen.schedule import view_of
from compiler.dtypes import FLOAT32
from compiler.gpu.machine import gpu
from compiler.gpu.serpentine import FORWARD, in_direction
from compiler.graph.formula import Formula
from compiler.graph.graph import Node
from compiler.graph.primitives import Attention, Shape
from compiler.graph.view import View

LOWEST = float(np.finfo(np.float32).min)  # a finite start for the maximum, so that masked keys give 0 and not NaN
KeyRange = tuple[Index, Val]  # the first key that a query sees, and the one after its last


@dataclass(frozen=True)
class AttentionKernel(ABC):
    """A FlashAttention kernel: each block takes some queries of one head, and streams the keys and values past them."""

    depth: int
    height: int  # queries in each block
    heads: tuple[Index, ...]  # the leading axes
    q: Operand  # Q, K and V are [*heads, token, depth], with a contiguous depth
    k: Operand
    v: Operand
    output: Operand
    queries: Index
    keys: Index
    ragged: bool  # whether the last step has fewer keys
    limits: Pointer | None  # for each query: how many keys it sees, and the running maximum of that
    scores: Epilogue  # only its formula and extras are used
    scale: float | None  # set if the model only scales the scores; `scores` is then the identity
    score_lanes: int
    query_blocks: Size
    blocks: Size
    direction: Size = field(default=FORWARD, kw_only=True)  # through the heads

    most_score_lanes: ClassVar[int]

    @staticmethod
    @abstractmethod
    def keys_per_step(dtype: np.dtype) -> int: ...

    @abstractmethod
    def _attend(self) -> None:
        """Emits one block's work."""

    @classmethod
    def candidates(
        cls, node: Node, operands: Sequence[View], heights: Sequence[int], workers: Workers, **own: Any
    ) -> list[Self]:
        """Builds one kernel for each height.

        The operands are Q, K and V, with the depth last and in whole 16-byte chunks. `own` holds a subclass's fields.
        """
        assert isinstance(node.op, Attention)
        (q, k, v), output = operands, view_of(node.output)
        *heads, queries, depth = output.shape
        keys = k.shape[-2]
        scores = View.dense((*heads, queries, keys), FLOAT32)
        formula, limits = key_limits(node.op.scores, node.inputs[3:], queries, keys) or (node.op.scores, None)
        read = max(int(step.value) for step in formula.instructions if step.op == "input")
        extras = [view_of(value).expand(scores.shape) for value in node.inputs[3 : 3 + read]]
        if len(heads) == 2 and k.shape[1:-2] == v.shape[1:-2] and 1 < (groups := math.prod(k.shape[1:-2])) < heads[1]:
            heads = [heads[0], groups, heads[1] // groups]
        by_head = [_by_head(view, output.shape[:-2], heads) for view in (q, k, v, output)]
        table = None
        if limits is not None:
            table = Address(View.of(np.stack([limits, np.maximum.accumulate(limits)], 1).astype(np.int32)))
        if scale := plain_scale(formula):
            formula = Formula.copy(FLOAT32)
        return [
            cls(
                depth,
                height,
                sizes(heads),
                q=Operand.of(by_head[0]),
                k=Operand.of(by_head[1]),
                v=Operand.of(by_head[2]),
                output=Operand.of_output(by_head[3]),
                queries=Size(queries),
                keys=Size(keys),
                ragged=keys % cls.keys_per_step(q.dtype) != 0,
                limits=table,
                scores=Epilogue.of(formula, extras, View(output.buffer, (), ()).expand(scores.shape)),  # never stored
                scale=scale,
                score_lanes=min(workers.lanes_for([*extras, scores]), cls.most_score_lanes),
                query_blocks=Size(-(-queries // height)),
                blocks=Size(math.prod(heads) * -(-queries // height)),
                **own,
            )
            for height in heights
        ]

    @property
    def _dtype(self) -> np.dtype:
        return self.q.start.dtype

    @property
    def _step(self) -> int:
        return self.keys_per_step(self._dtype)

    def _block_work(self) -> tuple[Val, Val, list[Operand]]:
        """Returns this block's head, its first query, and that head's Q, K, V and output."""
        head, block = unravel(gpu().block_index(), (0, self.query_blocks))
        head = in_direction(head, self.blocks // self.query_blocks, self.direction)
        top = (self.query_blocks - 1 - block) * self.height  # start with the last queries, which take longest if causal
        return head, top, [x.at(unravel(head, self.heads)) for x in (self.q, self.k, self.v, self.output)]

    def _keys_of_block(self, top: Val) -> Index:
        if not self.limits:
            return self.keys
        return self.limits[2 * minimum(top + (self.height - 1), as_index(self.queries) - 1) + 1]

    def _keys_of_query(self, token: Val) -> KeyRange:
        return 0, self.limits[2 * token] if self.limits else as_index(self.keys)

    def _masked_scores(self, formula: Epilogue, products: Val, key: Val, visible: KeyRange) -> list[Val]:
        """Applies the score formula to one query and consecutive keys from `key` on. Keys not `visible` get -inf."""
        span = Span(minimum(key, as_index(self.keys) - products.lanes) if self.ragged else key, products.lanes)
        scores, (first, end) = formula.apply(products, formula.load_extras(span)).split(), visible
        if isinstance(first, Val):
            return [select((key - first + i).is_within(end - first), x, -np.inf) for i, x in enumerate(scores)]
        return [select(key + i < end, x, -np.inf) if self.ragged or self.limits else x for i, x in enumerate(scores)]

    def _output_scale(self, token: Val, row_max: Var, row_sum: Val) -> Val:
        """Returns the factor for a query's weighted sum of the values, once it has seen all of its keys."""
        return 1 / row_sum


def _by_head(view: View, given: Shape, heads: Sequence[int]) -> View:
    """Gives the view the leading axes `heads`.

    They equal the `given` ones except in grouped-query attention (GQA), where the heads split into [group, head of the
    group] and K and V broadcast over the second.
    """
    is_shared = len(heads) > len(given) and view.shape[1:-2] == (heads[1],)
    shape = (*heads[:2], 1) if is_shared else heads
    result = (view if is_shared else view.expand((*given, *view.shape[-2:]))).reshape((*shape, *view.shape[-2:]))
    assert result  # splitting one axis never needs a copy
    return result.expand((*heads, *view.shape[-2:]))
