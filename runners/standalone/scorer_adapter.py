"""Hosts a row's scoring function as an adapter, so that it runs in a worker of its own, apart from the model.

The function runs in a thread. Each `run` hands it the model's last outputs, and returns the next inputs that it wants.
When it has finished, `run` returns nothing and `metrics` holds its result.
"""

import importlib.util
import json
import os
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


class Program:
    metrics: object = None

    def __init__(self, file: str, function: str) -> None:
        self._requests: SimpleQueue[Arrays | Exception] = SimpleQueue()
        self._outputs: SimpleQueue[Arrays] = SimpleQueue()
        self._turn = threading.Lock()
        self._thread = threading.Thread(target=self._score, args=(file, function), daemon=True)

    def run(self, outputs: Arrays) -> Arrays:
        if self._thread.ident is None:
            self._thread.start()
        else:
            self._outputs.put(outputs)
        if isinstance(request := self._requests.get(), Exception):
            raise request
        return request

    def _score(self, file: str, function: str) -> None:
        try:
            self.metrics = _import_function(file, function)(self._run_model)
            self._requests.put({})
        except BaseException as error:  # even sys.exit() must get an answer to Pacebot
            traceback.print_exc()
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
            place = f" (line {lines[-1]})" if lines else ""
            self._requests.put(RuntimeError(f"{type(error).__name__}: {error}{place}"))

    def _run_model(self, inputs: Mapping[str, Any]) -> Arrays:
        if not (isinstance(inputs, Mapping) and inputs):
            raise TypeError("The model takes a dict of arrays by input name")
        arrays = {name: np.array(value) for name, value in inputs.items()}
        if wrong := [name for name, array in arrays.items() if array.dtype.kind not in "biuf"]:
            raise TypeError(f"The input {wrong[0]!r} is not an array of numbers")
        with self._turn:
            self._requests.put(arrays)
            return self._outputs.get()


def _import_function(file: str, name: str) -> Callable[..., object]:
    spec = importlib.util.spec_from_file_location("pacebot_scorer", file)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    os.environ["PACEBOT_SCORER"] = json.dumps([file, file])  # for the worker's ParentsModuleFinder
    spec.loader.exec_module(module)
    if not callable(function := getattr(module, name, None)):
        raise TypeError(f"{Path(file).name} defines no function {name}")
    return function


def load(row: dict[str, Any]) -> Program:
    return Program(**row["options"])
