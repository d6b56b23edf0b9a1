"""Streams a language model's greedy continuation of a prompt to standard output, and its speed to standard error."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import typer

import compiler
from bot.cli.model.generation.hub import hub_files
from bot.cli.model.generation.model_files import ModelFiles, local_files
from bot.cli.model.generation.text_format import TextFormat
from bot.cli.model.model_under_test import Overrides
from bot.core.errors import UserError
from bot.core.escaping import printable
from bot.core.progress import show_wait
from bot.report import number_format

USUAL_TOKENS, USUAL_CAPACITY = 256, 2048
LONGEST_PATH = 2000
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tabs and newlines, since a terminal would obey them


@dataclass(frozen=True)
class Generation:
    """The flags that only `generate` takes."""

    prompt: str
    max_tokens: int
    capacity: int | None
    is_raw: bool


def generate(name: str, asked: Generation, overrides: Overrides) -> None:
    if not hasattr(compiler, "compile_decoder"):
        raise UserError("This checkout's compiler is too old to generate text. Run the command outside the checkout.")
    files = _find(name)
    typer.echo(printable(f"Model: {files.model}", LONGEST_PATH), err=True)
    text = TextFormat.of(files)
    if not (prompt := text.encode(asked.prompt, asked.is_raw)):
        raise UserError("The prompt has no tokens. Give some text in --prompt.")
    capacity = _capacity(asked, len(prompt), text.context)
    if len(prompt) > capacity:
        raise UserError(f"The prompt has {len(prompt):,} tokens, but {_limit(capacity, text.context)}")
    with show_wait("Preparing the model", 30):
        decoder = compiler.compile_decoder(
            files.model,
            capacity=capacity,
            target=overrides.options.target.value,
            precision=overrides.precision or "fp32",
            threads=overrides.options.threads,
            device=overrides.options.device,
            arch=overrides.arch,
            options=dict.fromkeys(overrides.off, False),
        )
        decoder.feed(prompt[:1])  # this loads the model, which is no part of the time to first token
        decoder.reset()

    room = capacity - len(prompt) + 1  # the last token is never fed
    seconds, has_ended = _stream(islice(decoder.generate(prompt), min(asked.max_tokens, room)), prompt, text)
    for line in _speeds(len(prompt), seconds):
        typer.echo(line, err=True)
    if not has_ended and room < asked.max_tokens:
        raise UserError(f"The text is cut short, since {_limit(capacity, text.context)}")
    if not has_ended:
        typer.echo(f"Stopped at --max-tokens {asked.max_tokens}.", err=True)


def _find(name: str) -> ModelFiles:
    """Takes `name` as a path if it looks like one, so that a mistyped path is not sent to the hub."""
    if name and Path(name).exists():
        return local_files(Path(name))
    if not name or name.startswith(("/", ".", "~")) or (name.endswith(".onnx") and name.count("/") < 2):
        raise UserError(f"There is no file or folder '{name}'. Check the path.")
    return hub_files(name)


def _capacity(asked: Generation, prompt: int, context: int | None) -> int:
    """Rounds the default up to a power of two, so that most prompts share one compilation."""
    if asked.capacity and context and asked.capacity > context:
        raise UserError(f"--capacity is {asked.capacity:,}, but the model was made for at most {context:,} tokens.")
    enough = max(USUAL_CAPACITY, 1 << (prompt + asked.max_tokens - 1).bit_length())
    return asked.capacity or min(enough, context or enough)


def _limit(capacity: int, context: int | None) -> str:
    if capacity == context:
        return f"the model was made for at most {capacity:,} tokens. Shorten the prompt."
    return f"the KV cache holds {capacity:,} tokens. Raise --capacity, or shorten the prompt."


def _stream(tokens: Iterator[int], prompt: list[int], text: TextFormat) -> tuple[list[float], bool]:
    """Prints each token as it comes. Returns the time that the model took for each, and whether it ended the text."""
    stream, seconds = text.tokenizer.decode_stream(prompt, skip_special_tokens=True), []
    try:
        started = time.perf_counter()
        for token in tokens:
            seconds.append(time.perf_counter() - started)
            if token in text.end_tokens:
                return seconds, True
            typer.echo(CONTROLS.sub(lambda control: printable(control[0]), stream.step(token) or ""), nl=False)
            started = time.perf_counter()
        return seconds, False
    finally:
        typer.echo()


def _speeds(prompt: int, seconds: list[float]) -> Iterator[str]:
    first, *later = seconds
    yield f"Tokens: {prompt:,} in the prompt, {len(seconds):,} generated"
    yield f"Time to first token: {number_format.duration(first)}"
    yield f"Tokens a second after that: {number_format.rate(len(later) / sum(later) if later else None)}"
