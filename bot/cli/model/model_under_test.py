"""Resolves the file or row that `pacebot model` was given to a model, its inputs and the compiler's arguments."""

import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bot.core.errors import UserError
from bot.core.suggest import did_you_mean
from bot.measure.model import batch_size, input_shapes, model_source, takes_batch
from bot.plan.listing import project_root
from bot.plan.rows import RowDefinition, RunOptions, define_row, tolerance
from bot.settings.file import RowTable, SettingsFile, read_settings
from runners.models.client import Feeds, Model, model_worker
from runners.models.decoder_inputs import CACHE_BRANCH
from runners.models.onnx_file import external_data
from runners.standalone.worker import Arrays, CheckoutOnlyFinder, load_sets
from runners.subjects.sides import DEFAULT_ADAPTER
from runners.zoo import ROWS

BUNDLED = Path(__file__).parents[3]
# These tell a version of the bundled compiler from a subject's own package of that name.
COMPILER_FILES = (DEFAULT_ADAPTER, "compiler/api.py", "compiler/inspection.py", "compiler/machine_code.py")


@dataclass(frozen=True)
class Overrides:
    """The command line's flags, each of which overrides the row's setting."""

    options: RunOptions
    arch: str | None = None
    precision: str | None = None
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    inputs: Path | None = None
    constants: dict[str, Any] = field(default_factory=dict)
    off: tuple[str, ...] = ()
    dims: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelUnderTest:
    definition: RowDefinition
    model: Model
    overrides: Overrides

    @property
    def batch(self) -> int:
        return batch_size(self.definition, self.model)

    @property
    def limit(self) -> float:
        precision = self.model.required_precision or self.model.precision  # the compiler ignores `accuracy_level`
        return tolerance(self.definition, self.definition, self.overrides.options.target, precision)

    def refuse_to_overwrite(self, *outputs: Path) -> None:
        sources = [self.model.path, *external_data(self.model.path), *filter(None, [self.model.source.inputs])]
        for output in filter(Path.exists, outputs):
            if any(map(output.samefile, sources)):
                raise UserError(f"That would overwrite {output}, which the model needs. Choose another --output.")

    def feeds(self, with_reference: bool = False) -> Feeds:
        with model_worker() as models:
            return models.feeds(self.model, self.definition.precision, with_reference)

    def compile_arguments(self, feeds: Feeds, **options: object) -> dict[str, Any]:
        """Returns the keyword arguments for `compiler.compile`."""
        chosen = self.overrides.options
        return {
            "model": self.model.path,
            "target": chosen.target.value,
            "precision": self.definition.precision,
            "input_shapes": input_shapes(self.definition, self.model),
            "threads": chosen.threads,
            "device": chosen.device,
            "arch": self.overrides.arch,
            "constants": first_input_set(feeds.constants),
            "calibration": feeds.calibration,
            "options": self.definition.table.options | dict.fromkeys(self.overrides.off, False) | options,
        }


def first_input_set(path: Path | None) -> Arrays:
    return load_sets(path, 1)[0] if path else {}


def use_nearest_compiler(folder: Path) -> Path:
    """Makes `import compiler` load that of the checkout around `folder`, or else the bundled one. Returns its path."""
    places = (folder, *folder.parents)
    checkout = next((place for place in places if all((place / file).is_file() for file in COMPILER_FILES)), BUNDLED)
    sys.meta_path.insert(0, CheckoutOnlyFinder(["compiler"], [str(checkout)]))
    return checkout / "compiler"


def resolve_model(name: str, overrides: Overrides, folder: Path) -> ModelUnderTest:
    root = project_root(folder)
    table = _row_table(name, root)
    if table.zoo and (overrides.dims or overrides.shapes or overrides.inputs or overrides.constants):
        raise UserError(f"'{name}' makes its own inputs. Use --batch, or `pacebot model export` and name the file.")
    table = table.model_copy(
        update={
            "precision": overrides.precision or table.precision,
            "dims": table.dims | overrides.dims,
            "input_shapes": table.input_shapes | overrides.shapes,
            "constants": table.constants | overrides.constants,
        }
    )
    definition = define_row(table, overrides.options)
    source = model_source(definition, root.joinpath)
    source = replace(source, inputs=overrides.inputs or source.inputs)
    with model_worker() as models:
        tested = ModelUnderTest(definition, models.inspect(source), overrides)
    if not takes_batch(input_shapes(definition, tested.model), tested.batch):
        raise UserError(f"No input has a dimension of {tested.batch}, the batch. Drop --batch, or give other shapes.")
    return _with_cache_branch_fixed(tested)


def _with_cache_branch_fixed(tested: ModelUnderTest) -> ModelUnderTest:
    """Make a constant of the input that chooses a merged decoder's branch, which the compiler must know."""
    table, model = tested.definition.table, tested.model
    if CACHE_BRANCH not in input_shapes(tested.definition, model):
        return tested
    constants = {CACHE_BRANCH: first_input_set(tested.feeds().inputs)[CACHE_BRANCH].tolist()} | table.constants
    definition = replace(tested.definition, table=table.model_copy(update={"constants": constants}))
    return replace(
        tested, definition=definition, model=replace(model, source=replace(model.source, constants=constants))
    )


def _row_table(name: str, root: Path) -> RowTable:
    """Takes `name` as a file, or else as a row of pacebot.toml, or else as a row of the zoo."""
    if Path(name).is_file():
        return RowTable.model_construct(name=Path(name).name, model=str(Path(name).absolute()))
    own = {row.name: row for row in (read_settings(root) or SettingsFile()).row if row.model or row.zoo}
    rows = {row: RowTable(name=row, zoo=row) for row in ROWS} | own
    if name not in rows:
        hint = "Check the path." if name.lower().endswith(".onnx") else did_you_mean(name, rows)
        raise UserError(f"'{name}' is neither a file nor a row that has a model. {hint}")
    return rows[name]
