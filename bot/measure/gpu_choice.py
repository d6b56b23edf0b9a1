"""Makes sure that the NVIDIA GPU which a run names and locks is the one on which both sides run."""

from dataclasses import replace

from bot.plan.workspace import Workspace
from runners.errors import SetupError
from runners.host import nvidia
from runners.host.machine import Device, find_device


def on_one_gpu(workspace: Workspace, device: Device) -> tuple[Workspace, Device]:
    """Return the GPU that the sides' own `env` leads to, and sides whose adapters give it the same number.

    Without that, an adapter in a container would not inherit the numbering, and one could set CUDA_DEVICE_ORDER itself.
    """
    if not device.gpu:
        return workspace, device
    found, checkouts = {}, {}
    for name, checkout in workspace.checkouts.items():
        own = {key: value for key, value in checkout.side.launch.env.items() if key in nvidia.NUMBERING_VARIABLES}
        found[name] = chosen = find_device(device.target, device.index, own) if own else device
        assert chosen.gpu
        side = replace(checkout.side, adapter_env={nvidia.VISIBLE: chosen.gpu.numbering})
        checkouts[name] = replace(checkout, side=side)
    if len({each.identity for each in found.values()}) > 1:
        places = " and ".join(f"the {name} on {each.name} ({each.identity})" for name, each in found.items())
        raise SetupError(
            f"The sides' `env` would run {places}. Take {' and '.join(nvidia.NUMBERING_VARIABLES)} out of it, "
            "and choose the GPU with --device."
        )
    return replace(workspace, checkouts=checkouts), chosen
