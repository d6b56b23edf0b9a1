"""Tests that a comparison fails on a fault in the KV cache's position or in an int4 scale, and names the node."""

import numpy as np
import pytest

from bot.report import terminal
from runners.zoo import ROWS
from runners.zoo.feeds import NextToken
from tests.support.planted_faults import FAULTS, compare_with_fault, faulty_node
from tests.support.tiny_llama import TINY, write_tiny_llama


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails_and_the_report_names_its_node(project, fault, capsys):
    model = write_tiny_llama(project.root / "llama.onnx", is_int4=True)
    np.savez(project.root / "inputs.npz", **NextToken(TINY, 2048, 2112).generate(1, np.random.default_rng(0)))
    limit = ROWS["llama-1b-decode-2048_int4"].tolerance("cpu")

    result = compare_with_fault(project, fault, f'model = "llama.onnx"\ninputs = "inputs.npz"\ntolerance = {limit}')

    assert (result.verdict, result.rows[0].accuracy) == ("fail", "failed"), result.rows[0].head.message
    terminal.show(result)
    node = faulty_node(model, fault)
    assert node in result.rows[0].head.check.first_wrong_node
    assert node.removeprefix("/model/").rpartition("/")[0] in capsys.readouterr().out
