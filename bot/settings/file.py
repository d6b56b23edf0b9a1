"""Defines the keys of pacebot.toml, and parses it with one clear message for the first mistake."""

import re
import reprlib
import tomllib
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, ValidationError, model_validator
from pydantic_core import ErrorDetails

from bot.core.errors import UserError
from bot.core.formats.result import COMPILE_TIME, MODEL_SIZE, PEAK_MEMORY
from bot.core.suggest import did_you_mean
from bot.settings.field_types import NOT_BOOLEAN, Duration, Integer, Percentage, Text, TomlTable
from bot.settings.metrics import Amount, MetricName, MetricTable
from bot.settings.subject import Arguments, SubjectTable, check_placeholders
from bot.settings.units import parse_size
from runners.process.limited import DEFAULT_SECONDS
from runners.subjects.placeholders import ROW_PLACEHOLDERS, SIDE_PLACEHOLDERS, names_in
from runners.zoo import ROWS
from runners.zoo.agreement import Measure

FILE_NAME = "pacebot.toml"
MAX_FILE_BYTES = 2**20
MAX_BATCH = 2**31
DEFAULT_COMMAND_THRESHOLD = "10%"  # whole runs interleave less finely than an adapter's blocks, so they are noisier
ADAPTER_ONLY_KEYS = ("dims", "input_shapes", "inputs", "constants", "options", "tolerance", "score")
SHORTHAND_METRICS = (COMPILE_TIME, PEAK_MEMORY, MODEL_SIZE)  # NAME_threshold stands for metrics.NAME.threshold
NOT_FOR_A_HARNESS = (
    *("model", "zoo", "batch", "precision", "input_shapes", "inputs", "constants", "options", "args", "tolerance"),
    *("dims", "reference", "compile_time_threshold", "peak_memory_threshold", "model_size_threshold"),
)


class Reference(StrEnum):
    """What a row's outputs are compared with."""

    ONNXRUNTIME = "onnxruntime"
    BASE = "base"
    NONE = "none"


def _check_zoo_name(name: str) -> str:
    if name not in ROWS:
        raise ValueError(f"the zoo has no row {name!r}. {did_you_mean(name, ROWS)}")
    return name


def _check_scorer(setting: str) -> str:
    path, _, function = setting.rpartition(":")
    if not (path.endswith(".py") and function.isidentifier()):
        raise ValueError(f'{reprlib.repr(setting)} should name a file and its function, as in "eval.py:recall"')
    if Path(path).is_absolute() or ".." in Path(path).parts:
        raise ValueError(f"{reprlib.repr(path)} is outside the repository. Give a path from its root")
    return setting


def _check_single_glob(pattern: str) -> str:
    if re.search(r"\{.*,.*\}|,\s", pattern):  # it would match nothing, and every pull request would be skipped
        raise ValueError(f"{pattern!r} holds several patterns. Give each as its own item of the list")
    return pattern


class GateKeys(TomlTable):
    """The thresholds and limits of a row. These keys go at the top of the file, and a row may override them."""

    threshold: Percentage = 0.03
    blocking: bool = True
    unsure_blocks: bool = False
    timeout: Duration = DEFAULT_SECONDS
    memory_limit: Annotated[int, BeforeValidator(parse_size)] | None = None
    compile_time_threshold: Percentage | None = None
    peak_memory_threshold: Percentage | None = None
    model_size_threshold: Percentage | None = None
    metrics: dict[MetricName, MetricTable] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_shorthands(self) -> Self:
        for name in SHORTHAND_METRICS:
            table = self.metrics.get(name)
            if getattr(self, f"{name}_threshold") and table and (table.threshold is not None or not table.gated):
                raise ValueError(f"`{name}_threshold` and `metrics.{name}` both say when it fails. Keep one")
        return self

    def metric_tables(self) -> dict[str, MetricTable]:
        """Return `metrics`, with the thresholds that were given in shorthand."""
        tables = dict(self.metrics)
        for name in SHORTHAND_METRICS:
            if share := getattr(self, f"{name}_threshold"):
                tables[name] = tables.get(name, MetricTable()).model_copy(update={"threshold": share})
        return tables


class RowGateKeys(GateKeys):
    """The keys in force for one row. `metrics` includes the shorthands, and the row itself names `own_metrics`."""

    own_metrics: frozenset[str]


class GitHubTable(TomlTable):
    """The [github] table: which pull requests the action measures, and when it comments."""

    opt_in: bool = False
    paths: tuple[Annotated[Text, AfterValidator(_check_single_glob)], ...] = ()
    quiet: bool = False


class HistoryTable(TomlTable):
    """The [history] table: the revision that `nightly` compares the default branch with."""

    anchor: Text | None = None


