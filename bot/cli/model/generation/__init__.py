"""Implements `pacebot model generate`, which runs a language model on the compiler and streams its text.

Start with generate.py. model_files.py finds the model's files, which hub.py downloads, and text_format.py reads them.
"""
