"""From an ONNX file to an executable: import, passes, schedule, memory plan, machine code."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module

import onnx_ir

from compiler.cache import Cache, digest, toolchain
from compiler.calibration import calibrate
from compiler.codegen.kernel import Address, Kernel, Size, TiledAddress, arguments
from compiler.codegen.schedule import Launch, Schedule, view_of
from compiler.cpu import runtime
from compiler.executable import SLACK, Executable, Place, Port, Region, Step, TensorMap
from compiler.graph.graph import Graph, Value
from compiler.graph.primitives import Gather
from compiler.graph.view import Buffer
from compiler.importer.file import external_files, open_model
from compiler.importer.lower import lower_model
from compiler.memory_plan import plan_memory
from compiler.passes import PASSES, Pass
from compiler.program import Program
from compiler.request import Request
from compiler.weight_plan import Weights
from compiler.weights import fresh_weights

REUSE_MEMORY = "reuse_memory"
SWITCHES = [*(each.name for each in PASSES if not each.required), REUSE_MEMORY]
NOT_KERNEL_SOURCE = ("importer/", "passes/")  # no kernel imports these, so editing them keeps the machine code


def build_executable(request: Request, cache: Cache) -> Executable:
    model, folder = open_model(request.model), request.model.parent
    external_data = {name: cache.file_digest(folder / name) for name in external_files(model, folder)}
    graph = _import(model, request, cache)
    del model  # its weights are copies that nothing reads any more
    return replace(_build(graph, request, cache), external_data=external_data)


def stages(request: Request, cache: Cache) -> Iterator[tuple[str, Graph]]:
    """The graph as it was imported, and after each pass. It is one object, which changes."""
    model = open_model(request.model)
    external_files(model, request.model.parent)
    graph = _import(model, request, cache)
    yield "import", graph
    for each in _passes(request):
        each.run(graph, request.target)
        yield each.name, graph


def _passes(request: Request) -> list[Pass]:
    if unknown := sorted(set(request.switches) - set(SWITCHES)):
        raise ValueError(f"there is no option {unknown[0]!r}; the options are {', '.join(SWITCHES)}, tf32 and expose")
    return [each for each in PASSES if request.switches.get(each.name, True)]


def _import(model: onnx_ir.Model, request: Request, cache: Cache) -> Graph:
    graph = lower_model(model, request.input_shapes, request.constants, request.expose)
    if request.target.precision == "int8":
        calibrate(graph, request.calibration, partial(_on_this_cpu, request, cache))
    return graph


def _on_this_cpu(request: Request, cache: Cache, graph: Graph) -> Program:
    """In float32. Calibration runs there for every target, since compiling for a GPU needs none."""
    target = runtime.describe(None, "fp32", 1, 0)
    executable = _build(graph, replace(request, target=target), cache)
    return Program(executable, partial(runtime.Runtime, executable, fresh_weights(executable, cache), target, 0))


def _build(graph: Graph, request: Request, cache: Cache) -> Executable:
    for each in _passes(request):
        each.run(graph, request.target)
    schedule: Schedule = import_module(f"compiler.{request.target.name}.schedule").TargetSchedule(request.target)
    schedule.plan(graph)

    uses = [[*_buffers(launch.kernel)] for launch in schedule.launches]
    offsets, arena_bytes = plan_memory(
        [[buffer for buffer in buffers if buffer.data is None] for buffers in uses],
        [view_of(value).buffer for value in graph.inputs.values()],
        [view_of(value).buffer for value in graph.outputs.values()],
        request.switches.get(REUSE_MEMORY, True),
    )
    weights = Weights([buffer for buffers in uses for buffer in buffers if buffer.data is not None])
    places = {buffer: Place(Region.ARENA, offset) for buffer, offset in offsets.items()} | weights.places
    weights.save(cache)

    texts = [repr(launch.kernel) for launch in schedule.launches]
    kernels = {text: launch.kernel for text, launch in zip(texts, schedule.launches, strict=True)}
    code = {text: _machine_code(kernel, schedule, cache) for text, kernel in kernels.items()}
    hashes = {text: hashlib.sha256(binary).hexdigest()[:16] for text, binary in code.items()}
    entries = _table_sizes(graph)

    def port(value: Value) -> Port:
        buffer = view_of(value).buffer
        return Port(value.shape, value.dtype, offsets[buffer], entries.get(buffer))

    return Executable(
        inputs={name: port(value) for name, value in graph.inputs.items()},
        outputs={name: port(value) for name, value in graph.outputs.items()},
        steps=tuple(_step(launch, hashes[text], places) for text, launch in zip(texts, schedule.launches, strict=True)),
        code={hashes[text]: binary for text, binary in code.items()},
        walker=_machine_code(schedule.walker, schedule, cache) if schedule.walker else b"",
        arena_bytes=arena_bytes + SLACK,
        weights_bytes=weights.size + SLACK,
        weights=weights.name,
        external_data={},
    )


def _buffers(kernel: Kernel) -> Iterator[Buffer]:
    return (argument.view.buffer for _, argument in arguments(kernel) if isinstance(argument, Address))


def _machine_code(kernel: Kernel, schedule: Schedule, cache: Cache) -> bytes:
    target = schedule.target
    name = "kernel-" + digest(toolchain(target.name, NOT_KERNEL_SOURCE), target.arch, target.features, kernel)
    if (code := cache.read(name)) is None:
        code = schedule.build(kernel)
        cache.write(name, code)
    return code


def _step(launch: Launch, code: str, places: dict[Buffer, Place]) -> Step:
    def resolve(argument: Size | Address) -> int | Place | TensorMap:
        if isinstance(argument, Size):
            return argument.number
        view, start = argument.view, places[argument.view.buffer]
        place = Place(start.region, start.offset + view.offset * view.dtype.itemsize)
        return TensorMap(place, argument.tiling) if isinstance(argument, TiledAddress) else place

    return Step(
        code=code,
        arguments=tuple(resolve(argument) for _, argument in arguments(launch.kernel)),
        grid=getattr(launch.kernel, "grid", None),
        kind=launch.kind,
        nodes=tuple(origin.name for origin in sorted(launch.node.origins)),
        outputs=tuple(value.name for value in launch.node.output.parts or [launch.node.output] if value.name),
    )


def _table_sizes(graph: Graph) -> dict[Buffer, int]:
    """For each buffer that is read whole as indices, the size of the smallest table that it indexes."""
    entries: dict[Buffer, int] = {}
    for node in graph.nodes:
        if isinstance(node.op, Gather) and (indices := view_of(node.inputs[1])).size == indices.buffer.size:
            size = node.inputs[0].shape[node.op.axis]
            entries[indices.buffer] = min(size, entries.get(indices.buffer, size))
    return entries
