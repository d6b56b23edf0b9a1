"""Reading and writing one result file. A file may come from an untrusted job, so reading checks all of it."""

import json
import os
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from bot.errors import UserError
from bot.result import FORMAT, Result

MAX_BYTES = 64 * 2**20  # nesting is limited too: pydantic's parser refuses more than 200 levels


@dataclass(frozen=True)
class _Header:
    """All that can be assumed of a file from any version of Pacebot."""

    format: int


@cache
def _adapter() -> TypeAdapter[Result]:
    return TypeAdapter(Result)


def schema() -> dict[str, Any]:
    """The JSON schema that is published as docs/result.schema.json."""
    generated = _adapter().json_schema()
    generated["properties"]["format"] = {"const": FORMAT}
    generated["required"].insert(0, "format")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **generated}


def encode(result: Result) -> bytes:
    """The file's contents: UTF-8 JSON. A byte that a worker printed and that is not text becomes a question mark."""
    text = json.dumps(
        _adapter().dump_python(result),
        default=lambda time: time.isoformat(),
        ensure_ascii=False,
        allow_nan=False,
    )
    return f"{text}\n".encode(errors="replace")


def write(result: Result, path: Path) -> None:
    """Write the whole file or leave `path` as it was, creating its folder if need be."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() or (path.exists() and not path.is_file()):  # /dev/stdout must not be replaced
            path.write_bytes(encode(result))
        else:
            write_atomically(path, encode(result))
    except OSError as error:
        raise UserError(f"Cannot write the result to {path}: {error.strerror}. Choose another place.") from error


def write_atomically(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new one, even if this process is killed."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path) -> Result:
    """The result in `path`, as written; or a UserError that names the file and what is wrong with it."""
    text = _text(path)
    try:
        found = TypeAdapter(_Header).validate_json(text, strict=True).format
        if found > FORMAT:
            raise UserError(f"{path} has result format {found}, and this Pacebot reads {FORMAT}. Upgrade Pacebot.")
        if found < 1:
            raise _not_a_result(path, f"there is no format {found}")
        return _adapter().validate_json(text, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise _not_a_result(path, f"{where!r}: {first['msg']}" if where else first["msg"]) from error


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UserError(f"{path} is over {MAX_BYTES // 2**20} MiB, the limit for a result. Split the run: --shard.")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Give a file from `pacebot compare --json`.") from error
    except UnicodeDecodeError as error:
        raise _not_a_result(path, "it is not UTF-8 text") from error


def _not_a_result(path: Path, cause: str) -> UserError:
    return UserError(f"{path} is not a valid Pacebot result ({cause}). Write it again with `pacebot compare --json`.")
