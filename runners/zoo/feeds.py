"""Generates the seeded inputs that zoo models are fed: images, sentence pairs, token ids, KV caches and arrays."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

CASED_WORDS, UNCASED_WORDS = 28_996, 30_522
GPT2_WORDS, LLAMA_WORDS, T5_WORDS, WHISPER_WORDS, WIKITEXT_WORDS = 50_257, 32_000, 32_110, 51_865, 33_278
_CAP = 1_000_000  # stands for each of MLPerf's six tables of 3 to 40 million rows, which would take 96 GB
CRITEO_TABLES = (
    *(_CAP, 39043, 17289, 7420, 20263, 3, 7120, 1543, 63, _CAP, _CAP, 403346, 10),
    *(2208, 11938, 155, 4, 976, 14, _CAP, _CAP, _CAP, 585935, 12972, 108, 36),
)
_KEY_STD = 1.6  # about that of the keys that the models compute, so that attention to the past is as sharp
_LENGTHS = 32  # how many different lengths the sequences of a batch have
_PATCH_SIZES = (1, 4, 16, 64)  # in pixels
Shapes = dict[str, tuple[int, ...]]
Arrays = dict[str, np.ndarray]


class Feed(Protocol):
    """Makes some of a model's inputs. Its repr is part of their key in the cache."""

    def shapes(self, batch: int) -> Shapes: ...

    def generate(self, batch: int, random: np.random.Generator) -> Arrays: ...


@dataclass(frozen=True)
class Images:
    """Square RGB images of mean 0 and variance 1: an overall colour, plus random patches of several sizes.

    White noise would not do. All such images look the same after global pooling, so they give the same output.
    """

    size: int
    tensorflow: bool = False

    def shapes(self, batch: int) -> Shapes:
        plane = (self.size, self.size)
        return {"input:0": (batch, *plane, 3)} if self.tensorflow else {"input": (batch, 3, *plane)}

    def generate(self, batch: int, random: np.random.Generator) -> Arrays:
        patches = (*_PATCH_SIZES, self.size)
        images = np.zeros((batch, 3, self.size, self.size), np.float32)
        for patch in patches:
            count = math.ceil(self.size / patch)
            colours = random.random((batch, 3, count, count), dtype=np.float32) - 0.5
            images += colours.repeat(patch, axis=2).repeat(patch, axis=3)[:, :, : self.size, : self.size]
        images *= math.sqrt(12 / len(patches))  # each uniform term has variance 1/12
        return dict.fromkeys(self.shapes(batch), images.transpose(0, 2, 3, 1).copy() if self.tensorflow else images)


@dataclass(frozen=True)
class SentencePair:
    """Random token ids in two segments, then padding over an eighth to a half of the length."""

    length: int
    words: int

    def shapes(self, batch: int) -> Shapes:
        return dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (batch, self.length))

    def generate(self, batch: int, random: np.random.Generator) -> Arrays:
        ids = random.integers(1, self.words, (batch, self.length), dtype=np.int64)  # 0 is the padding token
        position = np.arange(self.length)
        used = random.integers(self.length // 2, self.length * 7 // 8, (batch, 1))
        mask = (position < used).astype(np.int64)
        return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": (position >= used // 2) * mask}


@dataclass(frozen=True)
class Uniform:
    """An array of random indices under `below` (one bound, or one for each column), or else floats of variance 1."""

    name: str
    shape: tuple[int | None, ...]  # with None for the batch
    below: int | tuple[int, ...] | None = None
    dtype: str = "float32"

    def shapes(self, batch: int) -> Shapes:
        return {self.name: tuple(size or batch for size in self.shape)}

    def generate(self, batch: int, random: np.random.Generator) -> Arrays:
        shape = self.shapes(batch)[self.name]
        if self.below:
            return {self.name: random.integers(0, self.below, shape, dtype=np.int64)}
        return {self.name: ((random.random(shape, dtype=np.float32) - 0.5) * math.sqrt(12)).astype(self.dtype)}


def tokens(length: int, words: int) -> Uniform:
    return Uniform("input_ids", (None, length), words)


@dataclass(frozen=True)
class CachedDecoder:
    """The sizes that fix the inputs of a decoder with a KV cache."""

    words: int
    layers: int
    key_heads: int
    head_width: int
    dtype: str

    def shapes(self, batch: int, new: int, capacity: int) -> Shapes:
        pasts = (f"past_key_values.{layer}.{kind}" for layer in range(self.layers) for kind in ("key", "value"))
        cache = dict.fromkeys(pasts, (batch, self.key_heads, capacity, self.head_width))
        return {"input_ids": (batch, new), "attention_mask": (batch, capacity), **cache}

    def generate(self, lengths: np.ndarray, new: int, capacity: int, random: np.random.Generator) -> Arrays:
        """Make `new` tokens for each sequence, after `lengths` cached ones.

        The rest of the cache is zero, as onnxruntime leaves it, so a cache written in place has the same outputs.
        """
        shapes = self.shapes(len(lengths), new, capacity)
        arrays: Arrays = {
            "input_ids": random.integers(0, self.words, shapes["input_ids"], dtype=np.int64),
            "attention_mask": (np.arange(capacity) < lengths[:, None] + new).astype(np.int64),
        }
        for name in [name for name in shapes if name not in arrays]:
            arrays[name] = np.zeros(shapes[name], self.dtype)
            spread = math.sqrt(12) * (_KEY_STD if name.endswith("key") else 1)
            for sequence, length in zip(arrays[name], lengths, strict=True):
                used = sequence[:, :length]
                used[:] = (random.random(used.shape, dtype=np.float32) - 0.5) * spread
        return arrays


@dataclass(frozen=True)
class Prompt:
    """One sequence's first tokens, and an empty cache that they fill. Its batch is the number of tokens."""

    decoder: CachedDecoder

    def shapes(self, batch: int) -> Shapes:
        return self.decoder.shapes(1, batch, capacity=batch)

    def generate(self, batch: int, random: np.random.Generator) -> Arrays:
        return self.decoder.generate(np.zeros(1, np.int64), batch, batch, random)


@dataclass(frozen=True)
class NextToken:
    """One token for each sequence, and a cache of random keys and values.

    The first sequence has `past` cached tokens, and each later one has one fewer, so each needs its own position.
    """

    decoder: CachedDecoder
    past: int
    capacity: int

    def shapes(self, batch: int) -> Shapes:
        return self.decoder.shapes(batch, 1, self.capacity)

    def generate(self, batch: int, random: np.random.Generator) -> Arrays:
        return self.decoder.generate(self.past - np.arange(batch) % _LENGTHS, 1, self.capacity, random)


LLAMA_1B = CachedDecoder(words=128_256, layers=16, key_heads=8, head_width=64, dtype="float16")
WHISPER = CachedDecoder(WHISPER_WORDS, layers=4, key_heads=6, head_width=64, dtype="float32")