class RowTable(GateKeys):
    """One [[row]] table."""

    name: Annotated[str, Field(min_length=1, max_length=200)]
    model: Text | None = None
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)] | None = None
    zoo: Annotated[str, AfterValidator(_check_zoo_name)] | None = None
    batch: Annotated[Integer, Field(ge=1, le=MAX_BATCH)] | None = None
    precision: Literal["fp32", "fp16", "bf16", "int8"] | None = None
    dims: dict[str, Annotated[Integer, Field(ge=0, le=MAX_BATCH)]] = Field(default_factory=dict)
    input_shapes: dict[str, tuple[Annotated[Integer, Field(ge=0)], ...]] = Field(default_factory=dict)
    inputs: Text | None = None
    constants: dict[str, JsonValue] = Field(default_factory=dict)
    options: dict[str, JsonValue] = Field(default_factory=dict)
    args: Arguments = ()
    tolerance: Annotated[float, Field(ge=0, allow_inf_nan=False), NOT_BOOLEAN] | None = None
    reference: Reference | None = None
    score: Annotated[Text, AfterValidator(_check_scorer)] | None = None
    cost: Duration | None = None

    @property
    def url(self) -> str | None:
        return self.model if self.model and self.model.lower().startswith(("http://", "https://")) else None

    @model_validator(mode="after")
    def _check_key_combinations(self) -> Self:
        if self.model and self.zoo:
            raise ValueError("it has both `model` and `zoo`. Keep one")
        if self.url and not self.sha256:
            raise ValueError("a model given by URL needs `sha256`. Add what `sha256sum` prints for the file")
        if self.sha256 and not self.url:
            raise ValueError("`sha256` is only for a model given by an http or https URL. Remove it")
        if self.dims and not self.model:
            raise ValueError("`dims` sets the symbolic dimensions of a `model`. Add one, or drop it")
        if not self.model and (self.inputs or self.constants or (self.zoo and self.input_shapes)):
            raise ValueError(
                "`inputs`, `constants` and a zoo row's `input_shapes` need a `model`. Add one, or drop them"
            )
        if self.reference is Reference.ONNXRUNTIME and not (self.model or self.zoo):
            raise ValueError('onnxruntime cannot be the reference without a model. Use "base" or "none"')
        check_placeholders("args", self.args, (*SIDE_PLACEHOLDERS, *ROW_PLACEHOLDERS))
        return self


class SettingsFile(GateKeys):
    subject: SubjectTable = SubjectTable()
    github: GitHubTable = GitHubTable()
    history: HistoryTable = HistoryTable()
    row: tuple[RowTable, ...] = ()
    suites: dict[str, tuple[str, ...]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_names_are_unique(self) -> Self:
        for name, count in Counter(row.name for row in self.row).items():
            if count > 1:
                raise ValueError(f"{count} rows are named {name!r}. Give each its own name")
        return self

    @model_validator(mode="before")
    @classmethod
    def _default_command_threshold(cls, document: Any) -> Any:
        subject = document.get("subject")
        is_command = isinstance(subject, dict) and ("command" in subject or "harness" in subject)
        return {"threshold": DEFAULT_COMMAND_THRESHOLD} | document if is_command else document

    @model_validator(mode="after")
    def _check_rows_suit_the_subject(self) -> Self:
        subject = self.subject
        if subject.harness:
            _check_keys_suit_a_harness(self)
            return self
        if subject.command and not self.row and "model" not in names_in(*subject.row_arguments):
            raise ValueError("with no [[row]] the rows are the zoo's, but `command` takes no {model}. Add a [[row]]")
        for row in self.row:
            if mismatch := _subject_mismatch(row, subject):
                raise ValueError(f"in row {row.name!r}, {mismatch}")
        return self

    @model_validator(mode="after")
    def _check_overridden_metrics(self) -> Self:
        for row in self.row:
            for name in row.metrics.keys() & self.metrics.keys():
                if conflict := self.metrics[name].overridden_by(row.metrics[name]).conflict():
                    raise ValueError(f"in row {row.name!r}, `metrics.{name}` adds to the file's, and then {conflict}")
        return self

    def gate_for(self, row: RowTable | None) -> RowGateKeys:
        """Return the file's gate keys, overridden by those that the row sets. A metric's keys count one by one."""
        keys = {
            key: getattr(row if row and key in row.model_fields_set else self, key) for key in GateKeys.model_fields
        }
        metrics, own = self.metric_tables(), row.metric_tables() if row else {}
        metrics |= {name: metrics.get(name, MetricTable()).overridden_by(table) for name, table in own.items()}
        if row and row.zoo and (task := ROWS[row.zoo].recipe.task):
            for measure in task.measures(row.precision or ROWS[row.zoo].precision):
                metrics[measure.name] = _with_zoo_limits(metrics.get(measure.name, MetricTable()), measure)
        keys["metrics"] = metrics
        return RowGateKeys.model_construct(**keys, own_metrics=frozenset(own))


def _with_zoo_limits(table: MetricTable, measure: Measure) -> MetricTable:
    """Add a trained row's bound, and a margin that reaches the bound, so that rounding noise is not a change."""
    key, perfect = ("at_most", 0) if measure.better == "lower" else ("at_least", 1)
    bound = (getattr(table, key) or Amount(measure.bound)).value
    return MetricTable.model_validate({key: bound, "margin": abs(bound - perfect)}).overridden_by(table)


def _check_keys_suit_a_harness(settings: SettingsFile) -> None:
    """Reject a key that would be silently ignored, since a harness defines its own rows."""
    for place, table in [("", settings), *((f"in row {row.name!r}, ", row) for row in settings.row)]:
        if key := next((key for key in NOT_FOR_A_HARNESS if key in table.model_fields_set), None):
            raise ValueError(f"{place}`{key}` does not apply to a `harness`, which defines its own rows. Remove it")


def _subject_mismatch(row: RowTable, subject: SubjectTable) -> str | None:
    """Describe a key of the row that the subject would silently ignore, or one that it needs and lacks."""
    if not (row.model or row.zoo) and (subject.is_built_in or "model" in names_in(*subject.row_arguments, *row.args)):
        return "there is no model for the subject to run. Add `model` or `zoo`"
    if not subject.command:
        return "`args` needs a `command`. An adapter takes `options`" if row.args else None
    if row.reference not in (None, Reference.NONE):
        return "a `command` gives no outputs to hold against a `reference`. Use `verify`, under [subject]"
    key = next((key for key in ADAPTER_ONLY_KEYS if key in row.model_fields_set), None)
    return key and f"`{key}` does not apply to a `command`, which gets only `args`. Remove it"


def read_settings(folder: Path, label: str = FILE_NAME) -> SettingsFile | None:
    """Return None if the folder has no pacebot.toml. `label` names the file in error messages."""
    path = folder / FILE_NAME
    if not path.exists():
        return None
    with path.open("rb") as file:
        return parse_settings(file.read(MAX_FILE_BYTES + 1), label)


def parse_settings(content: bytes, label: str = FILE_NAME) -> SettingsFile:
    if len(content) > MAX_FILE_BYTES:
        raise UserError(f"{label} is over 1 MiB, the limit. Put large inputs in an .npz file.")
    try:
        document = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f"{label} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{label} nests values too deeply: the limit is about 250 levels. Flatten them.") from None
    except ValueError as error:
        raise UserError(
            f"{label} is not valid TOML: {error}{_quote_bad_line(content, error)}. Correct it there."
        ) from None
    try:
        return SettingsFile.model_validate(document)
    except ValidationError as error:
        # A misspelt key is also a missing one; the misspelling is the better clue.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        message = f"{label}: {_describe_error(first, document)}"
        raise UserError(message if message.endswith((".", "?")) else f"{message}.") from None


