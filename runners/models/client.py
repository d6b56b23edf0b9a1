"""Gets a row's model, inputs and reference outputs from the cache, or else from a short-lived worker."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from runners.host.caches import cache_root
from runners.host.resources import core_count
from runners.models.accuracy import input_sets_needed
from runners.models.cached_files import are_cached, calibration_file, feed_files
from runners.process.launch import Launch
from runners.process.limited import DEFAULT_SECONDS, Limits, default_memory_limit
from runners.process.worker_client import LAUNCHER, Worker
from runners.standalone.worker import load_sets
from runners.zoo import ROWS, ZooRow


@dataclass(frozen=True)
class ModelSource:
    """Where a row's model comes from, a zoo row or a file, and what the row's settings say about its inputs."""

    batch: int
    zoo: str | None = None
    path: Path | None = None
    is_onnx: bool = True  # any other file is only passed on to the adapter
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    inputs: Path | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Model:
    source: ModelSource
    path: Path
    digest: str  # of the file and its external data; for a zoo row, its definition
    size: int
    input_shapes: dict[str, tuple[int, ...]]
    precision: str = "fp32"  # that the file is stored in
    required_precision: str | None = None  # the same, for a runtime that declines the rounding of `accuracy_level`

    @property
    def counted_sets(self) -> int | None:
        """How many input sets count towards the error, or None for all.

        A row's own inputs are the first set. The second is a perturbed copy, which only shows that outputs follow
        inputs.
        """
        return 1 if self.source.inputs else None


@dataclass(frozen=True)
class Feeds:
    """The paths of a row's .npz files. `problem` says why there is no `reference`, if one was asked for."""

    inputs: Path | None = None
    constants: Path | None = None
    reference: Path | None = None
    problem: str | None = None
    calibration: Path | None = None


class ModelWorker:
    """A proxy for model_worker.py, which it starts only if the cache lacks something.

    An invalid model raises a WorkerError of kind "invalid".
    """

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup

    @cached_property
    def _worker(self) -> Worker:
        limits = Limits(DEFAULT_SECONDS, default_memory_limit())  # a row's own limits are for its subject
        launch = Launch(Path.cwd(), {"PACEBOT_CACHE": str(cache_root())}).with_threads(core_count())
        script = (LAUNCHER, "runners.models.model_worker")
        return self._cleanup.enter_context(Worker("reference", script, launch, limits))

    def inspect(self, source: ModelSource) -> Model:
        if source.zoo:
            row = ROWS[source.zoo]
            path = row.recipe.find(cache_root() / "zoo") or self._build(row)
            size = sum(file.stat().st_size for file in path.parent.glob("model.*"))
            return Model(source, path, row.definition, size, row.input_shapes(source.batch), row.recipe.precision)
        found = self._worker.call("inspect", source=vars(source))
        shapes = {name: tuple(shape) for name, shape in found["input_shapes"].items()}
        return Model(
            source,
            Path(found["path"]),
            found["digest"],
            found["size"],
            shapes,
            found["precision"],
            found["required_precision"],
        )

    def _build(self, row: ZooRow) -> Path:
        for file in row.recipe.files:  # in this process, so that a missing network is the machine's fault
            file.fetch()
        return Path(self._worker.call("build", zoo=row.name))

    def feeds(self, model: Model, precision: str, with_reference: bool, sets: int = 1, pooled: bool = True) -> Feeds:
        """Make `sets` seeded input sets. With `pooled`, add enough to give each output the values that its error needs.

        A set is the same however many others there are.
        """
        feeds = self._feeds(model, with_reference, sets)
        if pooled and feeds.reference and not model.source.inputs:
            needed = input_sets_needed(load_sets(feeds.reference, 1)[0])
            feeds = self._feeds(model, with_reference, needed) if needed > sets else feeds
        if precision != "int8":
            return feeds
        calibration = calibration_file(_as_json(model))
        if not are_cached({"calibration": calibration}):
            self._worker.call("calibration", model=_as_json(model))
        return replace(feeds, calibration=calibration)

    def _feeds(self, model: Model, with_reference: bool, sets: int) -> Feeds:
        files, problem = feed_files(_as_json(model), with_reference, sets), None
        if not are_cached(files):
            problem = self._worker.call("feeds", model=_as_json(model), with_reference=with_reference, sets=sets)
        return Feeds(files["inputs"], files.get("constants"), None if problem else files.get("reference"), problem)

    def outputs_for(self, model: Model, inputs: Path, count: int, path: Path) -> None:
        """Write the reference's outputs for the first `count` input sets of another model."""
        self._worker.call("outputs_for", model=_as_json(model), inputs=inputs, count=count, path=path)

    def inner_values(self, model: Model, names: Sequence[str], path: Path) -> None:
        """Write the reference's values for the first input set, leaving out names that the model does not have."""
        self._worker.call("inner_values", model=_as_json(model), names=names, path=path)


@contextmanager
def model_worker() -> Iterator[ModelWorker]:
    with ExitStack() as cleanup:
        yield ModelWorker(cleanup)


def _as_json(model: Model) -> dict[str, Any]:
    return vars(model) | {"source": vars(model.source)}
