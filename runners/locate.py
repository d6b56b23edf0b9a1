"""The first kernel whose result departs from the reference's, for a row that failed its accuracy check."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from runners.accuracy import check_accuracy
from runners.models import Model, model_worker
from runners.protocol import gather
from runners.sides import Job
from runners.worker import load_sets

FIRST_PROBES = 8  # before the values' sizes are known
PROBE_BYTES = 2**29  # of inner values held at once


def first_wrong_kernel(
    job: Job, model: Model, written: Mapping[str, Sequence[str]], limit: float, scratch: Path
) -> str | None:
    """`written` gives the ONNX values that each kernel writes, by label, in schedule order.

    All the inner values of a large model do not fit in memory, so each round exposes a spread and narrows the search.
    """
    values = [(label, name) for label, names in written.items() for name in names]
    start, stop, width, culprit = 0, len(values), FIRST_PROBES, None
    while start < stop:
        stride = math.ceil((stop - start) / width)
        probes = range(start + stride - 1, stop, stride)
        wrong, largest = _probe(job, model, [values[index][1] for index in probes], limit, scratch)
        first = next((index for index in probes if values[index][1] in wrong), None)
        if first is not None:
            stop, culprit = first, values[first][0]
        if stride == 1:
            break
        width = max(PROBE_BYTES // largest, FIRST_PROBES)
        # A right value clears what came before it only on its own branch, so look at them all when they fit.
        start = 0 if stop <= width else max((index + 1 for index in probes if index < stop), default=start)
    return culprit


def _probe(job: Job, model: Model, names: list[str], limit: float, scratch: Path) -> tuple[set[str], int]:
    """Which of these values are wrong, and the bytes in the largest."""
    theirs, ours = scratch / "inner-reference.npz", scratch / "inner.npz"
    with model_worker(job.limits) as models:
        models.inner_values(model, names, theirs)
    expected = load_sets(theirs)[0]
    exposing = replace(job, row=replace(job.row, options={**job.row.options, "expose": list(expected)}))
    with exposing.start() as worker:
        exposing.send_load(worker)
        gather([worker])
        worker.call("run", inputs=job.inputs, outputs=ours, count=1)
    actual = load_sets(ours)
    theirs.unlink()
    ours.unlink()
    shown = [name for name in expected if name in actual[0]]
    wrong = {name for name in shown if not check_accuracy(actual, [{name: expected[name]}], limit).passed}
    return wrong, max([1, *(value.nbytes for value in expected.values())])
