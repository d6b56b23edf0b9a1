"""An ONNX compiler with its own numba kernels. `compile` is its one public name."""

from compiler.api import compile

__all__ = ["compile"]
