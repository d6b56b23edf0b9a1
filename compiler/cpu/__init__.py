"""The CPU back end: explicit SIMD kernels over packed weights, run by a work-stealing executor.

Start with schedule.py, which chooses each layer's kernel. gemm.py, gemv.py, winograd.py and attention.py are built on
the register tile in microkernel.py. build.py compiles a kernel, and runtime.py loads and runs a program.
"""
