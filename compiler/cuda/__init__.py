"""The CUDA back end: tensor-core kernels through numba-cuda, replayed as one graph."""
