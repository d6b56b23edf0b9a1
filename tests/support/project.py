"""Sets up a user's repository in a temporary folder, with real git and a tiny subject, and runs Pacebot in it."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from onnx import TensorProto, helper, numpy_helper
from rich.console import Console

from bot.core.progress import Progress
from bot.judge.table import pairs_wanted
from bot.measure.run import open_run_context, run_in_context
from bot.plan import sources
from bot.plan.rows import RunOptions
from runners.subjects import timing

ROOT = Path(__file__).parents[2]
START = (str(ROOT / "launcher/start.py"), "bot")  # after a Python, runs this tree's `pacebot`
SUBJECT = '[subject]\nadapter = "bench.py"\n'
PATIENCE_SECONDS = 120


def adapter(run="pass", load="pass", outputs='{"y": np.ones(256)}', extra=""):
    """An adapter's source. `run` and `load` are statements; `extra` is more of the program's class."""

    def indented(text, depth):
        return textwrap.indent(textwrap.dedent(text).strip(), " " * depth)

    return (
        "import json, os, signal, subprocess, sys, time\nfrom pathlib import Path\nimport numpy as np\n\n"
        "class Program:\n    def __init__(self, row):\n        self.row, self.steps = row, 0\n"
        f"{indented(load, 8)}\n"
        "    def run(self, inputs):\n        row = self.row\n        self.steps += 1\n"
        f"{indented(run, 8)}\n        return {outputs}\n"
        f"{indented(extra, 4)}\n\ndef load(row):\n    return Program(row)\n"
    )


def says(seconds, profile=None):
    """A shell command that prints the JSON line."""
    return f"""echo '{{"pacebot": {{"seconds": {seconds}, "profile": {json.dumps(profile or {})}}}}}'"""


def rows(*names, keys=""):
    return "".join(f"[[row]]\nname = '{name}'\n{keys}\n" for name in names)


def chain_model(path, width=64, layers=3, batch="batch", seed=0):
    """x -> `layers` MatMuls, named layer0... and writing h0... The last value is the output."""
    random = np.random.default_rng(seed)
    weights = [random.standard_normal((width, width), dtype=np.float32) / width**0.5 for _ in range(layers)]
    names = ["x", *(f"h{index}" for index in range(layers))]
    graph = helper.make_graph(
        [helper.make_node("MatMul", [names[i], f"w{i}"], [names[i + 1]], name=f"layer{i}") for i in range(layers)],
        "chain",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, width])],
        [helper.make_tensor_value_info(names[-1], TensorProto.FLOAT, [batch, width])],
        [numpy_helper.from_array(weight, f"w{index}") for index, weight in enumerate(weights)],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)


def scale_weights(path, factor):
    model = onnx.load(path)
    weights = model.graph.initializer[0]
    scaled = onnx.numpy_helper.to_array(weights) * np.float32(factor)
    weights.CopyFrom(onnx.numpy_helper.from_array(scaled, weights.name))
    onnx.save(model, path)


def chain_adapter(spoiled=None, load=""):
    """Runs `chain_model` in NumPy, one kernel a node. The node named `spoiled` is 10% off."""
    return adapter(
        load=f"""
import onnx
graph = onnx.load(row["model"]).graph
self.nodes = graph.node
self.weights = {{tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}}
self.kernels = {{node.name: {{"nodes": [node.name], "outputs": list(node.output)}} for node in graph.node}}
self.shown = [graph.output[0].name, *row["options"].get("expose", [])]
{load}""",
        run=f"""
values = inputs | self.weights | row["constants"]
for node in self.nodes:
    product = values[node.input[0]] @ values[node.input[1]]
    values[node.output[0]] = product * (1.1 if node.name == {spoiled!r} else 1)""",
        outputs="{name: values[name] for name in self.shown}",
    )


def at_most(count):
    """The usual stopping rule, cut short, for a test that is not about speed."""
    return lambda row, planned: min(pairs_wanted(row, planned), max(count - len(row.pairs), 0))


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


class Project:
    def __init__(self, root):
        self.root = root

    def git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.root, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def write(self, files):
        """None deletes a file."""
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text)

    def commit(self, files=None):
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", "Change something")
        return self.git("rev-parse", "HEAD")

    def start_with(self, bench=None, top="", tables=None):
        tables = rows("tiny") if tables is None else tables
        return self.commit({"bench.py": bench or adapter(), "pacebot.toml": f"{top}\n{SUBJECT}{tables}"})

    def compare(self, *revisions, config_from=None, pairs=1, **options):
        """In this process. `pairs=None` follows the real stopping rule to its end."""
        found = sources.from_revisions(self.root, revisions, config_from)
        with open_run_context(found, RunOptions(**options), Progress(Console(stderr=True))) as bench:
            return run_in_context(bench, pairs_wanted if pairs is None else at_most(pairs))

    def start(self, *arguments, python=sys.executable):
        command = [python, *START, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.root, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def pacebot(self, *arguments, **how):
        process = self.start(*arguments, **how)
        output, errors = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty repository, with caches, locks and git settings of its own."""
    scratch, root = tmp_path / "tmp", tmp_path / "repo"
    scratch.mkdir()
    root.mkdir()
    identity = {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    places = {"PACEBOT_CACHE": tmp_path / "cache", "TMPDIR": scratch, "GIT_CONFIG_GLOBAL": os.devnull}
    for name, value in (identity | places | {"PYTHONPATH": ROOT}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(timing, "MAX_BLOCKS", 4)
    made = Project(root)
    made.git("init", "--initial-branch=main")
    return made
