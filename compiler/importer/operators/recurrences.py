"""Lowers RNN, GRU and LSTM by unrolling them.

The input projection of all time steps is one matrix product, which leaves each step only its recurrent product.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from compiler.graph.formula import Term
from compiler.graph.graph import Value
from compiler.importer.builder import Builder, check_unroll_limit, require, require_choice
from compiler.importer.operators.activations import ACTIVATIONS
from compiler.importer.operators.contrib_quantised import dynamic_product
from compiler.importer.operators.gathers import check_bounds
from compiler.importer.registry import MICROSOFT, operator

Activation = Callable[[Term], Term]
State = list[Value]  # the hidden state, and then an LSTM's cell
Step = Callable[[Value, State], State]  # takes one time step's projected input
Multiply = Callable[[Value, Value], Value]  # an input or a hidden state, by its weights
Names = Sequence[str]


@dataclass(frozen=True)
class Direction:
    """One direction's recurrent parameters."""

    b: Builder
    number: int
    weights: Value  # [hidden, gates x hidden]
    bias: Value
    activations: list[Activation]
    multiply: Multiply

    def gates(self, x: Value) -> list[Value]:
        size = self.weights.shape[0]
        return [self.b.slice(x, {x.rank - 1: range(start, start + size)}) for start in range(0, x.shape[-1], size)]

    def product(self, hidden: Value, weights: Value, *added: Value) -> Value:
        return self.b.map(lambda first, *others: sum(others, first), self.multiply(hidden, weights), *added)


def _activations(names: Names, clip: float | None) -> list[Activation]:
    if unknown := [name for name in names if name not in ACTIVATIONS]:
        raise NotImplementedError(f"the activation {unknown[0]}")
    return [lambda x, f=ACTIVATIONS[name]: f(x if clip is None else x.clamp(-clip, clip)) for name in names]  # type: ignore[misc]


def _unroll(
    b: Builder,
    inputs: Sequence[Value | None],
    make_step: Callable[[Direction], Step],
    gate_count: int,
    defaults: Names,
    activations: Names,
    clip: float | None,
    direction: str,
    hidden_size: int | None,
    layout: int,
    products: Callable[[int], Sequence[Multiply]] | None = None,
) -> list[Value]:
    """`products` gives a direction's two products, of the input and of the hidden state, if they are not plain."""
    x, weights, recurrent, biases, lengths, *initial = inputs
    assert x and weights and recurrent
    require_choice("direction", direction, ("forward", "reverse", "bidirectional"))
    require(x.rank == weights.rank == recurrent.rank == 3, "its input and weights must have three axes")
    x, count, size = b.move(x, layout, 0), 1 + (direction == "bidirectional"), recurrent.shape[2]
    steps, batch, width = x.shape[0], x.shape[1], gate_count * size
    fits = weights.shape[:2] == recurrent.shape[:2] == (count, width) and hidden_size in (None, size) and size
    require(fits and steps, f"its weights {weights.shape} and {recurrent.shape} do not fit its input or attributes")
    check_unroll_limit(steps)
    if lengths:
        check_bounds(b, lengths, 0, steps)
    functions = _activations(activations or [*defaults] * count, clip)
    require(len(functions) >= len(defaults) * count, "it has too few activations")
    biases = b.reshape(biases or Value.of(np.zeros(2 * count * width, x.dtype)), (count, 2, width))
    zeros = Value.of(np.zeros((count, batch, size), x.dtype))
    starts = [b.move(given, layout, 0) if given else zeros for given in initial]
    require(all(start.shape == zeros.shape for start in starts), f"an initial state does not fit {zeros.shape}")
    outputs, ends = [], []
    for number in range(count):
        input_weights, hidden_weights = (
            b.transpose(b.pick(matrices, 0, number), (1, 0)) for matrices in (weights, recurrent)
        )
        bias, recurrent_bias = (b.pick(b.pick(biases, 0, number), 0, half) for half in range(2))
        project, multiply = products(number) if products else (b.matmul, b.matmul)
        projected = b.map(lambda x, c: x + c, project(x, input_weights), bias)
        own = functions[number * len(defaults) :]
        step = make_step(Direction(b, number, hidden_weights, recurrent_bias, own, multiply))
        times = range(steps)[:: -1 if number or direction == "reverse" else 1]
        hidden, end = _run(b, step, projected, [b.pick(start, 0, number) for start in starts], times, lengths)
        outputs.append(hidden)
        ends.append(end)
    y = b.stack(outputs, 1)
    return [b.move(y, 2, 0) if layout else y, *(b.stack(states, layout) for states in zip(*ends, strict=True))]


def _run(
    b: Builder, step: Step, projected: Value, state: State, times: range, lengths: Value | None
) -> tuple[Value, State]:
    """Return each step's hidden state, and the last state. Past a sequence's end it stays, and the output is 0."""
    hidden = {}
    for time in times:
        new = step(b.pick(projected, 0, time), state)
        hidden[time] = new[0]
        if lengths:
            live = b.map(lambda n, time=time: n.like(time) < n, b.along(lengths, 0, new[0]))
            hidden[time] = b.map(lambda live, x: live.where(x, 0), live, new[0])
            new = [b.map(Term.where, live, *both) for both in zip(new, state, strict=True)]
        state = new
    return b.stack([hidden[time] for time in sorted(times)], 0), state


