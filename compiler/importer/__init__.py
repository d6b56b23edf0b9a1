"""Reads ONNX into a graph of primitives, folding constants and shape arithmetic on the way."""
