"""Builds the model zoo: full-size architectures with seeded random weights. Importing it does not import onnx.

Start with catalogue.py, which lists the rows. Each model's family has a module, written with the GraphBuilder of
graph.py and the layers of convolution.py and transformer.py. trained/ has the rows with published weights.
See docs/contributing/add-a-zoo-row.md.
"""

from runners.zoo.catalogue import ROWS, SUITES
from runners.zoo.row import ZooRow

__all__ = ["ROWS", "SUITES", "ZooRow"]
