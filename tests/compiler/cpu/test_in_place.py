"""Checks that a pointwise convolution overwrites its residual only where nothing needs it any more."""

import pytest

from compiler.cpu.in_place import overwrite_residuals

START = "r = Conv(x, w) a = Conv(r, w) b = Conv(a, w) s = Add(b, r)"
CASES = {  # the nodes, the outputs, and whether `s` may overwrite `r`
    "a last use": (f"{START} y = Conv(s, w)", "y", True),
    "a later use": (f"{START} c = Conv(s, w) y = Add(c, r)", "y", False),
    "an output": (f"{START} y = Conv(s, w)", "r y", False),
    "an input": ("a = Conv(x, w) b = Conv(a, w) s = Add(b, x) y = Conv(s, w)", "y", False),
    "the layer's own input": ("r = Conv(x, w) b = Conv(r, w) s = Add(b, r) y = Conv(s, w)", "y", False),
    "a fused producer's input": (
        "r = Conv(x, w) d = Conv<group=96, pads=[1,1,1,1]>(r, k) b = Conv(d, w) s = Add(b, r) y = Conv(s, w)",
        "y",
        False,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_residual_is_overwritten_only_after_its_last_use(cpu, monkeypatch, name):
    (body, outputs, expected), shared = CASES[name], []

    def spy(graph, producers):
        overwrite_residuals(graph, producers)
        assert bool(producers) == ("group" in body)
        shared.extend(extra.view.buffer is node.output.view.buffer for node in graph.nodes for extra in node.extras)

    monkeypatch.setattr("compiler.cpu.schedule.overwrite_residuals", spy)
    constants = {"w": (96, 96, 1, 1)} | ({"k": (96, 1, 3, 3)} if "group" in body else {})
    cpu(body, {"x": (1, 96, 29, 27)}, constants, outputs, threads=2)
    assert shared[0] == expected
