"""Compiles ONNX models to its own numba kernels, for a CPU or a GPU. Its public names are `compile` and
`compile_decoder`.

Start reading at `pipeline.py`, which runs these stages in order:

  importer/          Lowers each ONNX operator to a few primitives, with constant folding.
  graph/             The intermediate representation (IR) that holds those primitives, and its verifier.
  calibration.py     For int8, measures the range of each layer's input.
  passes/            Optimises the graph, and chooses precisions and memory layouts.
  codegen/           The kernel language, and the kernels that all targets share.
  cpu/, cuda/, rocm/ Each target's own kernels, schedule and runtime. gpu/ holds what the last two share.
  planning/          Memory planning, concurrent kernels, index checks and autotuning.
  machine_code.py    Builds the kernels in parallel.
  runtime/           The compiled model as data, and the `Program` that runs it.

`api.py` checks the arguments and looks in the cache (`cache.py`) before it calls the pipeline. Pacebot enters through
`adapter.py` to time a row, and through `inspection.py` for `pacebot model`.
"""

from compiler.api import compile, compile_decoder

__all__ = ["compile", "compile_decoder"]
