"""Sets up onnxruntime and OpenVINO for a zoo row, each in its fastest mode.

Imports wait until they are needed, so that a process whose memory is measured holds only what it runs.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from runners.host.caches import cache_root
from runners.models.calibration import FIRST_SEED, SAMPLES
from runners.zoo import SUITES, ZooRow
from runners.zoo.row import MODEL_FILE

Step = Callable[[], Sequence[np.ndarray]]  # runs the row's batch, and gives the outputs in the model's order
ERRORS_ONLY = 3
LONG_SECONDS = 2  # of a step whose first call is hardly slower than its later ones


def has_cache(row: ZooRow) -> bool:
    return row.name in SUITES["llm"]


def inputs_of(row: ZooRow, dtype: str | None = None) -> dict[str, np.ndarray]:
    """With a `dtype`, its floats are of that type."""
    arrays = row.inputs(row.batch("cpu"), seed=0)
    return {name: x.astype(dtype) if dtype and x.dtype.kind == "f" else x for name, x in arrays.items()}


def files_of(row: ZooRow) -> dict[str, Path]:
    """The row's model in fp32 and, where the peers have kernels for it, in the row's own precision."""
    model = row.model(cache_root() / "zoo")
    if row.precision == "int8":
        return {"fp32": model, "int8": _converted(row, _quantise)}
    if row.name.endswith("_int4"):  # as onnxruntime-genai's builder writes it for a CPU
        return {"int4": _converted(row, _widen_with_int8_activations)}
    if row.recipe.dtype == "float16":
        return {"fp32": _converted(row, _widen)} | ({} if has_cache(row) else {"fp16": model})
    return {"fp32": model}


def _converted(row: ZooRow, convert: Callable[[ZooRow, Path], None]) -> Path:
    """The file that `convert` writes. It is kept for later runs, since converting takes longer than timing."""
    kind = f"{convert.__name__}-{metadata.version('onnxruntime')}"
    folder = row.recipe.folder(cache_root() / "peers" / kind.lstrip("_"))
    if not folder.exists():
        (unfinished := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        convert(row, unfinished / MODEL_FILE)
        unfinished.rename(folder)
    return folder / MODEL_FILE


def _widen(row: ZooRow, result: Path) -> None:
    from runners.models.reference import _prepare

    _prepare(row.model(cache_root() / "zoo"), (), result.parent).rename(result)


def _widen_with_int8_activations(row: ZooRow, result: Path) -> None:
    """Let each MatMulNBits round its input to int8, which is onnxruntime's fastest way."""
    import onnx

    _widen(row, result)
    model = onnx.load(result, load_external_data=False)
    for node in model.graph.node:
        if node.op_type == "MatMulNBits":
            node.attribute.append(onnx.helper.make_attribute("accuracy_level", 4))
    onnx.save(model, result)


def _quantise(row: ZooRow, result: Path) -> None:
    """As onnxruntime advises for x86: unsigned activations, and signed weights with a scale for each channel."""
    import onnx
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        sets: Iterator[dict] = (row.inputs(1, FIRST_SEED + number) for number in range(SAMPLES))

        def get_next(self) -> dict | None:
            return next(self.sets, None)

    folded = result.with_name("folded.onnx")
    quantization.quant_pre_process(row.model(cache_root() / "zoo"), folded, skip_symbolic_shape=True)
    types = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    last = [node.name for node in onnx.load(folded).graph.node if node.op_type == "Softmax"]  # 8 bits would ruin it
    quantization.quantize_static(folded, result, Samples(), per_channel=True, nodes_to_exclude=last, **types)
    folded.unlink()


def onnxruntime_session(model: Path, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, ERRORS_ONLY
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def onnxruntime_step(row: ZooRow, model: Path, precision: str, threads: int) -> Step:
    session = onnxruntime_session(model, threads)
    inputs = inputs_of(row, None if precision == "fp16" else "float32")
    return _step_in_place(session, inputs) if has_cache(row) else partial(session.run, None, inputs)


def _step_in_place(session: Any, inputs: dict[str, np.ndarray]) -> Step:
    """Give each present the buffer of its past, as onnxruntime-genai does, so that a step does not copy the cache."""
    from onnxruntime import OrtValue

    binding, values = session.io_binding(), {name: OrtValue.ortvalue_from_numpy(x) for name, x in inputs.items()}
    logits = np.empty((len(inputs["input_ids"]), *session.get_outputs()[0].shape[1:]), np.float32)
    presents = {name.replace("past_key_values", "present"): name for name in inputs if name.startswith("past")}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_ortvalue_output("logits", OrtValue.ortvalue_from_numpy(logits))
    for present, past in presents.items():
        binding.bind_ortvalue_output(present, values[past])

    def step() -> list[np.ndarray]:
        session.run_with_iobinding(binding)
        return [logits, *(inputs[past] for past in presents.values())]

    return step


def openvino_step(row: ZooRow, model: Path, precision: str, threads: int) -> Step:
    """Its floats are float32, except in a bf16 row: left alone, it chooses bfloat16 where the processor has that."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so that it reports nothing, even if installed
    import openvino

    core, inputs = openvino.Core(), inputs_of(row, None if precision == "fp16" else "float32")
    network = core.read_model(model)
    network.reshape({name: list(x.shape) for name, x in inputs.items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
    settings |= {} if row.precision == "bf16" else {"INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


PEERS = {"onnxruntime": onnxruntime_step, "OpenVINO": openvino_step}


def fastest_mode(peer: str, row: ZooRow, threads: int) -> tuple[str, Step]:
    """The precision of the file that the peer runs fastest, and its step."""
    steps = {precision: PEERS[peer](row, model, precision, threads) for precision, model in files_of(row).items()}
    if len(steps) == 1:
        return steps.popitem()
    seconds = {precision: warm_seconds(step) for precision, step in steps.items()}
    return min(steps.items(), key=lambda item: seconds[item[0]])


def warm_seconds(step: Callable[[], object]) -> float:
    first = seconds_of(step)
    return first if first > LONG_SECONDS else min(first, seconds_of(step))


def seconds_of(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start
