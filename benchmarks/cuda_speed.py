"""The compiler's rate beside uncompiled PyTorch in a CUDA graph: python -m benchmarks.cuda_speed

Needs torch, torchvision and transformers. The peer has the same architecture, batch, precision and outputs, with
weights of its own. Its image arrives as fp16 and channels last; ours arrives as the model file has it.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np
import torch
import torchvision
from torch.fx.experimental.optimization import fuse
from transformers import BertConfig, BertModel

import compiler
from benchmarks.race import race, table_row
from runners.caches import cache_root
from runners.zoo import ROWS

Forms = dict[str, Callable[[], torch.Tensor]]


def resnet(inputs: np.ndarray) -> Forms:
    model, image = torchvision.models.resnet50().cuda(), torch.from_numpy(inputs).cuda()
    for _ in range(30):  # settles BatchNorm's statistics: zeros and infinities would run at another speed
        model(image[:8])
    layout = {"dtype": torch.float16, "memory_format": torch.channels_last}
    plain, image = model.eval().to(**layout), image.to(**layout)
    folded = fuse(plain).to(**layout)
    return {"plain": lambda: plain(image), "BatchNorm folded": lambda: folded(image)}


def bert(inputs: np.ndarray) -> Forms:
    model = BertModel(BertConfig(vocab_size=28996, attn_implementation="sdpa")).eval().to("cuda", torch.float16)
    tokens = torch.from_numpy(inputs).cuda()
    # While a graph is captured, `forward` builds a mask and so takes a slower attention kernel. Its parts do not.
    return {"sdpa": lambda: model.pooler(model.encoder(model.embeddings(tokens)).last_hidden_state)}


def captured(forward: Callable[[], torch.Tensor]) -> Callable[[], None]:
    for _ in range(3):
        if not forward().isfinite().all():
            raise SystemExit("the peer's output is not finite")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        forward()

    def step() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return step


@torch.no_grad()
def main() -> None:
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| Row | Batch | Pacebot, a second | PyTorch | Ratio (quartiles) |\n|:--|--:|--:|--:|--:|")
    notes = []
    for name, peer in {"torchvision-resnet50_fp16": resnet, "bert_base_cased_fp16": bert}.items():
        row, batch = ROWS[name], ROWS[name].batch("cuda")
        inputs, model = row.inputs(batch, seed=0), row.model(cache_root() / "zoo")
        program = compiler.compile(model, target="cuda", precision=row.precision, input_shapes=row.input_shapes(batch))
        forms = peer(*inputs.values())
        steps = {form: captured(forward) for form, forward in forms.items()}
        times = race(steps | {"ours": program.bind(inputs)}, rounds=21, calls=5, pause=0.05)
        best = min(forms, key=lambda form: np.median(times[form]))
        print(table_row(name, batch, times["ours"], times[best])[0], flush=True)
        by_kind, kernels = Counter[str](), program.kernels
        for label, seconds in program.profile(inputs).items():
            by_kind[kernels[label]["kind"]] += round(seconds * 1e6)
        notes.append(f"{name}: the peer's best form is {best}; our microseconds by kind: {dict(by_kind)}")
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
