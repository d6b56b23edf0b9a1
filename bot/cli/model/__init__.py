"""Implements `pacebot model`, which runs one model on the compiler in this process, for a debugger or a profiler.

Start with model_under_test.py. actions.py, verification.py and export.py hold the actions, except that
`generate` is in generation/.
"""
