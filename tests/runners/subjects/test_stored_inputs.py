"""Checks that a worker holds no second copy of large inputs that its program has copied."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from runners.standalone.worker import AdapterHost, save_sets


@pytest.mark.parametrize("copies_inputs", [True, False])
def test_large_inputs_are_read_on_demand_only_for_a_program_that_copies_them(tmp_path, copies_inputs):
    first = {f"past.{layer}": np.full(1 << 20, layer, np.uint8) for layer in range(20)}
    save_sets(tmp_path / "inputs.npz", [first, {"other": np.zeros(1)}])
    host, seen = AdapterHost(), {}
    host.program = SimpleNamespace(
        copies_inputs=copies_inputs, bind=lambda inputs: seen.update({name: inputs[name].max() for name in inputs})
    )
    tracemalloc.start()
    host.bind(str(tmp_path / "inputs.npz"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert seen == {f"past.{layer}": layer for layer in range(20)}
    assert (peak < 5 << 20) == copies_inputs
    assert isinstance(host.inputs, dict) != copies_inputs
