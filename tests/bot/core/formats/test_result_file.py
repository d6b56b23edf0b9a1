"""A result file fits its published schema and reads back whole, and a damaged one gets a clear error."""

import json
import math
import os
import subprocess
import sys
from dataclasses import replace

import jsonschema
import numpy as np
import pytest

from bot.core.errors import UserError
from bot.core.formats import result_file
from bot.core.formats.result import Pair, Speed
from bot.judge.table import judge
from tests.support.project import ROOT, START
from tests.support.samples import BASE, CRASHED, HEAD, everything, record, result, row, side, slower_depthwise

PUBLISHED = json.loads((ROOT / "docs" / "result.schema.json").read_text())
WRITE_SCHEMA = (
    'python -c "import json; from bot.core.formats.result_file import schema; print(json.dumps(schema(), indent=2))"'
    " > docs/result.schema.json"
)
GOOD = result_file.encode(result(row())).decode()


def test_the_published_schema_is_current():
    assert result_file.schema() == PUBLISHED, f"Regenerate the schema: {WRITE_SCHEMA}"


@pytest.mark.parametrize("made", [everything(), record(row()), result()], ids=["comparison", "record", "empty"])
def test_a_result_fits_the_schema_and_reads_back(made, tmp_path):
    path = tmp_path / "new folder" / "result.json"
    result_file.write(made, path)
    jsonschema.validate(json.loads(path.read_text()), PUBLISHED)
    assert result_file.read(path) == made
    assert list(path.parent.iterdir()) == [path]


ADAPTER = """
import numpy as np

class Program:
    def run(self, inputs):
        return {"y": np.arange(300.0)}

def load(row):
    return Program()
"""


@pytest.mark.parametrize("command", [["compare", "HEAD", "HEAD", "--budget", "1s"], ["record"]], ids=lambda c: c[0])
def test_a_real_runs_file_fits_the_schema_and_is_judged_the_same_again(command, tmp_path):
    (tmp_path / "bench.py").write_text(ADAPTER)
    (tmp_path / "pacebot.toml").write_text('[subject]\nadapter = "bench.py"\n[[row]]\nname = "tiny"\n')
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run([*git, *arguments], cwd=tmp_path, check=True, capture_output=True)
    environment = os.environ | {"PACEBOT_CACHE": str(tmp_path / "cache")}
    subprocess.run([sys.executable, *START, *command, "--json", "r.json"], cwd=tmp_path, env=environment)
    jsonschema.validate(json.loads((tmp_path / "r.json").read_text()), PUBLISHED)
    written = result_file.read(tmp_path / "r.json")
    assert written.rows[0].rate_head > 0
    assert judge(written) == written


def test_the_public_names():
    data = json.loads(result_file.encode(result(slower_depthwise())))
    [first] = data["rows"]
    assert (data["format"], data["kind"], data["verdict"]) == (2, "comparison", "fail")
    assert (data["base"]["commit"], data["head"]["commit"]) == (BASE, HEAD)
    assert (first["name"], first["batch"], first["speed"], first["accuracy"]) == (
        "slim-mobilenet",
        8,
        "slower",
        "passed",
    )
    assert first["rate_change"] == pytest.approx(first["rate_head"] / first["rate_base"] - 1)
    assert first["rate_interval"][0] < 10 / 11.5 - 1 < first["rate_interval"][1]


def test_nan_and_infinity_are_null_and_keep_their_verdict(tmp_path):
    made = result(row("a", head=side(math.inf)), row("b", pairs=(Pair((np.float64(0.01),), (math.nan,)),)))
    result_file.write(made, tmp_path / "r.json")
    data = json.loads((tmp_path / "r.json").read_text(), parse_constant=pytest.fail)
    jsonschema.validate(data, PUBLISHED)
    again = judge(result_file.read(tmp_path / "r.json"))
    assert (again.rows[0].accuracy, again.rows[1].speed) == ("failed", Speed.ERROR)


def test_output_that_is_not_text_can_be_written(tmp_path):
    crashed = replace(CRASHED, message=b"bad \xff".decode(errors="surrogateescape"))
    result_file.write(result(row(head=crashed)), tmp_path / "r.json")
    assert result_file.read(tmp_path / "r.json").rows[0].head.message == "bad ?"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_on_windows_or_with_a_later_field_reads_the_same(encoding, tmp_path):
    (tmp_path / "r.json").write_text(json.dumps(json.loads(GOOD) | {"later": 1}, indent=2), encoding, newline="\r\n")
    assert result_file.read(tmp_path / "r.json") == result(row())


BAD = {
    "empty": ("", "EOF"),
    "cut short": (GOOD[:500], "EOF"),
    "a list": ("[]", "should be an object"),
    "other JSON": ("{}", "'format': Field required"),
    "newer": ('{"format": 3, "rows": "anything"}', "format 3.*Upgrade Pacebot"),
    "deep": ('{"format": 1, "x": ' + "[" * 100_000, "recursion limit"),
    "batch": (GOOD.replace('"batch": 8', '"batch": 0'), r"rows\.0\.batch"),
    "threshold": (GOOD.replace('"threshold": 0.03', '"threshold": NaN'), "threshold"),
    "commit": (GOOD.replace(HEAD, "../../elsewhere"), r"head\.commit"),
}


@pytest.mark.parametrize(("text", "message"), BAD.values(), ids=BAD)
def test_a_bad_file_is_named_with_its_fault(text, message, tmp_path):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(UserError, match=f"bad.json.*{message}"):
        result_file.read(tmp_path / "bad.json")


def test_files_that_cannot_be_read_or_written(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(64 * 2**20 + 1)
    (tmp_path / "binary").write_bytes(b"\x89PNG\xff")
    for name, message in (("huge", "over 64 MiB"), ("binary", "not UTF-8"), ("none", "No such"), (".", "directory")):
        with pytest.raises(UserError, match=message):
            result_file.read(tmp_path / name)
    with pytest.raises(UserError, match="Cannot write"):
        result_file.write(result(), tmp_path / "binary" / "r.json")


def test_a_link_such_as_dev_stdout_is_written_through(tmp_path):
    (tmp_path / "redirected").touch()
    (tmp_path / "stdout").symlink_to(tmp_path / "redirected")
    result_file.write(result(row()), tmp_path / "stdout")
    assert result_file.read(tmp_path / "redirected").verdict == "ok"
