"""Runs the self-tests of `pacebot doctor` in a worker process, so that a crashing kernel fails only its own test."""

import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import psutil
from onnx import helper, numpy_helper

import compiler
from bot.cli.doctor.families import KernelFamily
from bot.report.accuracy import describe_failure
from compiler.inspection import cpu_instructions
from compiler.rocm import hip
from runners.models.accuracy import check_accuracy
from runners.models.calibration import save_arrays
from runners.models.reference import reference_outputs
from runners.standalone.worker import Arrays, serve

TRIVIAL = KernelFamily("", "", "y = Neg(x)", {"x": (8,)})


class KernelChecker:
    def unusable_reason(self, target: str, device: int) -> str | None:
        """Returns why the compiler cannot build for this device, or None if it can. No kernel runs."""
        with tempfile.TemporaryDirectory(prefix="pacebot-doctor-") as folder:
            try:
                compiler.compile(write_model(TRIVIAL, Path(folder)), target=target, device=device)
            except (RuntimeError, ValueError) as error:
                return str(error)
        return None

    def cpu_instructions(self) -> dict[str, str]:
        return cpu_instructions()

    def hip_library(self) -> str | None:
        """Returns the path of the loaded HIP library, whose name holds its version. A machine often has several."""
        return next((each.path for each in psutil.Process().memory_maps() if "libamdhip64" in each.path), None)

    def hip_pci_address(self, device: int) -> str:
        return hip.find_device(device).pci_address

    def check_family(self, fields: dict[str, Any], target: str, device: int, limit: float) -> dict[str, Any]:
        """Checks both `run` and `profile`, which a GPU launches differently, each on inputs of its own."""
        family, random = KernelFamily(**fields), np.random.default_rng(0)
        feeds = [_random_arrays(family.inputs, random) for _ in range(2)]
        options = {"tune": False} | family.options
        with tempfile.TemporaryDirectory(prefix="pacebot-doctor-") as folder:
            model, samples = write_model(family, Path(folder)), Path(folder, "samples.npz")
            save_arrays(samples, {name: np.stack([feed[name] for feed in feeds]) for name in family.inputs})
            program = compiler.compile(
                model, target=target, device=device, precision=family.precision, calibration=samples, options=options
            )
            reference = reference_outputs(model, feeds)
        if family.kind not in {kernel["kind"] for kernel in program.kernels.values()}:
            return {"failure": f"The model compiled without such a kernel, so {family.kind} was not checked."}
        ran = program.run(feeds[0])
        program.profile(feeds[1])
        accuracy = check_accuracy([ran, program.outputs()], reference, limit)
        return {"error": accuracy.error, "failure": describe_failure(accuracy)}


def _random_arrays(shapes: dict[str, tuple[int, ...]], random: np.random.Generator) -> Arrays:
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def write_model(family: KernelFamily, folder: Path) -> Path:
    """Saves a family's model, with weights scaled so that a layer's output is about as large as its input."""
    weights = _random_arrays(family.weights, np.random.default_rng(1))
    graph = helper.make_graph(
        onnx.parser.parse_graph(f"nodes () => () {{ {family.nodes} }}").node,
        "family",
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in family.inputs.items()],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array / math.sqrt(array[0].size), name) for name, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), folder / "m.onnx")
    return folder / "m.onnx"


if __name__ == "__main__":
    serve(KernelChecker())
