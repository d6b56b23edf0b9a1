"""Each row's accuracy limit, as relative RMS error. benchmarks/accuracy_limits.py measures what they rest on.

A limit is about three times the compiler's error, and under half of what a spoiled layer or another input gives.
On a GPU, fp32 rows multiply as TF32. Nothing has been measured on ROCm, which has CUDA's limits.
"""

LIMITS: dict[str, dict[str, float]] = {
    "torchvision-resnet50_1": {"cpu": 1e-5, "cuda": 7e-3, "rocm": 7e-3},
    "torchvision-resnet50_fp16": {"cpu": 6e-3, "cuda": 7e-3, "rocm": 7e-3},
    "slim-mobilenet": {"cpu": 7e-6, "cuda": 6e-3, "rocm": 6e-3},
    "bert-mrpc-onnx": {"cpu": 7e-6, "cuda": 2.5e-3, "rocm": 2.5e-3},
    "bert_base_cased_fp16": {"cpu": 1e-3, "cuda": 5e-3, "rocm": 5e-3},
}
