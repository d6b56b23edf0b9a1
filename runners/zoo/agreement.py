"""Measures how far a trained model's answers agree with the reference's, in the terms of its task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from runners.zoo.feeds import Arrays

Sets = Sequence[Arrays]  # an item for each input set
# How far each may be from perfect: a cosine, a KL divergence in nats, and the share of top answers. They are for any
# target, so those of fp32 leave room for TF32. Two answers that nearly tie may swap without any fault.
_ALLOWED = {
    "fp32": (1e-4, 1e-3, 0.03),
    "fp16": (1e-3, 5e-3, 0.05),
    "bf16": (1e-2, 5e-2, 0.15),
    "int8": (5e-2, 0.25, 0.25),
}


@dataclass(frozen=True)
class Measure:
    """An exact metric. A row fails if it is further than `allowed` from its perfect value."""

    name: str
    better: Literal["lower", "higher"]
    allowed: float
    unit: str = ""

    @property
    def bound(self) -> float:
        return self.allowed if self.better == "lower" else 1 - self.allowed

    def passes(self, value: float) -> bool:
        return value <= self.bound if self.better == "lower" else value >= self.bound


@dataclass(frozen=True)
class Task:
    """What a model's `output` holds: each token's embedding, or the logits of classes or of next tokens."""

    answer: Literal["embedding", "class", "token"]
    output: str

    def measures(self, precision: str) -> list[Measure]:
        cosine, divergence, top = _ALLOWED[precision]
        if self.answer == "embedding":
            return [Measure("cosine", "higher", cosine)]
        return [Measure(f"top_{self.answer}", "higher", top), Measure("kl_divergence", "lower", divergence, "nats")]

    def compare(self, precision: str, inputs: Sets, actual: Sets, reference: Sets) -> dict[Measure, float]:
        """Return each measure over all the input sets, or none if an output is unusable, which fails on accuracy."""
        if len(actual) != len(reference):
            return {}
        for got, want in zip(actual, reference, strict=True):
            found = got.get(self.output)
            if found is None or found.shape != want[self.output].shape or not np.isfinite(found).all():
                return {}
        ours, theirs = (np.concatenate([each[self.output] for each in sets]) for sets in (actual, reference))
        if self.answer == "embedding":
            values = [_lowest_cosine(ours, theirs, np.concatenate([each["attention_mask"] for each in inputs]))]
        else:
            ours, theirs = (logits.reshape(-1, logits.shape[-1]) for logits in (ours, theirs))
            same_top = ours.argmax(axis=1) == theirs.argmax(axis=1)
            values = [float(same_top.mean()), float(np.mean([*map(_divergence, ours, theirs)]))]
        return dict(zip(self.measures(precision), values, strict=True))


def _lowest_cosine(actual: np.ndarray, reference: np.ndarray, mask: np.ndarray) -> float:
    """Compare each sentence's embedding, which is the mean of its tokens' without the padding."""
    ours, theirs = (np.einsum("stw,st->sw", tokens.astype(np.float64), mask) for tokens in (actual, reference))
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return float(np.min(np.sum(ours * theirs, axis=1) / np.maximum(lengths, np.finfo(np.float64).tiny)))


def _divergence(actual: np.ndarray, reference: np.ndarray) -> float:
    """Return KL(reference || actual) for one answer's logits."""
    ours, theirs = _log_softmax(actual), _log_softmax(reference)
    return max(float(np.sum(np.exp(theirs) * (theirs - ours))), 0.0)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - float(logits.max())
    return shifted - np.log(np.exp(shifted).sum())
