"""Downloads a language model from Hugging Face: one ONNX file, its external data, its tokenizer and its settings.

Each commit gets a folder of plain files in Pacebot's cache. The hub's own cache is made of links, and the compiler
refuses external data that links out of the model's folder.
"""

from pathlib import Path, PurePosixPath
from urllib.parse import quote

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils import httpx

from bot.cli.model.generation.model_files import COMPANIONS, ModelFiles, choose_model, onnx_files
from bot.core.errors import UserError
from runners.host.caches import cache_root

ANSWER_SECONDS = 30
NETWORK_ERRORS = (httpx.HTTPError, errors.OfflineModeIsEnabled, errors.LocalEntryNotFoundError, errors.XetDownloadError)


def hub_files(name: str) -> ModelFiles:
    """Takes OWNER/NAME, which the path of a file or a folder may follow. Offline, an earlier download will do."""
    parts = PurePosixPath(name).parts
    repository, inside = "/".join(parts[:2]), "/".join(parts[2:])
    commits = cache_root() / "downloads" / "hub" / repository.replace("/", "--")
    try:
        return _download(repository, inside, commits)
    except errors.HFValidationError:
        raise UserError(f"'{name}' is neither a file, a folder nor a name on Hugging Face, like OWNER/NAME.") from None
    except NETWORK_ERRORS as error:
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        if status in (401, 403, 404):
            raise UserError(
                f"'{name}' is no file or folder, and Hugging Face answered {status} for {repository}. "
                "Check the name. For a private or gated model, set HF_TOKEN."
            ) from None
        for folder in sorted(commits.glob("*/"), key=lambda folder: -folder.stat().st_mtime):
            if files := _within(onnx_files(folder), inside):
                return ModelFiles(folder / _choose(files, repository, inside), folder)
        raise UserError(
            f"Could not download {repository} from Hugging Face ({status or type(error).__name__}), and there is no "
            "earlier download. Check the network and HF_HUB_OFFLINE, or give a folder that holds the model."
        ) from None


def _download(repository: str, inside: str, commits: Path) -> ModelFiles:
    commit = huggingface_hub.model_info(repository, timeout=ANSWER_SECONDS)
    listed = [PurePosixPath(file.rfilename) for file in commit.siblings or ()]
    files = [str(file) for file in listed if not file.is_absolute() and ".." not in file.parts]
    if inside and not _within(files, inside):
        raise UserError(f"{repository} has no file or folder '{inside}'. Leave that part out to use its usual file.")
    model = _choose(_within(files, inside), repository, inside)
    companions = {str(folder / name) for folder in PurePosixPath(model).parents for name in COMPANIONS}
    beside = [file for file in files if file in companions or (file.startswith(model) and file != model)]
    folder = commits / f"at-{quote(commit.sha or '', safe='')}"
    for file in (*beside, model):  # the model comes last, so it shows that a download was completed
        huggingface_hub.hf_hub_download(repository, file, revision=commit.sha, local_dir=folder)
    return ModelFiles(folder / model, folder)


def _within(files: list[str], inside: str) -> list[str]:
    return [file for file in files if PurePosixPath(file).is_relative_to(inside)]


def _choose(files: list[str], repository: str, inside: str) -> str:
    if inside in files and inside.endswith(".onnx"):
        return inside
    relative = [str(PurePosixPath(file).relative_to(inside)) for file in files]
    return str(PurePosixPath(inside, choose_model(relative, str(PurePosixPath(repository, inside)), repository)))
