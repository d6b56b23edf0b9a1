"""Records how far a trained zoo row's answers agree with the reference's, as exact metrics."""

from pathlib import Path

from bot.core.formats.result import Better, Metric, MetricKind
from bot.plan.rows import RowDefinition
from runners.models.accuracy import MIN_INPUT_SETS
from runners.models.client import Feeds
from runners.standalone.worker import load_sets


def agreement_metrics(definition: RowDefinition, feeds: Feeds, outputs: Path) -> list[Metric]:
    """Count only the first input sets, which each side runs however its row is measured."""
    if not (definition.task and feeds.inputs and feeds.reference):
        return []
    sets = [load_sets(path, MIN_INPUT_SETS) for path in (feeds.inputs, outputs, feeds.reference)]
    return [
        Metric(each.name, value, each.unit, better=Better(each.better), kind=MetricKind.EXACT)
        for each, value in definition.task.compare(definition.precision, *sets).items()
    ]
