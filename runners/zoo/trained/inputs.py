"""Makes the trained models' inputs: sentences, a story, drawings and speech. Each has a seeded order or variation.

texts.json holds each text with its token ids, so that listing or planning a row needs no tokenizer and no network.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from runners.zoo.feeds import Arrays, CachedDecoder, Shapes
from runners.zoo.trained import drawings, speech

SMOLLM2 = CachedDecoder(words=49_152, layers=30, key_heads=3, head_width=64, dtype="float32")
TRANSCRIBE = (50258, 50259, 50359, 50363)  # Whisper's tokens for: start, English, transcribe, no timestamps
_SENTENCE_TOKENS = 32


@dataclass(frozen=True)
class Text:
    text: str
    ids: list[int]
    phones: str = ""  # as speech.py spells them


@cache
def texts(model: str) -> list[Text]:
    return [Text(**entry) for entry in json.loads(Path(__file__).with_name("texts.json").read_bytes())[model]]


@dataclass(frozen=True)
class Sentences:
    """Padded sentences for MiniLM."""

    def shapes(self, batch: int) -> Shapes:
        return dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (batch, _SENTENCE_TOKENS))

    def generate(self, batch: int, random: np.random.Generator) -> Arrays:
        sentences, ids = texts("minilm"), np.zeros((batch, _SENTENCE_TOKENS), np.int64)
        for row, index in zip(ids, np.resize(random.permutation(len(sentences)), batch), strict=True):
            row[: len(sentences[index].ids)] = sentences[index].ids
        return {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}


@dataclass(frozen=True)
class Story:
    """A prompt for SmolLM2, from a random paragraph on, and an empty cache. Its batch is the number of tokens."""

    def shapes(self, batch: int) -> Shapes:
        return SMOLLM2.shapes(1, batch, capacity=batch)

    def generate(self, batch: int, random: np.random.Generator) -> Arrays:
        paragraphs = [paragraph.ids for paragraph in texts("smollm2")]
        first = random.integers(len(paragraphs))
        ids = np.resize(np.concatenate(paragraphs[first:] + paragraphs[:first], dtype=np.int64), (1, batch))
        return SMOLLM2.generate(np.zeros(1, np.int64), batch, batch, random) | {"input_ids": ids}


@dataclass(frozen=True)
class Drawings:
    def shapes(self, batch: int) -> Shapes:
        return {"input": (batch, 3, drawings.SIZE, drawings.SIZE)}

    def generate(self, batch: int, random: np.random.Generator) -> Arrays:
        subjects = np.resize(random.permutation(list(drawings.SUBJECTS)), batch)
        return {"input": np.stack([drawings.draw(subject, random) for subject in subjects])}


@dataclass(frozen=True)
class Speech:
    """Spoken sentences for Whisper's encoder, and their transcript for its decoder."""

    def shapes(self, batch: int) -> Shapes:
        tokens = len(TRANSCRIBE) + sum(len(sentence.ids) for sentence in texts("whisper"))
        return {"input_features": (batch, speech.BANDS, speech.FRAMES), "input_ids": (batch, tokens)}

    def generate(self, batch: int, random: np.random.Generator) -> Arrays:
        sentences, audio, ids = texts("whisper"), [], []
        for _ in range(batch):
            said = [sentences[index] for index in random.permutation(len(sentences))]
            audio.append(speech.spectrogram([sentence.phones for sentence in said], pitch=random.uniform(105, 135)))
            ids.append([*TRANSCRIBE, *(token for sentence in said for token in sentence.ids)])
        return {"input_features": np.stack(audio), "input_ids": np.array(ids, np.int64)}
