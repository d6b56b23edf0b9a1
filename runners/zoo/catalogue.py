"""Every zoo row and suite."""

from runners.zoo.feeds import Images, Tokens
from runners.zoo.row import Recipe, ZooRow

_RESNET50 = Recipe("resnet", "resnet50", digest="e8aa69cee6a7025a")
_MOBILENET = Recipe("mobilenet", "mobilenet_v1", digest="ad6640e8d3a811d3")
_BERT_MRPC = Recipe("bert", "bert_mrpc", digest="21e925d74c2eff46")
_BERT_BASE_FP16 = Recipe("bert", "bert_base_cased_fp16", digest="24340e93cb40dd18")

_CASED_VOCABULARY = 28_996

_ROWS = (
    ZooRow(
        "torchvision-resnet50_1",
        "ResNet-50 v1.5, one 224x224 image",
        _RESNET50,
        Images("input", 224),
    ),
    ZooRow(
        "torchvision-resnet50_fp16",
        "ResNet-50 v1.5; the compiler converts the fp32 file",
        _RESNET50,
        Images("input", 224),
        precision="fp16",
        gpu_batch=64,
        cpu_batch=4,
    ),
    ZooRow(
        "slim-mobilenet",
        "MobileNet v1, channels last, 1001 classes",
        _MOBILENET,
        Images("input:0", 224, channels_last=True),
        gpu_batch=64,
        cpu_batch=8,
    ),
    ZooRow(
        "bert-mrpc-onnx",
        "BERT-base cased, 2 classes, 128 tokens with padding",
        _BERT_MRPC,
        Tokens(128, _CASED_VOCABULARY, sentence_pair=True),
        gpu_batch=8,
    ),
    ZooRow(
        "bert_base_cased_fp16",
        "BERT-base cased from an fp16 file, 384 tokens",
        _BERT_BASE_FP16,
        Tokens(384, _CASED_VOCABULARY),
        precision="fp16",
        gpu_batch=64,
    ),
)

ROWS: dict[str, ZooRow] = {row.name: row for row in _ROWS}

SUITES: dict[str, tuple[str, ...]] = {
    "quick": ("torchvision-resnet50_1", "slim-mobilenet", "bert-mrpc-onnx"),
    "full": tuple(ROWS),
}
