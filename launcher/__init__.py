"""Keeps Pacebot's top-level names apart from a subject's, which may also be `bot`, `compiler` or `templates`.

An install puts all of Pacebot inside the package `_pacebot`, so none of those names is on `sys.path`. `start.py` gives
them to Pacebot's own processes, and `compiler_fallback.py` gives `compiler` to any Python in which it is still free.
"""
