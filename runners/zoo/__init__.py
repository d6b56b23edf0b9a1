"""The model zoo: full-size architectures with seeded weights. Importing it does not import onnx."""

from runners.zoo.catalogue import ROWS, SUITES
from runners.zoo.row import ZooRow

__all__ = ["ROWS", "SUITES", "ZooRow"]
