"""Checks that a cache hit is fast and never hides a change, and that damaged entries are rebuilt."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import compiler
from compiler.cache import Cache, toolchain_digest
from compiler.runtime.executable import Region
from compiler.runtime.weights import read_weights
from compiler.target import Target
from tests.compiler.models import arrays, write_model

INPUTS = arrays({"x": (4, 8)})
RUN = """
import sys, numpy, compiler
y = compiler.compile(sys.argv[1]).run({"x": numpy.full((4, 8), -2, "float32")})["y"]
print(y[0, 0], *sorted({"ml_dtypes", "numba", "onnx"} & set(sys.modules)))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, cache_folder):
    monkeypatch.setenv("PACEBOT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/compiler"


def scaled(folder, factor):
    return write_model(folder, "y = Mul(x, w)", INPUTS, {"w": np.full((4, 8), factor, np.float32)})


def factor_of(path):
    return float(np.mean(compiler.compile(path).run(INPUTS)["y"] / INPUTS["x"]).round(3))


def test_a_warm_load_is_light_and_an_edit_of_the_compiler_is_never_hidden(tmp_path):
    copy = shutil.copytree(Path(compiler.__file__).parent, tmp_path / "compiler")
    model = write_model(tmp_path, "y = Abs(x)", INPUTS)

    def run():
        return subprocess.check_output([sys.executable, "-c", RUN, model], cwd=tmp_path, text=True).split()

    def append(file, text):
        (copy / file).write_text((copy / file).read_text() + text)

    assert run() == ["2.0", "ml_dtypes", "numba", "onnx"]
    assert run() == ["2.0"]
    append("cpu/machine.py", "\n# A comment changes nothing.\n")
    assert run() == ["2.0"]
    (copy / "passes/draft.py").write_text("def unfinished(")  # the program is planned again, with the same kernels
    assert run() == ["2.0", "ml_dtypes", "onnx"]
    doubling = "lambda self, pointer, value, count, store=CpuMachine.store: store(self, pointer, value * 2, count)"
    append("cpu/machine.py", f"CpuMachine.store = {doubling}\n")
    assert run()[0] == "4.0"


def test_a_model_rewritten_with_the_same_size_and_time_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setattr("compiler.cache.SETTLED_SECONDS", -1)
    path = scaled(tmp_path, 2)
    before = path.stat()
    assert factor_of(path) == 2
    path.write_bytes(scaled(tmp_path, 3).read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert factor_of(path) == 3


@pytest.mark.parametrize("record", ["onnx_ir-1.dist-info/METADATA", "onnx_ir.egg-info/PKG-INFO", "onnx_ir.egg-info"])
def test_another_version_of_a_tool_changes_the_key(tmp_path, monkeypatch, record):
    monkeypatch.syspath_prepend(tmp_path)
    keys = {toolchain_digest.__wrapped__("cpu")}
    (tmp_path / record).parent.mkdir(exist_ok=True)
    for version in (1, 2):
        (tmp_path / record).write_text(f"Name: onnx-ir\nVersion: {version}\n")
        keys.add(toolchain_digest.__wrapped__("cpu"))
    assert len(keys) == 3


def test_external_data_is_part_of_the_model(tmp_path):
    path, data = tmp_path / "outer.onnx", tmp_path / "weights.bin"
    onnx.save(onnx.load(scaled(tmp_path, 2)), path, save_as_external_data=True, location=data.name, size_threshold=0)
    assert factor_of(path) == 2
    data.write_bytes(np.full(32, 5, np.float32).tobytes())
    assert factor_of(path) == 5
    data.unlink()
    with pytest.raises(ValueError, match=r"'weights\.bin', which is missing"):
        compiler.compile(path)


@pytest.mark.parametrize("entries", ["*", "weights-*", "program-*"])
def test_entries_that_were_cut_short_are_made_again(tmp_path, folder, entries):
    path = scaled(tmp_path, 2)
    factor_of(path)
    damaged = list(folder.glob(entries))
    for entry in damaged:
        entry.write_bytes(entry.read_bytes()[:-1])
    assert damaged and factor_of(path) == 2


@pytest.mark.parametrize("damage", [lambda data: b"\x55" + data[1:], lambda data: bytes(len(data))])
def test_weights_that_were_damaged_in_place_are_made_again(tmp_path, folder, damage):
    path = scaled(tmp_path, 2)
    factor_of(path)
    (entry,) = folder.glob("weights-*")
    entry.write_bytes(damage(sound := entry.read_bytes()))
    assert factor_of(path) == 2 and entry.read_bytes() == sound


def test_a_gpus_weights_are_the_same_as_a_cpus_and_are_refused_if_any_part_is_damaged(tmp_path, folder, monkeypatch):
    monkeypatch.setattr("compiler.runtime.weights.THREAD_BYTES", 256)
    factor_of(scaled(tmp_path, 2))
    (program,), (entry,) = folder.glob("program-*"), folder.glob("weights-*")
    (executable,), sound = pickle.loads(Cache().read(program.name)), entry.read_bytes()

    def read(target):
        weights = read_weights(executable, Cache(), Target(target, "", "fp32"))
        return weights and weights[Region.WEIGHTS].tobytes()

    assert read("cuda") == read("cpu") == sound[:-8]
    flipped = [sound[:at] + b"\x55" + sound[at + 1 :] for at in (0, 300, len(sound) - 9)]
    for damaged in (*flipped, sound[:-1], bytes(len(sound)), b""):
        entry.write_bytes(damaged)
        assert read("cuda") is None


def test_trimming_drops_what_was_used_longest_ago(folder):
    cache = Cache()
    for age, name in enumerate("abc"):
        cache.write(name, bytes(68))  # 100 with its checksum
        os.utime(folder / name, (age, age))
    cache.read("a")
    cache.trim(limit=200)
    assert sorted(path.name for path in folder.iterdir()) == ["a", "c"]
