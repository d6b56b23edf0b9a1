"""Fuzzes the compiler with seeded random graphs, which combine views, layouts and fusions in unplanned ways."""

import numpy as np
import pytest

from compiler.passes import PASSES

ALL_OFF = {each.name: False for each in PASSES if not each.required} | {"reuse_memory": False, "in_place": False}


class RandomGraph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.shapes = {"x": tuple(int(self.rng.choice([1, 2, 3, 8, 17])) for _ in range(4))}
        self.lines, self.constants = [], {}
        steps = [self.unary, self.binary, self.binary, self.transpose, self.reshape, self.slice, self.concat]
        steps += [self.reduce, self.softmax, self.matmul, self.conv, self.pool]
        steps += [self.pad, self.resize, self.gather, self.select, self.normalise, self.transposed_conv, self.scan]
        for _ in range(10):
            name = self.pick(list(self.shapes)[-3:])
            self.pick(steps)(name, self.shapes[name])

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def constant(self, value):
        self.constants[f"c{len(self.constants)}"] = value
        return f"c{len(self.constants) - 1}"

    def add(self, text, shape):
        self.lines.append(f"v{len(self.lines)} = {text}")
        self.shapes[f"v{len(self.lines) - 1}"] = tuple(map(int, shape))

    def unary(self, x, shape):
        self.add(f"{self.pick(['Tanh', 'LeakyRelu', 'Neg', 'Erf'])}({x})", shape)

    def binary(self, x, shape):
        fits = [
            name
            for name, other in self.shapes.items()
            if name != x and all(b in (1, a) for a, b in zip(shape, other, strict=True))
        ]
        other = self.pick(fits) if fits else self.constant(tuple(self.pick([1, size]) for size in shape))
        self.add(f"{self.pick(['Add', 'Mul', 'Max'])}({x}, {other})", shape)

    def transpose(self, x, shape):
        order = self.rng.permutation(4).tolist()
        self.add(f"Transpose<perm={order}>({x})", [shape[axis] for axis in order])

    def reshape(self, x, shape):
        a, b, c, d = shape
        new = self.pick([[a * b, 1, c, d], [a, b, 1, c * d], [b, a, d, c], [1, a, b * c, d]])
        self.add(f"Reshape({x}, {self.constant(new)})", new)

    def slice(self, x, shape):
        axis, step = self.pick(range(4)), self.pick([1, 2, -1])
        start, end = (shape[axis] // 3, 999) if step > 0 else (-1, -9999)
        lists = ", ".join(self.constant([number]) for number in (start, end, axis, step))
        self.add(f"Slice({x}, {lists})", (*shape[:axis], len(range(shape[axis])[start:end:step]), *shape[axis + 1 :]))

    def empty_slice(self, x):
        """Add an empty slice of `x`, and return its name."""
        axis, shape = self.pick(range(4)), self.shapes[x]
        lists = ", ".join(self.constant([number]) for number in (0, 0, axis))
        self.add(f"Slice({x}, {lists})", (*shape[:axis], 0, *shape[axis + 1 :]))
        return list(self.shapes)[-1]

    def concat(self, x, shape):
        axis, other = self.pick(range(4)), self.pick([name for name in self.shapes if self.shapes[name] == shape])
        self.add(f"Concat<axis={axis}>({x}, {other})", (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]))

    def reduce(self, x, shape):
        axes = sorted(set(self.rng.integers(4, size=2).tolist()))
        reduced = [1 if axis in axes else size for axis, size in enumerate(shape)]
        self.add(f"{self.pick(['ReduceMean', 'ReduceMax'])}<axes={axes}>({x})", reduced)
        if self.pick([True, False]):
            self.add(f"Add({x}, v{len(self.lines) - 1})", shape)

    def softmax(self, x, shape):
        self.add(f"Softmax<axis={self.pick(range(4))}>({x})", shape)

    def matmul(self, x, shape):
        columns = self.pick([1, 8, 19])
        self.add(f"MatMul({x}, {self.constant((shape[-1], columns))})", (*shape[:-1], columns))

    def conv(self, x, shape):
        filters, groups = self.pick([(16, 1), (5, 1), (shape[1], shape[1])])
        weights = self.constant((filters, shape[1] // groups, 3, 3))
        self.add(f"Conv<group={groups}, pads=[1,1,1,1]>({x}, {weights})", (shape[0], filters, *shape[2:]))

    def pool(self, x, shape):
        self.add(f"{self.pick(['MaxPool', 'AveragePool'])}<kernel_shape=[2,2], pads=[0,1,1,0]>({x})", shape)

    def pad(self, x, shape):
        mode, pads = self.pick(["constant", "edge"]), self.rng.integers(3, size=8) * [0, 0, 1, 1, 0, 0, 1, 1]
        self.add(f'Pad<mode="{mode}">({x}, {self.constant(pads)})', shape + pads[:4] + pads[4:])

    def resize(self, x, shape):
        mode, sizes = self.pick(["nearest", "linear"]), [*shape[:2], *(size * self.pick([1, 3]) for size in shape[2:])]
        self.add(f'Resize<mode="{mode}">({x}, , , {self.constant(sizes)})', sizes)

    def gather(self, x, shape):
        axis = self.pick(range(4))
        indices = self.constant(self.rng.integers(-shape[axis], shape[axis], 3))
        self.add(f"Gather<axis={axis}>({x}, {indices})", (*shape[:axis], 3, *shape[axis + 1 :]))

    def select(self, x, shape):
        condition = self.constant(self.rng.random([self.pick([1, size]) for size in shape]) < 0.5)
        self.add(f"Where({condition}, {x}, {self.constant(shape[-1:])})", shape)

    def normalise(self, x, shape):
        axis = self.pick(range(1, 4))
        self.add(f"LayerNormalization<axis={axis}, epsilon=0.1>({x}, {self.constant(shape[axis:])})", shape)

    def transposed_conv(self, x, shape):
        size = self.pick([2, 3])
        text = f"ConvTranspose<strides=[2,1]>({x}, {self.constant((shape[1], 4, size, size))})"
        self.add(text, (shape[0], 4, 2 * shape[2] - 2 + size, shape[3] - 1 + size))

    def scan(self, x, shape):
        self.add(f"CumSum<reverse={self.pick([0, 1])}>({x}, {self.constant(np.int64(self.pick(range(4))))})", shape)


@pytest.mark.parametrize("passes", [{}, ALL_OFF], ids=["on", "off"])
@pytest.mark.parametrize("seed", [pytest.param(n, marks=[] if n < 10 else pytest.mark.zoo) for n in range(100)])
def test_random_graph(check, seed, passes):
    graph = RandomGraph(seed)
    names = list(graph.shapes)
    chosen = [names[-1], names[-2], *(graph.pick(names[1:]) for _ in range(1 + seed % 3))]
    chosen += [graph.empty_slice(graph.pick(names)) for _ in range(2)]
    outputs = " ".join(dict.fromkeys(graph.rng.permutation(chosen)))
    options = passes | {"tf32": False}
    check(" ".join(graph.lines), {"x": graph.shapes["x"]}, graph.constants, outputs, limit=1e-4, options=options)
