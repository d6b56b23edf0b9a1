"""Runs a language model on a KV cache that stays on the device: a prompt in chunks, and then one token at a time."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from operator import index

import numpy as np

from compiler.runtime.executable import Executable
from compiler.runtime.program import Program, load
from compiler.runtime.weights import LoadedWeights
from compiler.target import Target

TOKENS, MASK, POSITIONS, LOGITS = "input_ids", "attention_mask", "position_ids", "logits"
START = "(first position)"  # the input that the importer adds to a file whose cache grows
STEPS_PER_CHUNK = 4  # a chunk costs more than this many single tokens, which each read all the weights


class Decoder:
    """What `compile_decoder` returns. It holds one sequence, so only one thread at a time may use it."""

    def __init__(
        self, entry_points: Sequence[Executable], weights: LoadedWeights, capacity: int, target: Target, device: int
    ) -> None:
        """The first entry point takes a chunk, and the last one token. Neither lists the cache among its inputs."""
        self.capacity, self.vocabulary = capacity, entry_points[-1].outputs[LOGITS].shape[-1]
        self._tokens: list[int] = []
        self._chunk = entry_points[0].inputs[TOKENS].shape[1]
        self._names = [*entry_points[-1].inputs]
        owner, gpu = (
            cache(partial(load, entry_points[-1], weights, target, device)),
            None if target.name == "cpu" else device,
        )
        self._step = Program(entry_points[-1], owner, gpu)
        self._prefill = Program(entry_points[0], lambda: load(entry_points[0], weights, target, device, owner()), gpu)

    @property
    def length(self) -> int:
        """The number of tokens in the cache."""
        return len(self._tokens)

    def reset(self) -> None:
        """Start a new sequence. The cache needs no clearing, since nothing reads past the tokens that are present."""
        self._tokens = []

    def feed(self, tokens: Iterable[int]) -> np.ndarray:
        """Append the tokens to the sequence, and return the float32 logits of the token that follows them."""
        sequence = self._tokens + self._checked(tokens)
        done, last = self.length, len(sequence) - 1
        while self._chunk > 1 and last - done > STEPS_PER_CHUNK:
            # A last chunk that is not full goes over earlier tokens again, so it never reaches past the capacity. If
            # there are too few it is padded, and later tokens overwrite the padding.
            start = max(min(done, last - self._chunk), 0)
            chunk = sequence[start : start + self._chunk]
            self._run(self._prefill, chunk + chunk[-1:] * (self._chunk - len(chunk)), start)
            done = min(start + self._chunk, last)
        for position in range(done, last + 1):
            outputs = self._run(self._step, [sequence[position]], position)
        self._tokens = sequence
        return outputs[LOGITS].ravel().astype(np.float32, copy=False)

    def generate(self, prompt: Iterable[int]) -> Iterator[int]:
        """Feed the prompt, and yield the likeliest next token (greedy decoding) until the caller stops.

        A token is fed only when the next one is asked for. Raises ValueError once the cache is full.
        """
        while True:
            logits = self.feed(prompt)
            if not np.isfinite(logits[token := int(logits.argmax())]):
                raise ValueError(f"the model's logits are not finite after {self.length:,} tokens")
            yield token
            prompt = [token]

    def _checked(self, tokens: Iterable[int]) -> list[int]:
        try:
            numbers = [*map(index, tokens)]
        except TypeError:
            raise ValueError("the tokens must be one flat sequence of integers") from None
        if not numbers:
            raise ValueError("there are no tokens to feed")
        if (total := self.length + len(numbers)) > self.capacity:
            raise ValueError(
                f"the sequence would have {total:,} tokens, but the cache holds {self.capacity:,}. "
                "Compile with a larger `capacity`"
            )
        if outside := [number for number in numbers if not 0 <= number < self.vocabulary]:
            raise ValueError(f"there is no token {outside[0]}: the model has 0 to {self.vocabulary - 1}")
        return numbers

    def _run(self, program: Program, tokens: list[int], start: int) -> dict[str, np.ndarray]:
        end = start + len(tokens)
        inputs = {
            TOKENS: np.array([tokens]),
            POSITIONS: np.arange(start, end)[None],
            MASK: np.arange(self.capacity)[None] < end,
            START: np.array([start]),
        }
        return program.run({name: inputs[name] for name in self._names})
