"""Chooses the ONNX file among a language model's files, and finds the tokenizer and settings that belong to it."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from bot.core.errors import UserError

TOKENIZER = "tokenizer.json"
TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json")
MODEL_SETTINGS = ("generation_config.json", "genai_config.json", "config.json")
CHAT_TEMPLATE = "chat_template.jinja"
COMPANIONS = (TOKENIZER, *TOKENIZER_SETTINGS, *MODEL_SETTINGS, CHAT_TEMPLATE)
USUAL_NAMES = ("model.onnx", "decoder_model_merged.onnx", "decoder_with_past_model.onnx")  # the preferred one first
SEARCHED_DEPTH, LISTED_CHOICES = 3, 20


@dataclass(frozen=True)
class ModelFiles:
    model: Path
    root: Path  # the outermost folder that may hold its companions

    def companion(self, name: str) -> Path | None:
        """Returns the nearest file of this name, from the model's folder outwards."""
        folders = [folder for folder in self.model.parents if folder.is_relative_to(self.root)]
        return next((folder / name for folder in folders if (folder / name).is_file()), None)


def local_files(path: Path) -> ModelFiles:
    """Takes an ONNX file or a folder. A repository keeps its tokenizer above a subfolder that is named `onnx`."""
    model = path.absolute() if path.is_file() else path.absolute() / choose_model(onnx_files(path), str(path))
    root = model.parent if path.is_file() else path.absolute()
    return ModelFiles(model, root.parent if root.name == "onnx" else root)


def onnx_files(folder: Path) -> list[str]:
    found = (file for depth in range(SEARCHED_DEPTH) for file in folder.glob("*/" * depth + "*.onnx"))
    return [file.relative_to(folder).as_posix() for file in found if file.is_file()]


def choose_model(files: Collection[str], place: str, source: str | None = None) -> str:
    """Returns the one ONNX file, or the one of the usual name. `files` are relative to `place`.

    If there is none, the error says how to convert `source`, which is `place` by default.
    """
    models = sorted(file for file in files if file.endswith(".onnx"))
    usual = [folder + name for folder in ("", "onnx/") for name in USUAL_NAMES if folder + name in models]
    if usual or len(models) == 1:
        return (usual or models)[0]
    if not models:
        raise UserError(_how_to_convert(source or place, is_local=source is None))
    choices = [f"  {place.rstrip('/')}/{file}" for file in models[:LISTED_CHOICES]]
    raise UserError("\n".join([f"{place} has {len(models)} ONNX files. Name one of them, such as:", *choices]))


def _how_to_convert(source: str, is_local: bool) -> str:
    given, output = shlex.quote(source), shlex.quote(f"./{PurePosixPath(source).name or 'model'}-onnx")
    return "\n".join(
        [
            f"{source} has no ONNX file. Convert it with onnxruntime-genai, where `-p int4` gives a smaller file:",
            "  `pip install onnxruntime-genai onnx onnx-ir torch transformers accelerate`",
            f"  `python -m onnxruntime_genai.models.builder {'-i' if is_local else '-m'} {given} -o {output} -p fp32 "
            "-e cpu --extra_options hf_token=false`",
            "Or with Optimum, in another environment, since it needs an older transformers:",
            "  `pip install 'optimum-onnx[onnxruntime]'`",
            f"  `optimum-cli export onnx -m {given} --task text-generation-with-past {output}`",
            f"Then run `pacebot model generate {output} --prompt TEXT`.",
        ]
    )
