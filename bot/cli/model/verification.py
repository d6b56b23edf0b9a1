"""Implements `pacebot model verify`: compares outputs with the reference's, and finds the node and pass at fault."""

import os
from collections.abc import Iterator

import compiler
from bot.cli.model.model_under_test import ModelUnderTest, first_input_set
from bot.core.errors import UserError
from bot.report import number_format
from bot.report.accuracy import describe_failure
from bot.report.text_table import table_lines
from runners.models.accuracy import OutputComparison, check_accuracy
from runners.models.client import Feeds
from runners.standalone.worker import Arrays, as_arrays, load_sets
from runners.subjects.first_wrong_kernel import first_wrong_kernel, intermediate_tolerance
from runners.zoo.agreement import Measure


class OutputMismatch(Exception):
    """Ends the command with status 1, after the mismatch has been printed."""


def verify(tested: ModelUnderTest) -> Iterator[str]:
    os.environ["PACEBOT_VERIFY_GRAPH"] = "1"  # the compiler then checks its graph after each pass
    feeds = tested.feeds(with_reference=True)
    if not feeds.reference:
        raise UserError(str(feeds.problem))
    inputs, reference = load_sets(feeds.inputs) if feeds.inputs else [{}], load_sets(feeds.reference)
    program = compiler.compile(**tested.compile_arguments(feeds))
    actual, kernels = [as_arrays(program.run(arrays)) for arrays in inputs], program.kernels
    del program
    accuracy = check_accuracy(actual, reference, tested.limit)
    cells = [(output.name, _format_error(output), number_format.error(tested.limit)) for output in accuracy.outputs]
    yield from table_lines(("Output", "Error", "Limit"), cells)
    measures = _measures(tested, inputs, actual, reference)
    if measures:
        cells = [(each.name, f"{value:.6g}", f"{each.bound:.6g}") for each, value in measures.items()]
        yield from table_lines(("Metric", "Value", "Limit"), cells)
    broken = [f"{each.name} is past its limit" for each, value in measures.items() if not each.passes(value)]
    failure = ", and ".join(broken) if accuracy.passed else describe_failure(accuracy)
    yield f"{tested.definition.table.name}: " + (f"FAILED: {failure}" if failure else "PASSED")
    if not failure:
        return
    if accuracy.passed:  # the search for a cause goes by the RMS error
        raise OutputMismatch

    def exposed(names: list[str]) -> Arrays:
        return as_arrays(
            compiler.compile(**tested.compile_arguments(feeds, expose=names)).run(first_input_set(feeds.inputs))
        )

    limit = intermediate_tolerance(
        tested.limit, accuracy.error, tested.definition.precision, tested.overrides.options.target
    )
    label = first_wrong_kernel(
        tested.model, {label: each["outputs"] for label, each in kernels.items()}, exposed, limit
    )
    yield f"First wrong node: {label} ({kernels[label]['kind']})" if label else "No inner value is over its limit."
    yield from _blame_pass(tested, feeds, inputs, reference)
    raise OutputMismatch


def _measures(tested: ModelUnderTest, *sets: list[Arrays]) -> dict[Measure, float]:
    """Return a trained row's metrics. `sets` are its inputs, its outputs and the reference's."""
    task = tested.definition.task
    return task.compare(tested.definition.precision, *sets) if task else {}


def _format_error(output: OutputComparison) -> str:
    return number_format.NO_VALUE if output.error is None else number_format.error(output.error)


def _blame_pass(tested: ModelUnderTest, feeds: Feeds, inputs: list[Arrays], reference: list[Arrays]) -> Iterator[str]:
    """Recompiles with the optional passes off, all together and then one by one, to find the one at fault."""
    from compiler.inspection import switches

    def passes_without(*names: str) -> bool:
        program = compiler.compile(**tested.compile_arguments(feeds, **dict.fromkeys(names, False)))
        return check_accuracy([as_arrays(program.run(arrays)) for arrays in inputs], reference, tested.limit).passed

    if not passes_without(*switches()):
        yield "It still fails with every optional pass off."
    elif culprit := next(filter(passes_without, switches()), None):
        yield f"It passes with --off {culprit}."
    else:
        yield "It passes with every optional pass off, but not with any single one."
