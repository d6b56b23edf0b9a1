"""Lists every recipe, row and suite of the zoo."""

from dataclasses import replace

from runners.zoo import feeds
from runners.zoo.feeds import Images, NextToken, Prompt, SentencePair, Uniform, tokens
from runners.zoo.row import Recipe, ZooRow
from runners.zoo.trained.rows import TRAINED

_224, _299 = (Images(224),), (Images(299),)
_TF_224 = (Images(224, tensorflow=True),)
_WORDS = Uniform("input", (35, None), feeds.WIKITEXT_WORDS)
_HIDDEN, _CELL = Uniform("hidden", (2, None, 200)), Uniform("cell", (2, None, 200))

RESNET50 = Recipe("resnet", "resnet50", _224, "ResNet-50 v1.5")
RESNET50_MLPERF = Recipe("resnet", "resnet50_mlperf", _224, "MLPerf's ResNet-50", "it gives probabilities alone")
RESNET50_V2 = Recipe("resnet", "resnet50_v2", _TF_224, "Pre-activation ResNet-50", tensorflow=True)
RESNEXT = Recipe("resnet", "resnext101_64x4d", _224, "ResNeXt-101 64x4d")
DENSENET = Recipe("densenet", "densenet121", _224, "DenseNet-121")
DPN = Recipe("densenet", "dpn92", _224, "Dual Path Network 92")
INCEPTION_V3 = Recipe("inception", "inception_v3", _299, "Inception v3")
INCEPTION_V4 = Recipe("inception", "inception_v4", _299, "Inception v4")
MOBILENET = Recipe("mobilenet", "mobilenet_v1", _TF_224, "MobileNet v1", tensorflow=True)
NASNET = Recipe("nasnet", "nasnet_a_large", (Images(331, tensorflow=True),), "NASNet-A Large", tensorflow=True)
UNET = Recipe("unet", "unet", (Images(256),), "U-Net, 256x256", "its widths and upsampling are guesses")
TAAU = Recipe(
    "unet",
    "taau",
    (Uniform("input", (None, 1080, 1920, 8), dtype="float16"),),
    "A thin U-Net on a 1920x1080 frame",
    dtype="float16",
    opset=12,
)
YOLO = Recipe("yolo", "yolov5s", (Images(640),), "YOLOv5s, 640x640", "its release and image size are guesses")

BERT_MRPC = Recipe("bert", "bert_mrpc", (SentencePair(128, feeds.CASED_WORDS),), "BERT-base, 2 classes, 128 tokens")
BERT_MRPC_TF = replace(BERT_MRPC, tensorflow=True, stand_in="its vocabulary and length are guesses")
BERT_BASE = Recipe("bert", "bert_base_cased", (tokens(384, feeds.CASED_WORDS),), "BERT-base, 384 tokens")
BERT_LARGE = Recipe(
    "bert", "bert_large_uncased", (tokens(384, feeds.UNCASED_WORDS),), "BERT-large, 384 tokens", dtype="float16"
)
BERT_SQUAD = Recipe(
    "bert", "bert_large_squad", (SentencePair(384, feeds.UNCASED_WORDS),), "BERT-large for SQuAD, 384 tokens"
)
GPT2 = Recipe(
    "gpt2", "distilgpt2", (tokens(384, feeds.GPT2_WORDS),), "DistilGPT-2, 384 tokens", "it has no head", "float16"
)
LLAMA = Recipe(
    "llama",
    "tinyllama",
    (tokens(256, feeds.LLAMA_WORDS),),
    "TinyLlama 1.1B, 256 tokens",
    "its length and precision are guesses, and it keeps no cache",
    is_large=True,
)
T5 = Recipe(
    "t5",
    "t5_encoder",
    (tokens(32, feeds.T5_WORDS),),
    "FastChat-T5 3B's encoder, 32 tokens",
    "the whole model is a guess",
    is_large=True,
)
WHISPER_ENCODER = Recipe(
    "whisper", "whisper_encoder", (Uniform("input_features", (None, 80, 3000)),), "Whisper tiny's encoder"
)
WHISPER_DECODER = Recipe(
    "whisper",
    "whisper_decoder",
    (tokens(448, feeds.WHISPER_WORDS), Uniform("encoder_hidden_states", (None, 1500, 384))),
    "Whisper tiny's decoder, 448 tokens",
    "its length is a guess, and it keeps no cache",
)
WHISPER_CACHED_DECODER = Recipe(
    "whisper",
    "whisper_cached_decoder",
    (
        NextToken(feeds.WHISPER, past=224, capacity=448),
        *(Uniform(f"cross.{layer}.{kind}", (None, 6, 1500, 64)) for layer in range(4) for kind in ("key", "value")),
    ),
    "Whisper tiny's decoder, a token after 224",
)

GRU = Recipe("recurrent", "word_gru", (_WORDS, _HIDDEN), "Two GRU layers, 35 words")
LSTM = Recipe("recurrent", "word_lstm", (_WORDS, _HIDDEN, _CELL), "Two LSTM layers, 35 words")
DLRM = Recipe(
    "perceptrons",
    "dlrm",
    (Uniform("dense", (None, 13)), Uniform("sparse", (None, 26), feeds.CRITEO_TABLES)),
    "MLPerf's DLRM",
    "each table is capped at a million rows",
    is_large=True,
    is_mostly_tables=True,
)
AGENT = Recipe(
    "perceptrons", "agent", (Uniform("observations", (None, 256)),), "A policy network", "the original is unknown"
)


