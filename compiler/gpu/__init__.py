"""What CUDA and ROCm share: the device primitives, the kernels written over them, and their planning."""
