"""The files that `pacebot init` writes, from what it finds in the repository."""

import json
import re
from dataclasses import asdict, dataclass
from functools import partial
from importlib import metadata
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from jinja2 import Environment, PackageLoader, StrictUndefined

from bot.errors import UserError
from bot.settings import FILE_NAME
from bot.store import DATA_BRANCH
from runners.git import Repository, run_git
from runners.sides import DEFAULT_ADAPTER

ADAPTER = "pacebot_adapter.py"
MOST_MODELS = 20
WORKFLOWS = ("measure", "report", "nightly")
PINNED = re.compile(r"[\w.-]+/[\w./-]+@[0-9a-f]{40}|\./")
ON_GITHUB = re.compile(r"github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$")


@dataclass(frozen=True)
class Choices:
    action: str
    target: str = "cpu"
    runner: tuple[str, ...] = ("ubuntu-latest",)
    shards: int = 1
    id: str | None = None
    install: str | None = None
    coverage_command: str | None = None
    coverage_file: str | None = None


def scaffold(repository: Repository, choices: Choices) -> tuple[dict[str, str], str]:
    """Each file's text by its path, and what is left to do."""
    _check(choices)
    stem = "pacebot" + (f"-{choices.id}" if choices.id else "")
    has_subject = any((repository.root / name).exists() for name in (FILE_NAME, DEFAULT_ADAPTER))
    facts = asdict(choices) | {
        "name": "Pacebot" + (f" {choices.id}" if choices.id else ""),
        "context": "pacebot" + (f"/{choices.id}" if choices.id else ""),
        "measure_file": f"{stem}.yml",
        "report_file": f"{stem}-report.yml",
        "nightly_file": f"{stem}-nightly.yml",
        "data_branch": DATA_BRANCH,
        "branch": _default_branch(repository),
        "adapter": None if has_subject else ADAPTER,
        "models": _models(repository),
    }
    written = repository.root / ADAPTER
    uses_onnxruntime = (
        b"onnxruntime" in written.read_bytes() if written.is_file() else facts["adapter"] and facts["models"]
    )
    needs = ["-r requirements.txt"] * (repository.root / "requirements.txt").is_file()
    if uses_onnxruntime and (needs or choices.target == "cuda"):  # Pacebot's own Python has the CPU's
        needs.append("onnxruntime-gpu" if choices.target == "cuda" else "onnxruntime")
    facts["install"] = choices.install or (needs and f"pip install {' '.join(needs)}")
    sources = {FILE_NAME: "pacebot.toml"} | ({} if has_subject else {ADAPTER: "adapter.py"})
    sources |= {f".github/workflows/{facts[f'{kind}_file']}": f"{kind}.yml" for kind in WORKFLOWS}
    templates = _environment()
    files = {path: templates.get_template(f"{name}.j2").render(facts) for path, name in sources.items()}
    return files, templates.get_template("next_steps.txt.j2").render(facts)


def own_action(repository: Repository) -> str:
    """This Pacebot's repository and commit on GitHub, if it was cloned or installed from there."""
    home = Path(__file__).parent.parent
    if home == repository.root:
        return "./"
    notes = (each.read_text("direct_url.json") for each in metadata.distributions(name="pacebot"))
    origin = {} if (home / ".git").exists() else json.loads(next(notes, None) or "{}")
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    clone = Path(unquote(urlsplit(url).path)) if url.startswith("file:") else home
    if (clone / ".git").exists():
        url, commit = run_git(clone, "remote", "get-url", "origin").stdout.strip(), Repository(clone).lookup("HEAD")
    if not (commit and (found := ON_GITHUB.search(url))):
        raise UserError(
            "This Pacebot did not come from GitHub, so say where its action is: --action OWNER/NAME@COMMIT."
        )
    return f"{found[1]}@{commit}"


def _check(choices: Choices) -> None:
    if not PINNED.fullmatch(choices.action):
        raise UserError(f"--action: '{choices.action}' is not OWNER/NAME@COMMIT, with all 40 digits of the commit.")
    if choices.id and (word := choices.id.rpartition("-")[2]) in WORKFLOWS[1:]:
        raise UserError(f"--id: '{choices.id}' ends in '{word}', as another workflow's file does. Choose another name.")
    if choices.id is not None and not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", choices.id):
        raise UserError(f"--id: '{choices.id}' cannot name a workflow. Use up to 40 small letters, digits, - and _.")
    if bool(choices.coverage_command) != bool(choices.coverage_file):
        raise UserError("--coverage-command and --coverage-file go together. Give both.")


def _default_branch(repository: Repository) -> str:
    answer = run_git(repository.root, "rev-parse", "--abbrev-ref", repository.default_branch() or "HEAD")
    return "main" if answer.returncode else answer.stdout.strip().removeprefix("origin/")


def _models(repository: Repository) -> dict[str, str]:
    """Paths by row name: the file's own, or else its whole path's."""
    paths = [PurePosixPath(name) for name in repository.working_files() if name.lower().endswith(".onnx")][:MOST_MODELS]
    stems = [path.stem for path in paths]
    return {path.stem if stems.count(path.stem) == 1 else str(path)[-200:]: str(path) for path in paths}


def _environment() -> Environment:
    """With other brackets, since workflows have their own use for braces."""
    environment = Environment(
        *("<%", "%>", "<<", ">>", "<#", "#>"),
        loader=PackageLoader("templates", "setup"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)  # which is YAML and TOML too
    return environment
