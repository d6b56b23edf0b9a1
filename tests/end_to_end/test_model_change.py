"""Tests that a model whose file changed is compared with the base's outputs."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from bot.core.formats import result_file
from bot.core.formats.result import Gate
from bot.judge.acceptance import Acceptance, AcceptedRow
from bot.judge.merge import merge
from bot.judge.table import VerdictReason
from bot.judge.trusted_gate import apply_trusted_gate
from bot.report import markdown
from bot.settings.file import parse_settings
from tests.support.project import chain_model, rows, says, scale_weights


def test_a_ruined_model_fails_under_the_trusted_gate_until_that_very_file_is_accepted(project):
    settings = "[subject]\nadapter = 'onnxruntime'\n"
    for name in ("ruined", "saved"):
        chain_model(project.root / f"{name}.onnx", batch=4)
        settings += rows(name, keys=f"model = '{name}.onnx'")
    project.commit({"pacebot.toml": settings})
    scale_weights(project.root / "ruined.onnx", 0)
    scale_weights(project.root / "saved.onnx", 1 + 1e-6)
    renamed = onnx.load(project.root / "saved.onnx")
    renamed.graph.input[0].name = renamed.graph.node[0].input[0] = "pixels"
    onnx.save(renamed, project.root / "saved.onnx")

    measured = project.compare(pairs=0)
    lax = replace(measured, rows=tuple(replace(row, gate=Gate(tolerance=9.0)) for row in measured.rows))
    received = result_file.decode(type(lax), result_file.encode(lax), "result", "")
    trusted = apply_trusted_gate(received, parse_settings(settings.encode()))

    table = merge([trusted])
    ruined, saved = table.rows
    assert (measured.verdict, table.verdict, ruined.accuracy_error, saved.accuracy) == ("fail", "fail", 1.0, "passed")
    assert markdown.comment(table).count("The model file changed, from") == 2
    assert "output `h2` moved from the base's by 1" in markdown.comment(table)
    accepted = [Acceptance("maintainer", "retrained", "0" * 40, (AcceptedRow.of(ruined, [VerdictReason.WRONG]),))]
    assert merge([trusted], accepted).verdict != "fail"
    another = replace(ruined, head=replace(ruined.head, model_sha256="0" * 64))
    assert merge([replace(trusted, rows=(another, saved))], accepted).verdict == "fail"


def test_a_commands_model_is_compared_too_unless_it_is_not_onnx(project):
    chain_model(project.root / "a.onnx", batch=4)
    subject = "[subject]\ncommand = ['sh', 'run.sh', '{model}']\n"
    settings = subject + rows("a", keys="model = 'a.onnx'") + rows("b", keys="model = 'b.bin'")
    project.commit({"pacebot.toml": settings, "run.sh": says(0.01), "b.bin": "old"})
    project.write({"b.bin": "new"})
    scale_weights(project.root / "a.onnx", 1.5)
    result = project.compare(pairs=0)
    assert (result.rows[0].accuracy, result.rows[0].accuracy_error) == ("failed", pytest.approx(0.5, rel=1e-4))
    assert "could not be compared with the base's" in markdown.single_result_comment(result)
    assert "not an ONNX file" in result.rows[1].head.not_compared


def test_an_accuracy_level_does_not_hide_a_change_of_int4_scales(project):
    def save(name, scale):
        model = onnx.parser.parse_model(
            '<ir_version: 9, opset_import: ["": 21, "com.microsoft": 1]> g (float[4, 64] x) => (float[4, 64] y) '
            "{ y = com.microsoft.MatMulNBits<K=64, N=64, bits=4, block_size=32, accuracy_level=4>(x, w, s) }"
        )
        levels = np.random.default_rng(0).integers(256, size=(64, 2, 16), dtype=np.uint8)
        scales = np.full((64, 2), scale, np.float32)
        model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (levels, scales), "ws"))
        onnx.save(model, project.root / f"{name}.onnx")

    settings = "[subject]\nadapter = 'onnxruntime'\n"
    for name, keys in {"wrong": "", "saved": "", "allowed": "tolerance = 0.1"}.items():
        save(name, 1)
        settings += rows(name, keys=f"model = '{name}.onnx'\n{keys}")
    project.commit({"pacebot.toml": settings})
    for name, scale in {"wrong": 1.05, "saved": 1 + 1e-6, "allowed": 1.05}.items():
        save(name, scale)
    result = project.compare(pairs=0)
    assert [row.accuracy for row in result.rows] == ["failed", "passed", "passed"]
    assert "moved by 0.05" in markdown.single_result_comment(result)
