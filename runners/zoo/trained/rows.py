"""Lists the rows of the suite `trained`, and the published files that they are made from."""

from dataclasses import replace

from runners.zoo.agreement import Task
from runners.zoo.hub import HubFile
from runners.zoo.row import Recipe, ZooRow
from runners.zoo.trained.inputs import Drawings, Sentences, Speech, Story

# All are published under Apache-2.0.
MINILM_FILE = HubFile(
    "Xenova/all-MiniLM-L6-v2",
    "751bff37182d3f1213fa05d7196b954e230abad9",
    "onnx/model.onnx",
    "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
)
RESNET50_FILE = HubFile(
    "timm/resnet50.a1_in1k",
    "767268603ca0cb0bfe326fa87277f19c419566ef",
    "model.safetensors",
    "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
)
WHISPER_ENCODER_FILE = HubFile(
    "Xenova/whisper-tiny",
    "5332fcc35e32a33b86612b9a57a89be7906102b1",
    "onnx/encoder_model.onnx",
    "39e81b6c86a5b2b4beda1bb3145486a769d594801f780a66cad1ae72c7ad2c5e",
)
WHISPER_DECODER_FILE = replace(
    WHISPER_ENCODER_FILE,
    name="onnx/decoder_model_merged.onnx",
    sha256="b81258b0e8acdbedce92eb901d18f1c189b2d6f3d8668261d65117d423f9a5b9",
)
SMOLLM2_FILE = HubFile(
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "model.safetensors",
    "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
)

_MINILM = Recipe(
    "trained.models",
    "trained_minilm",
    (Sentences(),),
    "Trained all-MiniLM-L6-v2, on sentences",
    files=(MINILM_FILE,),
    task=Task("embedding", "last_hidden_state"),
)
_RESNET50 = Recipe(
    "trained.models",
    "trained_resnet50",
    (Drawings(),),
    "Trained ResNet-50, on drawings",
    files=(RESNET50_FILE,),
    task=Task("class", "output"),
)
_WHISPER = Recipe(
    "trained.models",
    "trained_whisper",
    (Speech(),),
    "Trained Whisper tiny, on synthetic speech",
    files=(WHISPER_ENCODER_FILE, WHISPER_DECODER_FILE),
    task=Task("token", "logits"),
)
_SMOLLM2 = Recipe(
    "trained.smollm2",
    "trained_smollm2",
    (Story(),),
    "Trained SmolLM2-135M, on a story",
    opset=21,
    is_large=True,
    files=(SMOLLM2_FILE,),
    task=Task("token", "logits"),
)
_SMOLLM2_INT4 = replace(
    _SMOLLM2, function="trained_smollm2_int4", description="Trained SmolLM2-135M in int4, on a story"
)

TRAINED = (
    ZooRow("trained-minilm", _MINILM, gpu_batch=8, cpu_batch=8),
    ZooRow("trained-resnet50", _RESNET50, gpu_batch=8, cpu_batch=8),
    ZooRow("trained-whisper-tiny", _WHISPER),
    ZooRow("trained-smollm2", _SMOLLM2, gpu_batch=128, cpu_batch=128),
    ZooRow("trained-smollm2_int4", _SMOLLM2_INT4, gpu_batch=128, cpu_batch=128),
)
