"""Lowers a decoder-only language model to the entry points of a `Decoder`, on a KV cache of fixed capacity.

Start at `entry_points.py`. `signature.py` reads what the file's inputs mean. onnxruntime-genai's files already write
their cache in place. Optimum's concatenate it, so `growing_cache.py` rewrites their attention, which
`attention_match.py` finds. `position_input.py` supplies positions to a file that takes none, and `length_checks.py`
refuses a model whose results the fixed capacity would change.
"""
