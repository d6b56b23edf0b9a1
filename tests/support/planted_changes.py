"""Commits to try Pacebot on: changes to the bundled compiler that do nothing, slow it down, or make it wrong."""

from dataclasses import dataclass

from tests.support.clone import Edit

TILE, SCHEDULE, DEPTHWISE = "compiler/cpu/microkernel.py", "compiler/cpu/schedule.py", "compiler/cpu/depthwise.py"
WINOGRAD = "compiler/cpu/winograd.py"
RESNET, MOBILENET, BERT, YOLO = "torchvision-resnet50_1", "slim-mobilenet", "bert-mrpc-onnx", "yolov5s"


def no_op(number: int) -> Edit:
    """Odd ones touch a kernel's file, in a way that no cache has seen, so the head compiles everything again."""
    if number % 2 == 0:
        return Edit("README.md", "", f"\nEdit {number}.\n")
    if number % 4 == 1:
        return Edit(TILE, "CACHE_LINE = 64\n", f"CACHE_LINE = 64\nEDIT = {number}\n")
    return Edit(DEPTHWISE, "MAX_STRIP_PIXELS", f"MOST_PIXELS_{number}")


WRONG_KERNEL = Edit(DEPTHWISE, "< self.taps:", "< self.taps - 1:")  # drops each line's last tap


@dataclass(frozen=True)
class Slowdown:
    """`guilty` is a pattern for the names of the nodes whose kernels the edit touches."""

    name: str
    row: str
    edit: Edit
    guilty: str


def _no_epilogue(condition: str) -> Edit:
    return Edit("compiler/passes/fuse_epilogues.py", "if is_storable and", f"if is_storable and not ({condition}) and")


def _one_vector_tile(path: str, rows: str, condition: str) -> Edit:
    return Edit(
        path, f"MicroKernel.of({rows},", f"MicroKernel.of(1, 1, target) if {condition} else MicroKernel.of({rows},"
    )


SLOW_KERNEL = Slowdown(
    "Bad tile: depthwise convolutions use two lanes",
    MOBILENET,
    Edit(SCHEDULE, "epilogue, self.target.lanes)", "epilogue, self.target.lanes if weights is None else 2)"),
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
        YOLO,
        Edit("compiler/passes/__init__.py", '    Pass("fuse_elementwise", fuse_elementwise),\n', ""),
        "/Sigmoid|/Mul",
    ),
    Slowdown(
        "Bad tile: the 7x7 convolution",
        RESNET,
        Edit(
            WINOGRAD,
            "MicroKernel.of(patches,",
            "replace(MicroKernel.of(1, 1, target), lanes=4) if phase_channels == 3 else MicroKernel.of(patches,",
        ),
        "^/conv1/Conv",
    ),
    Slowdown(
        "Bad tile: the last stage's 3x3 convolutions",
        RESNET,
        _one_vector_tile(WINOGRAD, "patches", "output[1] == 7"),
        r"layer4\.\d/conv2/",
    ),
    Slowdown(
        "Bad tile: the widest products",
        BERT,
        Edit(  # an exact product never takes the scaled GEMM, which has a tile of its own
            SCHEDULE,
            "MicroKernel.of(rows, columns,",
            "MicroKernel.of(self._exact.setdefault(node, 1) if columns == 3072 else rows, columns,",
        ),
        "/intermediate/dense/",
    ),
    Slowdown(
        "Bad tile: attention's products",
        BERT,
        _one_vector_tile("compiler/cpu/attention.py", "query_count", "True"),
        "/self/MatMul",
    ),
    SLOW_KERNEL,
    Slowdown(
        "Extra copy: before depthwise convolutions",
        MOBILENET,
        Edit(
            SCHEDULE,
            "        operation, weights = ",
            "        if node.is_depthwise:\n"
            "            image = self.padded_copy(image, FLOAT32, image.shape)\n"
            "        operation, weights = ",
        ),
        "_depthwise/",
    ),
    Slowdown(
        "Extra copy: the deepest products' weights, on every run",
        BERT,
        Edit(
            SCHEDULE,
            "        is_gemv = ",
            "        if depth == 3072:\n"
            "            self.padded_copy(view_of(right), FLOAT32, right.shape)\n"
            "        is_gemv = ",
        ),
        r"layer\.\d+/output/dense/",
    ),
]
