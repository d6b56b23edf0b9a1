"""Each row's accuracy limit, as relative RMS error. benchmarks/accuracy_limits.py measures what they rest on.

A limit should be about three times the compiler's error, and under half of what a spoiled layer or another input
gives. On a GPU, fp32 rows multiply as TF32.
"""

LIMITS: dict[str, dict[str, float]] = {
    "torchvision-resnet50_1": {"cpu": 1e-4, "cuda": 1e-2, "rocm": 1e-2},
    "torchvision-resnet50_fp16": {"cpu": 2e-2, "cuda": 2e-2, "rocm": 2e-2},
    "slim-mobilenet": {"cpu": 1e-4, "cuda": 1e-2, "rocm": 1e-2},
    "bert-mrpc-onnx": {"cpu": 1e-4, "cuda": 1e-2, "rocm": 1e-2},
    "bert_base_cased_fp16": {"cpu": 2e-2, "cuda": 2e-2, "rocm": 2e-2},
}
