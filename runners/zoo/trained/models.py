"""Makes ONNX files of trained models from their published files. Each function takes those after its GraphBuilder."""

from pathlib import Path

import onnx
from onnx import compose, numpy_helper
from safetensors.numpy import load_file

from runners.zoo import resnet
from runners.zoo.graph import GraphBuilder


def trained_minilm(graph: GraphBuilder, published: Path) -> None:
    graph.model.ParseFromString(published.read_bytes())


def trained_resnet50(graph: GraphBuilder, weights: Path) -> None:
    """Put timm's weights into the zoo's ResNet-50, whose parameters have the same names."""
    resnet.resnet50(graph)
    tensors = load_file(weights)
    for tensor in graph.model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(tensors[tensor.name].reshape(tensor.dims), tensor.name))


def trained_whisper(graph: GraphBuilder, encoder_file: Path, decoder_file: Path) -> None:
    """Join Optimum's encoder to the branch of its merged decoder that reads no past, and keep only the logits."""
    graph.model.ParseFromString(encoder_file.read_bytes())
    whole, merged = graph.model.graph, onnx.load(decoder_file, format="protobuf").graph
    compose.add_prefix_graph(whole, "/encoder", rename_inputs=False, inplace=True)
    (choice,) = (node for node in merged.node if node.op_type == "If")
    branch = onnx.helper.get_node_attr_value(choice, "else_branch")
    whole.node.append(onnx.helper.make_node("Identity", [whole.output[0].name], ["encoder_hidden_states"], "/audio"))
    whole.node.extend(branch.node)
    whole.initializer.extend([*merged.initializer, *branch.initializer])
    whole.input.append(merged.input[0])
    del whole.output[:]
    whole.output.append(branch.output[0])
