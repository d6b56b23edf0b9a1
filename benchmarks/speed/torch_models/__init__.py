"""Builds each zoo row's PyTorch peer: the same architecture, batch, precision and outputs, with other weights.

Where a peer differs from its row, it is in PyTorch's favour: it takes floats in its own precision and images channels
last, it leaves its outputs so, and it pads evenly where TensorFlow's padding would cost it a copy.
"""

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.speed.torch_models import cached_decoders, classifiers, perceptrons, recurrent, transformer, unet, yolo
from runners.zoo import ZooRow

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_BUILDERS = {
    name: builder
    for family in (classifiers, perceptrons, recurrent, transformer, unet, yolo)
    for name, builder in family.BUILDERS.items()
}
_SETTLING_BATCH = 4  # no row's: cuDNN would keep the untuned algorithms that it chose for these shapes


def build(row: ZooRow, device: str) -> nn.Module:
    """It takes the row's inputs in their order, and gives a tensor or a tuple of them."""
    if cached_decoders.has_cache(row):
        return _cached_decoder(row, device)
    with torch.device(device):
        model = _BUILDERS[row.recipe.name.removesuffix("_fp16")]()
    model.eval().requires_grad_(False).to(dtype=DTYPES[row.precision], memory_format=torch.channels_last)
    if norms := [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]:
        # With the statistics of real inputs. Activations of zero or infinity would run at another speed.
        for norm in norms:
            norm.train().momentum = 1.0
        model(*inputs(row, _SETTLING_BATCH, device))
    return model.eval()


def _cached_decoder(row: ZooRow, device: str) -> nn.Module:
    """PyTorch's int4 kernel needs a GPU, so elsewhere the weights stay floats."""
    with torch.device(device):
        model = cached_decoders.build(row).eval().requires_grad_(False).to(_dtype(row))
    if cached_decoders.is_int4(row) and device == "cuda":
        cached_decoders.quantise(model, tokens=row.batch(device))
    return model


def inputs(row: ZooRow, batch: int, device: str) -> list[Tensor]:
    return [_tensor(array, row, device) for array in row.inputs(batch, seed=0).values()]


def is_returned(output: str) -> bool:
    """Whether a peer returns the row's output of this name. It updates a KV cache in place instead."""
    return not output.startswith("present.")


def _dtype(row: ZooRow) -> torch.dtype:
    return torch.bfloat16 if cached_decoders.is_int4(row) else DTYPES[row.precision]


def _tensor(array: np.ndarray, row: ZooRow, device: str) -> Tensor:
    x = torch.from_numpy(array)
    if x.ndim == 4 and not cached_decoders.has_cache(row):
        has_channels_last = x.shape[3] < x.shape[1]
        x = (x.permute(0, 3, 1, 2) if has_channels_last else x).clone(memory_format=torch.channels_last)
    return x.to(_dtype(row) if x.is_floating_point() else x.dtype).to(device)
