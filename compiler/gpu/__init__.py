"""The code that the CUDA and ROCm back ends share: device primitives, portable kernels, scheduling and the runtime.

Start with schedule.py, which chooses each layer's kernel, and machine.py, which lists the primitives that a vendor
implements. ROCm runs the tiled kernels in gemm.py and attention.py; CUDA replaces them with tensor-core kernels. Both
run gemv.py for a single row.
"""
