"""Renders the settings and workflows that `pacebot init` writes, from templates/setup and the repository's files."""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import PurePosixPath

from jinja2 import Environment, PackageLoader, StrictUndefined

from bot.cli.init.distribution import VENDORED_PATH
from bot.cli.init.suites import recognised_harnesses, suite_settings
from bot.core.errors import UserError
from bot.settings.file import FILE_NAME
from bot.store.local import DATA_BRANCH
from runners.errors import SetupError
from runners.git.repository import Repository, run_git
from runners.models.shapes import OpenDimensions, input_shapes
from runners.subjects.harnesses.registry import HARNESSES
from runners.subjects.harnesses.sources import toml_table
from runners.subjects.sides import DEFAULT_ADAPTER

ADAPTER = "pacebot_adapter.py"
BUILT_IN = "onnxruntime"
WORKFLOWS = ("measure", "report", "nightly")
PINNED = re.compile(r"[\w.-]+/[\w./-]+@[0-9a-f]{40}")
LOCAL = ("./", f"./{VENDORED_PATH}")


@dataclass(frozen=True)
class InitOptions:
    action: str
    target: str = "cpu"
    runner: tuple[str, ...] = ("ubuntu-latest",)
    shards: int = 1
    id: str | None = None
    install: str | None = None
    coverage_command: str | None = None
    coverage_file: str | None = None
    harness: str | None = None


def scaffold(repository: Repository, options: InitOptions) -> tuple[dict[str, str], str]:
    """Returns the text of each file by its path, and the next steps to print."""
    _validate(options)
    stem = "pacebot" + (f"-{options.id}" if options.id else "")
    models, adapter = _find_models(repository), None
    is_new = not any((repository.root / name).exists() for name in (FILE_NAME, DEFAULT_ADAPTER))
    harnesses = _choose_harnesses(repository, options, is_new, bool(models))
    suite = suite_settings(repository, harnesses[0], options.target) if harnesses else None
    if is_new and not suite:
        adapter = BUILT_IN if models and not (repository.root / ADAPTER).exists() else ADAPTER
    variables = asdict(options) | {
        "name": "Pacebot" + (f" {options.id}" if options.id else ""),
        "context": "pacebot" + (f"/{options.id}" if options.id else ""),
        "measure_file": f"{stem}.yml",
        "report_file": f"{stem}-report.yml",
        "nightly_file": f"{stem}-nightly.yml",
        "data_branch": DATA_BRANCH,
        "branch": _default_branch(repository),
        "adapter": adapter,
        "models": models,
        "open_dimensions": _open_dimensions(repository, models) if adapter else {},
        "suite": suite,
        "writes_suite": suite and not (repository.root / FILE_NAME).exists(),
        "other_harnesses": harnesses[1:],
        "install": options.install or (None if suite else _guess_install_command(repository, options, adapter)),
        "is_local": options.action in LOCAL,
        "copy": VENDORED_PATH if options.action == f"./{VENDORED_PATH}" else None,
    }
    sources = {FILE_NAME: "pacebot.toml"} | ({ADAPTER: "adapter.py"} if adapter == ADAPTER else {})
    sources |= {f".github/workflows/{variables[f'{kind}_file']}": f"{kind}.yml" for kind in WORKFLOWS}
    templates = _template_environment()
    files = {path: templates.get_template(f"{name}.j2").render(variables) for path, name in sources.items()}
    return files, templates.get_template("next_steps.txt.j2").render(variables)


def _choose_harnesses(repository: Repository, options: InitOptions, is_new: bool, has_models: bool) -> list[str]:
    """Returns the harness to use, and then any others that were recognised. A subject that exists already stays."""
    if options.harness:
        return [options.harness]
    if is_new:
        return [] if (repository.root / ADAPTER).exists() else recognised_harnesses(repository, has_models)
    named = toml_table(repository.root / FILE_NAME, "subject").get("harness")
    return [name for name in HARNESSES if name == named]


def _guess_install_command(repository: Repository, options: InitOptions, adapter: str | None) -> str | None:
    """Guesses from requirements.txt, and from whether the subject mentions onnxruntime."""
    subject = [path for name in (FILE_NAME, ADAPTER) if (path := repository.root / name).is_file()]
    uses_onnxruntime = adapter == BUILT_IN or any(b"onnxruntime" in path.read_bytes() for path in subject)
    needs = ["-r requirements.txt"] * (repository.root / "requirements.txt").is_file()
    if uses_onnxruntime and (needs or options.target == "cuda"):  # Pacebot's own Python has the CPU build
        needs.append("onnxruntime-gpu" if options.target == "cuda" else "onnxruntime")
    return f"pip install {' '.join(needs)}" if needs else None


def _validate(options: InitOptions) -> None:
    if not (options.action in LOCAL or PINNED.fullmatch(options.action)):
        raise UserError(f"--action: '{options.action}' is not OWNER/NAME@COMMIT, with all 40 digits of the commit.")
    if options.id and (word := options.id.rpartition("-")[2]) in WORKFLOWS[1:]:
        raise UserError(f"--id: '{options.id}' ends in '{word}', as another workflow's file does. Choose another name.")
    if options.id is not None and not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", options.id):
        raise UserError(f"--id: '{options.id}' cannot name a workflow. Use up to 40 small letters, digits, - and _.")
    if bool(options.coverage_command) != bool(options.coverage_file):
        raise UserError("--coverage-command and --coverage-file go together. Give both.")


def _default_branch(repository: Repository) -> str:
    answer = run_git(repository.root, "rev-parse", "--abbrev-ref", repository.default_branch() or "HEAD")
    return "main" if answer.returncode else answer.stdout.strip().removeprefix("origin/")


def _find_models(repository: Repository) -> dict[str, str]:
    """Returns the repository's ONNX files by row name: the file's stem, or its path if two files share a stem."""
    paths = [PurePosixPath(name) for name in repository.working_files() if name.lower().endswith(".onnx")]
    stems = Counter(path.stem for path in paths)
    return {path.stem if stems[path.stem] == 1 else str(path)[-200:]: str(path) for path in paths}


def _open_dimensions(repository: Repository, models: dict[str, str]) -> dict[str, OpenDimensions]:
    """Returns what each row must still set, for the models that have open dimensions besides the batch."""
    found = {}
    for name, path in models.items():
        with suppress(ValueError, SetupError):  # the first run explains a file that cannot be read
            try:
                input_shapes(repository.root / path, 1, {})
            except OpenDimensions as unset:
                found[name] = unset.with_traceback(None)  # whose frames hold the model
    return found


def _template_environment() -> Environment:
    """Uses angle brackets as Jinja's delimiters, because workflows have their own use for braces."""
    environment = Environment(
        *("<%", "%>", "<<", ">>", "<#", "#>"),
        loader=PackageLoader("templates", "setup"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)  # JSON is valid YAML and TOML too
    return environment
