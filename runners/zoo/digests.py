"""Pins each recipe's files by the start of their SHA-256, which identifies a model without building it.

The tests rebuild the models and fail with the new digest if one has changed.
"""

DIGESTS = {
    "resnet50": "e28a73af3460f6b3",
    "densenet121": "1f3a3a421368af04",
    "inception_v3": "30812194506ca59a",
    "inception_v4": "c9b510b1351a17bb",
    "resnext101_64x4d": "cb4fb4c7ab890b0c",
    "mobilenet_v1_tf": "6787d3f0397d0ddc",
    "nasnet_a_large_tf": "62e8fa98cdcdf8b2",
    "resnet50_v2_tf": "ae69e8b51e0111a4",
    "bert_mrpc": "a8125843a2a85e04",
    "bert_mrpc_tf": "3466d940e1261232",
    "word_gru": "9a8ca1ab603ac90b",
    "word_lstm": "bc5150a82948dd17",
    "dpn92": "a4d6ef7e946644ff",
    "taau_fp16": "6aecd84fc3e8a728",
    "dlrm": "2d240af8b065e063",
    "agent": "df1ae9000d5c55a0",
    "unet": "1090752aa08683da",
    "resnet50_mlperf": "e03ac3b9593cb461",
    "bert_base_cased_fp16": "7b57952ac03dcadb",
    "bert_large_uncased_fp16": "457439d0522cd9eb",
    "bert_large_squad": "e8b47ac18b38ee67",
    "distilgpt2_fp16": "8e4729c3a10caafa",
    "yolov5s": "55936a41a3ffdb5b",
    "tinyllama": "f574961fd34d5a90",
    "t5_encoder": "c993ec31f24c77d8",
    "whisper_encoder": "561e994d28f845ce",
    "whisper_decoder": "c5d45254c2d69aae",
    "bert_base_cased": "6e0c46eab5aa31db",
    "llama_1b_fp16": "0957e7d2d6b6ba3a",
    "llama_1b_int4_fp16": "c78f465465115d74",
    "whisper_cached_decoder": "4574e1b7601648c9",
}
