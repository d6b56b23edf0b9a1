"""Lowers an ONNX model to a graph of primitives, with shape inference and constant folding on the way.

Start at `lower.py`, which walks the model's nodes. It checks each against its schema (`schemas.py`), and calls the
operator's function from `operators/` (listed in `registry.py`), which emits primitives through `builder.py`. An
operator with no function of its own is expanded from ONNX's definition (`function_ops.py`).
`decoders/` lowers a language model for `compile_decoder`.
"""
