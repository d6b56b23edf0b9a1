"""Reads how a language model turns text into tokens: its tokenizer, chat template, end-of-text tokens and context."""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import CompiledTokenizer, Tokenizer

from bot.cli.model.generation.model_files import (
    CHAT_TEMPLATE,
    MODEL_SETTINGS,
    TOKENIZER,
    TOKENIZER_SETTINGS,
    ModelFiles,
)
from bot.core.errors import UserError

CONTEXT_KEYS = ("context_length", "max_position_embeddings", "n_positions")
TRAINING_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")  # transformers' own, which renders its body


@dataclass(frozen=True)
class TextFormat:
    tokenizer: CompiledTokenizer
    chat_template: str | None
    special_tokens: dict[str, str]  # by the names that a template uses, such as `bos_token`
    end_tokens: frozenset[int]
    context: int | None  # the most tokens that the model was made for

    @staticmethod
    def of(files: ModelFiles) -> "TextFormat":
        tokenizer = _tokenizer(files)
        settings = {key: x for name in TOKENIZER_SETTINGS[::-1] for key, x in _settings(files, name).items() if x}
        texts = {key: x.get("content") if isinstance(x, dict) else x for key, x in settings.items()}
        special = {key: text for key, text in texts.items() if key.endswith("_token") and isinstance(text, str)}
        tables = [_settings(files, name) for name in MODEL_SETTINGS]
        tables += [table["model"] for table in tables if isinstance(table.get("model"), dict)]  # as genai nests them
        ends = [number for table in tables for number in _numbers(table.get("eos_token_id"))]
        ends += _numbers(tokenizer.token_to_id(special["eos_token"])) if "eos_token" in special else []
        contexts = [number for table in tables for key in CONTEXT_KEYS for number in _numbers(table.get(key))]
        return TextFormat(tokenizer, _template(files, settings), special, frozenset(ends), min(contexts, default=None))

    def encode(self, prompt: str, is_raw: bool) -> list[int]:
        """Returns the tokens of the prompt: as a user's message if there is a chat template, unless `is_raw`."""
        template = None if is_raw else self.chat_template
        text = prompt if template is None else self._as_chat(template, prompt)
        encoded = self.tokenizer.encode(text, add_special_tokens=template is None, padding=None, truncation=None)
        return [*map(int, encoded.ids)]

    def _as_chat(self, template: str, prompt: str) -> str:
        """Renders the template with the settings of transformers, and in a sandbox, since it is the model's code."""
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
        source = TRAINING_TAG.sub(lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", template)
        try:
            return jinja.from_string(source).render(
                messages=[{"role": "user", "content": prompt}],
                add_generation_prompt=True,
                tools=None,
                documents=None,
                raise_exception=_raise_from_template,
                strftime_now=datetime.now().strftime,
                **self.special_tokens,
            )
        except Exception as error:  # a template can raise whatever Python can
            raise UserError(f"The model's chat template failed: {error}. Use --raw to do without it.") from None


def _raise_from_template(message: str) -> NoReturn:
    raise TemplateError(message)


def _tokenizer(files: ModelFiles) -> CompiledTokenizer:
    if not (path := files.companion(TOKENIZER)):
        raise UserError(f"There is no {TOKENIZER} beside {files.model}. Copy it there from the model's repository.")
    try:
        return Tokenizer.from_file(path).compile()
    except ValueError as error:
        raise UserError(f"{path} is not a valid tokenizer: {error}. Copy or download it again.") from None


def _settings(files: ModelFiles, name: str) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes()) if (path := files.companion(name)) else {}
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise UserError(f"{path} is not a JSON object. Copy or download it again.")
    return found


def _numbers(setting: object) -> list[int]:
    return [each for each in (setting if isinstance(setting, list) else [setting]) if isinstance(each, int)]


def _template(files: ModelFiles, settings: dict[str, Any]) -> str | None:
    if path := files.companion(CHAT_TEMPLATE):
        return path.read_text(encoding="utf-8")
    found = settings.get("chat_template")
    if isinstance(found, list):  # of named templates
        found = next((x.get("template") for x in found if isinstance(x, dict) and x.get("name") == "default"), None)
    return found if isinstance(found, str) else None
