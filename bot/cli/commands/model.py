"""Defines `pacebot model`, which inspects one model on the compiler."""

import json
import re
from collections.abc import Iterator
from enum import StrEnum
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bot.cli.commands import flags
from bot.core.errors import UserError
from bot.core.escaping import printable
from bot.core.formats.result import Verdict
from runners.errors import WorkerError
from runners.host.machine import Target, find_device

if TYPE_CHECKING:
    from bot.cli.model.model_under_test import ModelUnderTest

LONGEST_LINE = 2000


class Action(StrEnum):
    READ = "read"
    COMPILE = "compile"
    RUN = "run"
    PERF = "perf"
    VERIFY = "verify"
    EXPORT = "export"
    GENERATE = "generate"


class Precision(StrEnum):
    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"
    INT8 = "int8"


def _repeatable_option(flag: str, metavar: str, purpose: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{purpose} May be repeated.")


def model(
    action: Annotated[Action, typer.Argument(metavar="|".join(Action), help="What to do.")],
    name: Annotated[str, typer.Argument(metavar="FILE_OR_ROW", help="An ONNX file, or a row's name.")],
    target: flags.OnTarget = Target.CPU,
    arch: Annotated[str | None, typer.Option(metavar="NAME", help="Compile for this processor.")] = None,
    precision: Annotated[Precision | None, typer.Option(case_sensitive=False, help="Default: the row's.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="PATH", help="Where to write the action's output.")] = None,
    batch: flags.Batch = None,
    dim: Annotated[list[str] | None, _repeatable_option("--dim", "NAME=N", "A symbolic dimension's size.")] = None,
    shape: Annotated[list[str] | None, _repeatable_option("--shape", "NAME=1x128", "An input's shape.")] = None,
    inputs: Annotated[Path | None, typer.Option(metavar="FILE", help="An .npz file of inputs.")] = None,
    constant: Annotated[
        list[str] | None, _repeatable_option("--constant", "NAME=JSON", "Make an input constant.")
    ] = None,
    off: Annotated[list[str] | None, _repeatable_option("--off", "PASS", "Switch a pass off.")] = None,
    device: flags.Device = 0,
    threads: flags.Threads = 1,
    prompt: Annotated[
        str | None, typer.Option(metavar="TEXT", help="generate: the text to answer or continue.")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="generate: stop after N. Default: 256.")
    ] = None,
    capacity: Annotated[int | None, typer.Option(min=2, metavar="N", help="generate: the KV cache's tokens.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="generate: use no chat template.")] = False,
) -> None:
    """Inspect, run or verify one model on this checkout's compiler.

    \b
    read     Print the graph as imported, and after each pass
    compile  Count its kernels; --output is a folder for their machine code
    run      Summarise its outputs; --output is an .npz file for them
    perf     Time each kernel, then the whole model
    verify   Compare with onnxruntime, and find the first wrong node
    export   Write it as an ONNX file
    generate Stream a language model's text; it may be a folder, or a name on Hugging Face
    """
    from bot.cli.model.model_under_test import Overrides, resolve_model, use_nearest_compiler
    from bot.plan.rows import RunOptions

    overrides = Overrides(
        RunOptions(target=target, device=device, threads=threads, batch=batch),
        arch,
        precision and precision.value,
        dict(map(_parse_shape, shape or ())),
        inputs,
        dict(map(_parse_constant, constant or ())),
        tuple(off or ()),
        dict(map(_parse_dim, dim or ())),
    )
    if action is Action.GENERATE:
        _refuse_flags(action, output=output, batch=batch, shape=shape, dim=dim, inputs=inputs, constant=constant)
    else:
        _refuse_flags(action, prompt=prompt, max_tokens=max_tokens, capacity=capacity, raw=raw or None)
    if target is Target.ROCM and action in (Action.RUN, Action.PERF, Action.VERIFY, Action.GENERATE):
        find_device(target, device)  # with --arch, the whole model would compile first
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
    home = use_nearest_compiler(Path.cwd())
    from bot.cli.model.verification import OutputMismatch

    try:
        if action is Action.GENERATE:
            from bot.cli.model.generation.generate import USUAL_TOKENS, Generation, generate

            typer.echo(printable(f"Using {home}", LONGEST_LINE), err=True)
            return generate(
                name, Generation(_checked_prompt(prompt), max_tokens or USUAL_TOKENS, capacity, raw), overrides
            )
        tested = resolve_model(name, overrides, Path.cwd())
        typer.echo(printable(f"Using {home}", LONGEST_LINE), err=True)
        _print(action, tested, output)
    except OutputMismatch:
        raise typer.Exit(Verdict.FAIL.exit_status) from None
    except (ValueError, RuntimeError, WorkerError) as error:
        raise UserError(_with_flag_hints(str(error).removeprefix("ValueError: "))) from error


def _refuse_flags(action: Action, **given: object) -> None:
    if names := [name for name, value in given.items() if value is not None]:
        raise UserError(f"`pacebot model {action}` does not take --{names[0].replace('_', '-')}. Leave it out.")


def _checked_prompt(prompt: str | None) -> str:
    if prompt is None:
        raise UserError("`pacebot model generate` needs a prompt. Give one with --prompt TEXT.")
    if re.search("[\ud800-\udfff]", prompt):  # how Python passes on bytes that it could not decode
        raise UserError("--prompt is not valid text in this terminal's encoding. Give it as UTF-8.")
    return prompt


def _print(action: Action, tested: "ModelUnderTest", output: Path | None) -> None:
    from bot.core.progress import show_wait

    if output:
        tested.refuse_to_overwrite(output)
    # The first line takes longest. It comes before the file is opened, so that an invalid model erases no report.
    with show_wait("Preparing the model", 10):
        rest = _lines(action, tested, output)
        first = list(islice(rest, 1))
    lines = (printable(line, LONGEST_LINE) for line in chain(first, rest))
    if not output or action not in (Action.READ, Action.PERF, Action.VERIFY):
        from bot.core.console import print_text

        is_code = action in (Action.READ, Action.EXPORT)  # a listing, or flags to copy
        for line in lines:
            if is_code or not line:
                typer.echo(line)
            else:
                print_text(line)
        return
    with output.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def _lines(action: Action, tested: "ModelUnderTest", output: Path | None) -> Iterator[str]:
    from bot.cli.model import actions, export, verification

    match action:
        case Action.READ:
            return actions.read(tested)
        case Action.COMPILE:
            return actions.compile_model(tested, output)
        case Action.RUN:
            return actions.run(tested, output)
        case Action.PERF:
            return actions.perf(tested)
        case Action.VERIFY:
            return verification.verify(tested)
        case _:
            return export.export(tested, output)


def _parse_dim(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"(.+)=(\d{1,10})", text)):
        raise UserError(f"--dim: '{text}' is not a dimension's name and size, such as sequence_length=128.")
    return found[1], int(found[2])


def _parse_shape(text: str) -> tuple[str, tuple[int, ...]]:
    if not (found := re.fullmatch(r"(.+)=(\d{1,10}(?:[x,]\d{1,10})*)", text)):
        raise UserError(f"--shape: '{text}' is not an input's name and sizes, such as input_ids=1x128.")
    return found[1], tuple(map(int, re.split("[x,]", found[2])))


def _parse_constant(text: str) -> tuple[str, Any]:
    name, _, value = text.rpartition("=")
    try:
        return name, json.loads(value)
    except (ValueError, RecursionError):
        raise UserError(f"--constant: '{text}' is not an input's name and JSON, such as size=[2,3].") from None


def _with_flag_hints(message: str) -> str:
    """Adds the equivalent flag to a message that names a row's setting or an argument of `compiler.compile`."""
    if "`pacebot model`" in message:  # it gives the flags itself
        return message
    equivalents = {"input_shapes": "--shape NAME=1x128", "`constants`": "--constant NAME=JSON", "`arch`": "--arch NAME"}
    hints = [f"On the command line, use {flag}." for setting, flag in equivalents.items() if setting in message]
    return "\n".join([message, *hints])
