"""Kernel code that every target shares, and the small vector language in which kernels are written."""
