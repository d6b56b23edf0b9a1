"""Pacebot's adapter. Weights and inputs are seeded, so the head's outputs can be held to the base's."""

import torch
from model import WIDTH, Mixer

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class Program:
    def __init__(self, row):
        if row["precision"] not in DTYPES:
            raise NotImplementedError(f"no {row['precision']}")
        torch.manual_seed(0)
        torch.set_num_threads(row["threads"])
        self.device = torch.device("cpu" if row["target"] == "cpu" else f"cuda:{row['device']}")  # ROCm's name too
        self.model = Mixer().eval().to(self.device, DTYPES[row["precision"]])
        self.x = torch.randn(row["batch"], WIDTH).to(self.device, DTYPES[row["precision"]])

    @torch.inference_mode()
    def step(self):
        self.y = self.model(self.x)
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def bind(self, inputs):
        return self.step

    def outputs(self):
        return {"y": self.y.float().cpu().numpy()}

    def run(self, inputs):
        self.step()
        return self.outputs()


def load(row):
    return Program(row)
