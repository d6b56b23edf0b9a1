"""Sets each row's accuracy limit, on a CPU and on a GPU.

A limit is about three times the compiler's error, but under half of what a corrupted layer or another input gives;
benchmarks/correctness/accuracy_limits.py measures all three. None is below 2e-6, which leaves room for another
processor's order of summation. Where a CPU multiplies in int16, a transformer has as little as 1.5 times its error.
ROCm has CUDA's limits, unmeasured.
"""

# Each comment has the measured errors: the compiler on a Zen 5 and on Hopper, a corrupted layer, and another input.
LIMITS: dict[str, tuple[float, float]] = {
    "torchvision-resnet50": (1e-5, 9e-3),  # 3.6e-6, 2.9e-3, 0.13, 1.4
    "torchvision-resnet50_fp16": (9e-3, 9e-3),  # 3.1e-3, 3.0e-3, 0.13, 1.4
    "torchvision-densenet121": (4e-6, 6e-3),  # 1.3e-6, 2.0e-3, 0.063, 1.4
    "torchvision-densenet121_fp16": (8e-3, 6e-3),  # 2.7e-3, 2.0e-3, 0.063, 1.4
    "torchvision-inceptionv3": (8e-6, 1e-2),  # 2.8e-6, 3.6e-3, 0.14, 0.77
    "torchvision-inceptionv3_fp16": (1.5e-2, 1e-2),  # 5.4e-3, 3.6e-3, 0.14, 0.77
    "cadene-inceptionv4": (1e-5, 1.5e-2),  # 4.5e-6, 4.8e-3, 0.12, 0.82
    "cadene-resnext64x4": (1.5e-5, 1.5e-2),  # 4.6e-6, 4.8e-3, 0.15, 1.4
    "slim-mobilenet": (1.5e-5, 1.5e-2),  # 4.8e-6, 4.8e-3, 0.42, 2
    "slim-nasnetalarge": (3e-5, 2.5e-2),  # 2.6e-6, 6.7e-3, 0.13, 1.3
    "slim-resnet50v2": (6e-6, 6e-3),  # 1.6e-6, 2.0e-3, 0.091, 0.99
    "bert-mrpc-onnx": (6e-6, 2.5e-3),  # 1.2e-6, 7.7e-4, 0.053, 0.98
    "bert-mrpc-tf": (4e-6, 2e-3),  # 9.3e-7, 5.8e-4, 0.039, 0.77
    "pytorch-examples-wlang-gru": (2e-6, 1.5e-3),  # 3.2e-7, 4.2e-4, 0.095, 1.4
    "pytorch-examples-wlang-lstm": (2e-6, 1.5e-3),  # 2.6e-7, 5.6e-4, 0.045, 1.3
    "torchvision-resnet50_1": (9e-6, 1e-2),  # 3.0e-6, 3.1e-3, 0.13, 1.4
    "cadene-dpn92_1": (1e-5, 9e-3),  # 2.7e-6, 3.1e-3, 0.16, 1.3
    "cadene-resnext101_1": (1.5e-5, 1.5e-2),  # 4.6e-6, 4.9e-3, 0.15, 1.4
    "onnx-taau-downsample": (6e-4, 2e-3),  # 2.0e-4, 6.7e-4, 0.081, 0.82
    "dlrm-criteoterabyte": (2e-6, 1.5e-3),  # 6.1e-7, 4.4e-7, 0.11, 0.66
    "dlrm-criteoterabyte_fp16": (1.5e-3, 1.5e-3),  # 4.3e-4, 6.0e-4, 0.11, 0.66
    "agentmodel": (2e-6, 2e-3),  # 7.0e-7, 6.7e-7, 0.34, 1.2
    "unet_fp16": (5e-3, 7e-3),  # 1.8e-3, 2.2e-3, 0.21, 1.4
    "resnet50v1_fp16": (6e-3, 7e-3),  # 2.2e-3, 2.6e-3, 0.1, 1
    "resnet50v1_int8": (4.9e-2, 4.9e-2),  # 3.9e-2, 3.5e-2, 0.1, 1
    "bert_base_cased_fp16": (8e-4, 5e-3),  # 4.1e-4, 1.3e-3, 0.054, 1.1
    "bert_large_uncased_fp16": (9e-4, 5e-3),  # 4.6e-4, 1.2e-3, 0.026, 0.61
    "bert_large_fp16": (2e-3, 7e-3),  # 1.1e-3, 1.8e-3, 0.033, 0.96
    "distilgpt2_fp16": (6e-4, 4e-3),  # 4.0e-4, 1.2e-3, 0.068, 1.3
    "yolov5s": (1.5e-5, 1.5e-2),  # 7.9e-6, 4.7e-3, 0.35, 1.4
    "tinyllama": (1.5e-5, 5e-3),  # 2.3e-6, 1.5e-3, 0.05, 1.4
    "vicuna-fastchat": (1.5e-5, 6e-3),  # 3.0e-6, 1.8e-3, 0.048, 1.4
    "whisper-tiny-encoder": (3e-6, 1.5e-3),  # 7.8e-7, 5.8e-4, 0.083, 1.1
    "whisper-tiny-decoder": (4e-6, 2.5e-3),  # 1.1e-6, 8.0e-4, 0.043, 1.2
    "bert_base_cased_bf16": (1.5e-2, 2.5e-2),  # 5.8e-3, 1.1e-2, 0.054, 1.1
    # The CPU's errors below are a Zen 3's, except those of the prompt and the batch in fp16.
    "llama-1b-prefill_fp16": (1.5e-3, 7e-3),  # 6.5e-4, 1.9e-3
    "llama-1b-prefill_int4": (1.5e-3, 7e-3),  # 4.2e-4, 2.0e-3
    "llama-1b-decode-512_fp16": (9e-4, 7e-3),  # 2.7e-4, 1.6e-3
    "llama-1b-decode-512_int4": (9e-4, 7e-3),  # 2.8e-4, 1.7e-3, 0.032, 1.4
    "llama-1b-decode-2048_fp16": (8e-4, 7e-3),  # 2.5e-4, 1.7e-3
    "llama-1b-decode-2048_int4": (8e-4, 7e-3),  # 2.4e-4, 1.7e-3, 0.024, 1.4
    "llama-1b-decode-batch32_fp16": (1e-3, 7e-3),  # 5.3e-4, 1.7e-3
    "llama-1b-decode-batch32_int4": (1e-3, 7e-3),  # 3.1e-4, 1.8e-3, 0.048, 1.4
    "whisper-tiny-decoder-cached": (3e-6, 2.5e-3),  # 8.4e-7, 5.4e-7, 0.013, 1.4
    # No GPU has run these. They have the default for fp32 there.
    "trained-minilm": (3e-6, 1e-2),  # 1.1e-6, none, 0.055, 1.1
    "trained-resnet50": (2e-6, 1e-2),  # 4.8e-7, none, 0.052, 0.17
    "trained-whisper-tiny": (4e-6, 1e-2),  # 1.3e-6, none, 0.074, 0.63
    "trained-smollm2": (5e-6, 1e-2),  # 1.5e-6, none, 0.054, 1.4
    "trained-smollm2_int4": (8e-6, 1e-2),  # 2.5e-6, none, 0.11, 1.4
}