def _llama_rows(name: str, description: str, feed: Prompt | NextToken, batch: int = 1) -> list[ZooRow]:
    """Return a row for each of the two files that all these rows share. The int4 file's activations are fp16."""
    rows = []
    for weights, function in ("fp16", "llama_1b"), ("int4", "llama_1b_int4"):
        text = f"Llama 3.2 1B in {weights}, {description}"
        recipe = Recipe("llama_genai", function, (feed,), text, dtype="float16", opset=21, is_large=True)
        rows.append(ZooRow(f"llama-1b-{name}_{weights}", recipe, "fp16", gpu_batch=batch, cpu_batch=batch))
    return rows


# Each batch counts tokens. The two rows at batch 1 have one capacity, so only the tokens present tell them apart.
_LLM = (
    *_llama_rows("prefill", "a prompt", Prompt(feeds.LLAMA_1B), batch=512),
    *_llama_rows("decode-512", "a token after 512", NextToken(feeds.LLAMA_1B, past=512, capacity=2112)),
    *_llama_rows("decode-2048", "a token after 2,048", NextToken(feeds.LLAMA_1B, past=2048, capacity=2112)),
    *_llama_rows("decode-batch32", "a token after 225 to 256", NextToken(feeds.LLAMA_1B, 256, capacity=320), batch=32),
    ZooRow("whisper-tiny-decoder-cached", WHISPER_CACHED_DECODER),
)

_FULL = (
    ZooRow("torchvision-resnet50", RESNET50, gpu_batch=64, cpu_batch=4),
    ZooRow("torchvision-resnet50_fp16", RESNET50, "fp16", gpu_batch=64, cpu_batch=4),
    ZooRow("torchvision-densenet121", DENSENET, gpu_batch=32),
    ZooRow("torchvision-densenet121_fp16", DENSENET, "fp16", gpu_batch=32),
    ZooRow("torchvision-inceptionv3", INCEPTION_V3, gpu_batch=32),
    ZooRow("torchvision-inceptionv3_fp16", INCEPTION_V3, "fp16", gpu_batch=32),
    ZooRow("cadene-inceptionv4", INCEPTION_V4, gpu_batch=16),
    ZooRow("cadene-resnext64x4", RESNEXT, gpu_batch=16),
    ZooRow("slim-mobilenet", MOBILENET, gpu_batch=64, cpu_batch=8),
    ZooRow("slim-nasnetalarge", NASNET, gpu_batch=64),
    ZooRow("slim-resnet50v2", RESNET50_V2, gpu_batch=64),
    ZooRow("bert-mrpc-onnx", BERT_MRPC, gpu_batch=8),
    ZooRow("bert-mrpc-tf", BERT_MRPC_TF),
    ZooRow("pytorch-examples-wlang-gru", GRU),
    ZooRow("pytorch-examples-wlang-lstm", LSTM),
    ZooRow("torchvision-resnet50_1", RESNET50),
    ZooRow("cadene-dpn92_1", DPN),
    ZooRow("cadene-resnext101_1", RESNEXT),
    ZooRow("onnx-taau-downsample", TAAU, "fp16"),
    ZooRow("dlrm-criteoterabyte", DLRM),
    ZooRow("dlrm-criteoterabyte_fp16", DLRM, "fp16"),
    ZooRow("agentmodel", AGENT),
    ZooRow("unet_fp16", UNET, "fp16", gpu_batch=2),
    ZooRow("resnet50v1_fp16", RESNET50_MLPERF, "fp16"),
    ZooRow("resnet50v1_int8", RESNET50_MLPERF, "int8"),
    ZooRow("bert_base_cased_fp16", replace(BERT_BASE, dtype="float16"), "fp16", gpu_batch=64),
    ZooRow("bert_large_uncased_fp16", BERT_LARGE, "fp16", gpu_batch=32),
    ZooRow("bert_large_fp16", BERT_SQUAD, "fp16"),
    ZooRow("distilgpt2_fp16", GPT2, "fp16", gpu_batch=16),
    ZooRow("yolov5s", YOLO),
    ZooRow("tinyllama", LLAMA),
    ZooRow("vicuna-fastchat", T5),
    ZooRow("whisper-tiny-encoder", WHISPER_ENCODER),
    ZooRow("whisper-tiny-decoder", WHISPER_DECODER),
    ZooRow("bert_base_cased_bf16", BERT_BASE, "bf16", gpu_batch=64),
)

ROWS: dict[str, ZooRow] = {row.name: row for row in (*_FULL, *_LLM, *TRAINED)}

SUITES: dict[str, tuple[str, ...]] = {
    "quick": (
        "torchvision-resnet50_1",
        "slim-mobilenet",
        "bert-mrpc-onnx",
        "pytorch-examples-wlang-lstm",
        "resnet50v1_int8",
        "distilgpt2_fp16",
    ),
    "full": tuple(row.name for row in (*_FULL, *_LLM)),
    "llm": tuple(row.name for row in _LLM),
    "trained": tuple(row.name for row in TRAINED),  # in no other suite, since only these need a network
}
