"""Checks each peer against its row, with no GPU and no weights.

    python -m benchmarks.speed.torch_models [ROW]...

Parameters, FLOPs and output shapes must match, and torch.compile must trace the peer as one graph. Tensors here have
no values, so a peer that reads one on the host, which a CUDA graph cannot do, fails too.
"""

import sys

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed import torch_models
from runners.zoo import ROWS, SUITES, ZooRow
from tests.support.operation_count import outline


def differences(row: ZooRow) -> list[str]:
    ours, peer = outline(row), torch_models.build(row, "meta")
    inputs = torch_models.inputs(row, ours.batch, "meta")
    returned = [output.name for output in ours.model.graph.output if torch_models.is_returned(output.name)]
    with FlopCounterMode(display=False) as counter:
        outputs = peer(*inputs)
    shapes = [list(x.shape) for x in (outputs if isinstance(outputs, tuple) else [outputs])]
    graphs = []
    torch.compiler.reset()
    is_recurrent = any(isinstance(module, nn.RNNBase) for module in peer.modules())  # those layers stay uncompiled
    torch.compile(peer, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=not is_recurrent)(*inputs)
    pairs = {
        "parameters": (sum(weight.numel() for weight in peer.parameters()), ours.parameters),
        "GFLOPs": (f"{counter.get_total_flops() / 1e9 / ours.batch:.5g}", f"{ours.gigaflops:.5g}"),
        "output shapes": (shapes, [ours.shapes[name] for name in returned]),
        "graphs": (len(graphs), 1),
    }
    return [f"{what} {found}, not {expected}" for what, (found, expected) in pairs.items() if found != expected]


@torch.no_grad()
def main() -> int:
    failures = 0
    for name in sys.argv[1:] or [name for name in SUITES["full"] if ROWS[name].precision in torch_models.DTYPES]:
        found = differences(ROWS[name])
        print(f"{name}: {'; '.join(found) or 'ok'}", flush=True)
        failures += bool(found)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
