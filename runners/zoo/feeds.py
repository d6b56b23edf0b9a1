"""The kinds of input that zoo models take."""

import math
from dataclasses import dataclass

import numpy as np

_PATCH_SIZES = (1, 4, 16, 64)  # in pixels


@dataclass(frozen=True)
class Images:
    """Square RGB images of mean 0 and variance 1: an overall colour, plus random patches of several sizes.

    White noise would not do. All such images look the same after global pooling, so they give the same output.
    """

    name: str
    size: int
    channels_last: bool = False

    def shapes(self, batch: int) -> dict[str, tuple[int, ...]]:
        plane = (self.size, self.size)
        return {self.name: (batch, *plane, 3) if self.channels_last else (batch, 3, *plane)}

    def generate(self, batch: int, random: np.random.Generator) -> dict[str, np.ndarray]:
        patches = (*_PATCH_SIZES, self.size)
        images = np.zeros((batch, 3, self.size, self.size), np.float32)
        for patch in patches:
            count = math.ceil(self.size / patch)
            colours = random.random((batch, 3, count, count), dtype=np.float32) - 0.5
            images += colours.repeat(patch, axis=2).repeat(patch, axis=3)[:, :, : self.size, : self.size]
        images *= math.sqrt(12 / len(patches))  # each uniform term has variance 1/12
        return {self.name: np.ascontiguousarray(images.transpose(0, 2, 3, 1)) if self.channels_last else images}


@dataclass(frozen=True)
class Tokens:
    """Random token ids. With `sentence_pair`, two segments, then padding over an eighth to a half of the length."""

    length: int
    vocabulary: int
    sentence_pair: bool = False

    def shapes(self, batch: int) -> dict[str, tuple[int, ...]]:
        names = ("input_ids", "attention_mask", "token_type_ids") if self.sentence_pair else ("input_ids",)
        return dict.fromkeys(names, (batch, self.length))

    def generate(self, batch: int, random: np.random.Generator) -> dict[str, np.ndarray]:
        ids = random.integers(1, self.vocabulary, (batch, self.length), dtype=np.int64)  # 0 is the padding token
        if not self.sentence_pair:
            return {"input_ids": ids}
        position = np.arange(self.length)
        used = random.integers(self.length // 2, self.length * 7 // 8, (batch, 1))
        mask = (position < used).astype(np.int64)
        return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": (position >= used // 2) * mask}
