"""Commits to try Pacebot on: changes to the bundled compiler that do nothing, slow it down, or make it wrong."""

from dataclasses import dataclass

from benchmarks.clone import Edit

GEMM, SCHEDULE, WINDOWS = "compiler/cpu/gemm.py", "compiler/cpu/schedule.py", "compiler/codegen/windows.py"
RESNET, MOBILENET, BERT = "torchvision-resnet50_1", "slim-mobilenet", "bert-mrpc-onnx"


def no_op(number: int) -> Edit:
    """Odd ones touch a kernel's file, in a way that no cache has seen, so the head compiles everything again."""
    if number % 2 == 0:
        return Edit("README.md", "", f"\nEdit {number}.\n")
    if number % 4 == 1:
        return Edit(GEMM, "CACHE_LINE = 64\n", f"CACHE_LINE = 64  # edit {number}\n")
    return Edit(WINDOWS, "MAX_UNROLLED_TAPS", f"MOST_TAPS_{number}")


WRONG_KERNEL = Edit(WINDOWS, "map(as_index, range(count))", "map(as_index, range(count - 1))")  # drops the last tap


@dataclass(frozen=True)
class Slowdown:
    """`guilty` is a pattern for the names of the nodes whose kernels the edit touches."""

    name: str
    row: str
    edit: Edit
    guilty: str


def _no_epilogue(condition: str) -> Edit:
    return Edit("compiler/passes/fuse_epilogues.py", "if not reader.op.axes", f"if not ({condition} or reader.op.axes)")


def _tile_rows(height: int, condition: str) -> Edit:
    return Edit(SCHEDULE, "heights = (1,) if", f"heights = ({height},) if {condition} else (1,) if")


SLOW_KERNEL = Slowdown(
    "Bad tile: depthwise convolutions use two lanes",
    MOBILENET,
    Edit(WINDOWS, "*results], workers)", "*results], workers if weights is None else Workers(2, True, 1, 4096))"),
    "_depthwise/",
)
SLOWDOWNS = [
    Slowdown("Lost fusion: depthwise convolutions", MOBILENET, _no_epilogue("layer.is_depthwise"), "_depthwise/"),
    Slowdown(
        "Lost fusion: pointwise convolutions",
        MOBILENET,
        _no_epilogue("layer.inputs[-1].shape[2:] == (1, 1)"),
        "_pointwise/",
    ),
    Slowdown(
        "Lost fusion: elementwise chains",
        RESNET,
        Edit("compiler/passes/__init__.py", '    Pass("fuse_elementwise", fuse_elementwise),\n', ""),
        "/Relu|/Add",
    ),
    Slowdown("Bad tile: the 7x7 convolution", RESNET, _tile_rows(1, "len(taps) == 7"), "^/conv1/Conv"),
    Slowdown(
        "Bad tile: the last stage's 3x3 convolutions",
        RESNET,
        _tile_rows(1, "rows == 49 and len(taps) == 3"),
        r"layer4\.\d/conv2/",
    ),
    Slowdown("Bad tile: the widest products", BERT, _tile_rows(2, "columns == 3072"), "/intermediate/dense/"),
    Slowdown("Bad tile: attention's products", BERT, _tile_rows(1, "not b.is_packed"), "/self/MatMul"),
    SLOW_KERNEL,
    Slowdown(
        "Extra copy: before depthwise convolutions",
        MOBILENET,
        Edit("compiler/codegen/schedule.py", "if not image.has_contiguous_rows", "if node.is_depthwise"),
        "_depthwise/",
    ),
    Slowdown(
        "Extra copy: the deepest products' weights, on every run",
        BERT,
        Edit(
            SCHEDULE,
            "        batches = Batches.of_matmul(",
            "        if a.shape[-1] == 3072:\n"
            "            b = replace(b, view=self.padded_copy(b.view, b.view.dtype, b.view.shape))\n"
            "        batches = Batches.of_matmul(",
        ),
        r"layer\.\d+/output/dense/",
    ),
]
