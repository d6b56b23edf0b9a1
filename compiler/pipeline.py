"""From an ONNX file to an executable: import, passes, schedule, memory plan, machine code."""

import hashlib
from collections.abc import Iterator
from importlib import import_module

from compiler.cache import Cache, digest, toolchain
from compiler.codegen.kernel import Address, Kernel, Size, TiledAddress, arguments
from compiler.codegen.schedule import Launch, Schedule, view_of
from compiler.executable import SLACK, Executable, Place, Port, Region, Step, TensorMap
from compiler.graph.graph import Graph, Value
from compiler.graph.primitives import Gather
from compiler.graph.view import Buffer
from compiler.importer.file import external_files, open_model
from compiler.importer.lower import lower_model
from compiler.memory_plan import plan_memory
from compiler.passes import PASSES
from compiler.request import Request
from compiler.weight_plan import Weights

REUSE_MEMORY = "reuse_memory"
NOT_KERNEL_SOURCE = ("importer/", "passes/")  # no kernel imports these, so editing them keeps the machine code


def build_executable(request: Request, cache: Cache) -> Executable:
    switches = [*(each.name for each in PASSES if not each.required), REUSE_MEMORY]
    if unknown := sorted(set(request.switches) - set(switches)):
        raise ValueError(f"there is no option {unknown[0]!r}; the options are {', '.join(switches)}, tf32 and expose")
    graph, external_data = _import(request, cache)
    for each in PASSES:
        if request.switches.get(each.name, True):
            each.run(graph, request.target)
    schedule: Schedule = import_module(f"compiler.{request.target.name}.schedule").TargetSchedule(request.target)
    for node in graph.nodes:
        schedule.add(node)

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

    kernels = {repr(launch.kernel): launch.kernel for launch in schedule.launches}
    code = {text: _machine_code(kernel, schedule, cache) for text, kernel in kernels.items()}
    hashes = {text: hashlib.sha256(binary).hexdigest()[:16] for text, binary in code.items()}
    entries = _table_sizes(graph)

    def port(value: Value) -> Port:
        buffer = view_of(value).buffer
        return Port(value.shape, value.dtype, offsets[buffer], entries.get(buffer))

    return Executable(
        inputs={name: port(value) for name, value in graph.inputs.items()},
        outputs={name: port(value) for name, value in graph.outputs.items()},
        steps=tuple(_step(launch, hashes[repr(launch.kernel)], places) for launch in schedule.launches),
        code={hashes[text]: binary for text, binary in code.items()},
        walker=_machine_code(schedule.walker, schedule, cache) if schedule.walker else b"",
        arena_bytes=arena_bytes + SLACK,
        weights_bytes=weights.size + SLACK,
        weights=weights.name,
        external_data=external_data,
    )


def _import(request: Request, cache: Cache) -> tuple[Graph, dict[str, str]]:
    model, folder = open_model(request.model), request.model.parent
    external_data = {name: cache.file_digest(folder / name) for name in external_files(model, folder)}
    return lower_model(model, request.input_shapes, request.constants, request.expose), external_data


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
        output=launch.node.output.name,
    )


def _table_sizes(graph: Graph) -> dict[Buffer, int]:
    """For each buffer that is read whole as indices, the size of the smallest table that it indexes."""
    entries: dict[Buffer, int] = {}
    for node in graph.nodes:
        if isinstance(node.op, Gather) and (indices := view_of(node.inputs[1])).size == indices.buffer.size:
            size = node.inputs[0].shape[node.op.axis]
            entries[indices.buffer] = min(size, entries.get(indices.buffer, size))
    return entries
