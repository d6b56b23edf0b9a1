"""The CUDA back end: tensor-core kernels compiled through numba-cuda, and replayed as one CUDA graph.

Start with schedule.py, which chooses each layer's kernel. mma.py and attention.py run on sm_80 and later, and turing.py
adapts them to sm_75; wgmma.py and wgmma_attention.py use Hopper's WGMMA, and prologue.py and back_to_back.py extend the
first. Kernels that need no tensor cores come from compiler/gpu.
"""