def _quote_bad_line(content: bytes, error: ValueError) -> str:
    """Quote the line with escapes, because the cause may be invisible, such as a pasted no-break space."""
    found = re.search(r"\(at line (\d+)", str(error))
    lines = content.decode("utf-8-sig").replace("\r\n", "\n").split("\n")
    return f" in {lines[int(found[1]) - 1][:100]!r}" if found else ""


def _describe_error(error: ErrorDetails, document: dict[str, Any]) -> str:
    """Turn a pydantic error into a message that names the table, the key and the remedy."""
    table: type[TomlTable] = SettingsFile
    place, keys = "", error["loc"]
    match keys:
        case ("row", int(index), *rest):
            row = document["row"][index]
            name = row.get("name") if isinstance(row, dict) else None
            table, place, keys = RowTable, f"in row {name!r}, " if name else f"in row {index + 1}, ", tuple(rest)
        case ("subject", *rest):
            table, place, keys = SubjectTable, "in [subject], ", tuple(rest)
        case ("github", key, *_):
            table, place, keys = GitHubTable, "in [github], ", (key,)
        case ("history", key):
            table, place, keys = HistoryTable, "in [history], ", (key,)
        case ("row",):
            return "rows are a list of tables. Start each with [[row]], in double brackets"
    if keys[:1] == ("metrics",) and len(keys) > 1:
        table, place, keys = MetricTable, f"{place}for metric {reprlib.repr(keys[1])}, ", keys[2:]
    key = ".".join(str(part) for part in keys[:2] if isinstance(part, str) and part != "[key]")
    if error["type"] == "extra_forbidden":
        return place + _describe_unknown_key(key, table)
    if error["type"] == "missing":
        return f"{place}`{key}` is missing. Add it"
    return place + (f"`{key}`: " if key else "") + _describe_bad_value(error)


def _describe_unknown_key(key: str, table: type[TomlTable]) -> str:
    places: dict[type[TomlTable], str] = {
        SettingsFile: "above the first table",
        SubjectTable: "under [subject]",
        GitHubTable: "under [github]",
        HistoryTable: "under [history]",
        RowTable: "under a [[row]]",
        MetricTable: "under a [metrics.NAME]",
    }
    for other, where in places.items():
        if key in other.model_fields:
            return f"`{key}` is in the wrong place. Move it {where}"
    return f"unknown setting `{key}`. {did_you_mean(key, table.model_fields)}"


def _describe_bad_value(error: ErrorDetails) -> str:
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    plain = {
        "tuple_type": "it should be a list in square brackets",
        "dict_type": "it should be a table",
        "model_type": "it should be a table",
        "recursion_depth_exceeded": "it should nest no more than 250 levels",
    }
    wanted = plain.get(error["type"], error["msg"].replace("Input", "it", 1))
    return f"{wanted}, but it is {reprlib.repr(error['input'])}"