def _rnn_step(cell: Direction) -> Step:
    return lambda x, state: [cell.b.map(cell.activations[0], cell.product(state[0], cell.weights, cell.bias, x))]


def _gru_step(linear_before_reset: int, cell: Direction) -> Step:
    b, (gate, squash, *_) = cell.b, cell.activations
    size = cell.weights.shape[0]
    first_two = [b.slice(x, {x.rank - 1: range(2 * size)}) for x in (cell.weights, cell.bias)]
    last = [cell.gates(x)[2] for x in (cell.weights, cell.bias)]

    def step(x: Value, state: State) -> State:
        (hidden,), (x_update, x_reset, x_new) = state, cell.gates(x)
        if linear_before_reset:
            update, reset, new = cell.gates(cell.product(hidden, cell.weights, cell.bias))
            new = b.map(lambda new, r, x_r: new * gate(r + x_r), new, reset, x_reset)
        else:
            update, reset = cell.gates(cell.product(hidden, *first_two))
            new = cell.product(b.map(lambda h, r, x_r: h * gate(r + x_r), hidden, reset, x_reset), *last)

        def mix(hidden: Term, update: Term, x_update: Term, new: Term, x_new: Term) -> Term:
            kept = gate(update + x_update)
            return kept * hidden + (-kept + 1) * squash(new + x_new)

        return [b.map(mix, hidden, update, x_update, new, x_new)]

    return step


def _lstm_step(peepholes: Value | None, cell: Direction) -> Step:
    b, (gate, squash_input, squash_output, *_) = cell.b, cell.activations
    peephole_weights = cell.gates(b.pick(peepholes, 0, cell.number)) if peepholes else []

    def with_peephole(x: Value, number: int, cell_state: Value) -> Value:
        if not peephole_weights:
            return x
        return b.map(lambda x, weight, c: x + weight * c, x, peephole_weights[number], cell_state)

    def step(x: Value, state: State) -> State:
        hidden, cell_state = state
        input_gate, output_gate, forget_gate, new = cell.gates(cell.product(hidden, cell.weights, cell.bias, x))
        input_gate, forget_gate = with_peephole(input_gate, 0, cell_state), with_peephole(forget_gate, 2, cell_state)
        gates = input_gate, forget_gate, new
        cell_state = b.map(lambda c, i, f, new: gate(f) * c + gate(i) * squash_input(new), cell_state, *gates)
        output_gate = with_peephole(output_gate, 1, cell_state)
        return [b.map(lambda o, c: gate(o) * squash_output(c), output_gate, cell_state), cell_state]

    return step


def _padded(inputs: Sequence[Value | None], count: int) -> list[Value | None]:
    return [*inputs, *[None] * count][:count]


@operator("RNN")
def rnn(
    b: Builder,
    /,
    *inputs: Value | None,
    activations: Names = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Value]:
    return _unroll(b, _padded(inputs, 6), _rnn_step, 1, ["Tanh"], activations, clip, direction, hidden_size, layout)


@operator("GRU")
def gru(
    b: Builder,
    /,
    *inputs: Value | None,
    activations: Names = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    step, defaults = partial(_gru_step, linear_before_reset), ["Sigmoid", "Tanh"]
    return _unroll(b, _padded(inputs, 6), step, 3, defaults, activations, clip, direction, hidden_size, layout)


@operator("LSTM")
def lstm(
    b: Builder,
    /,
    *inputs: Value | None,
    activations: Names = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> list[Value]:
    if input_forget:
        raise NotImplementedError("input_forget")
    *others, peepholes = _padded(inputs, 8)
    step, defaults = partial(_lstm_step, peepholes), ["Sigmoid", "Tanh", "Tanh"]
    return _unroll(b, others, step, 4, defaults, activations, clip, direction, hidden_size, layout)


@operator("DynamicQuantizeLSTM", domain=MICROSOFT)
def quantised_lstm(
    b: Builder,
    x: Value,
    weights: Value,
    recurrent: Value,
    biases: Value | None,
    lengths: Value | None,
    hidden: Value | None,
    cell: Value | None,
    peepholes: Value | None,
    /,
    *parameters: Value,
    activations: Names = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Value]:
    """Multiply 8-bit weights, which come transposed, by the whole input and by each hidden state, quantised alone."""
    if input_forget:
        raise NotImplementedError("input_forget")
    require(len(parameters) == 4, "it needs a scale and a zero point for each of its two weights")

    def products(number: int) -> list[Multiply]:
        own = [b.pick(each, 0, number) for each in parameters]
        return [lambda x, w: dynamic_product(b, x, w, *own[:2]), lambda x, w: dynamic_product(b, x, w, *own[2:])]

    inputs = [x, b.move(weights, 1, 2), b.move(recurrent, 1, 2), biases, lengths, hidden, cell]
    step, defaults = partial(_lstm_step, peepholes), ["Sigmoid", "Tanh", "Tanh"]
    return _unroll(b, inputs, step, 4, defaults, activations, clip, direction, hidden_size, 0, products)
