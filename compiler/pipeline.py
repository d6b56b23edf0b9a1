"""Compiles an ONNX file to an executable: import, passes, kernel selection, memory planning and machine code."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import onnx_ir

from compiler.cache import Cache
from compiler.calibration import calibrate
from compiler.codegen.kernel import Address, Size, TensorMapAddress, arguments, buffers
from compiler.codegen.schedule import Launch, schedule_for, view_of
from compiler.cpu import runtime
from compiler.graph.graph import Graph, Value, merge_parts
from compiler.graph.verify import verify
from compiler.graph.view import Buffer
from compiler.importer.decoders.entry_points import entry_points
from compiler.importer.decoders.position_input import add_position_input
from compiler.importer.decoders.signature import Signature
from compiler.importer.lower import lower_model
from compiler.importer.onnx_file import external_files, open_model
from compiler.machine_code import free_cores, machine_code
from compiler.passes import PASSES, Pass
from compiler.planning.autotune import tune
from compiler.planning.index_checks import place_index_checks
from compiler.planning.memory_check import check_no_overlap, check_writes
from compiler.planning.memory_plan import plan_memory
from compiler.planning.overlap import REORDER_WINDOW, Overlap, is_brief, plan_overlap
from compiler.planning.weight_plan import WeightPlan
from compiler.request import DecoderSizes, Request
from compiler.runtime.decoder import LOGITS
from compiler.runtime.executable import (
    TAIL_PADDING,
    Binding,
    Executable,
    IndexBounds,
    Location,
    Region,
    Step,
    TensorMap,
)
from compiler.runtime.output_memory import MIN_BYTES
from compiler.runtime.program import Program
from compiler.runtime.weights import LoadedWeights, require_weights
from compiler.target import TARGET_OPTIONS

REUSE_MEMORY, OVERLAP, TUNE = "reuse_memory", "overlap_branches", "tune"
OPTIONAL_PASSES = [each.name for each in PASSES if not each.required]
SWITCHES = [*OPTIONAL_PASSES, REUSE_MEMORY, OVERLAP, TUNE, *TARGET_OPTIONS]
Built = tuple[Executable, list[list[Step]]]  # with each layer's candidate kernels


@free_cores(1)  # so that other compilations start no subprocess for the core that this one uses
def build_executables(request: Request, cache: Cache) -> tuple[list[Executable], LoadedWeights]:
    """Compile the model, and return the executable of each entry point, with their loaded weights."""
    schedule_for(request.target).check_tools()
    model, folder = open_model(request.model), request.model.parent
    external_data = {name: cache.file_digest(folder / name) for name in external_files(model, folder)}
    if request.decoder:
        built = _build_decoder(model, request.decoder, request, cache)
        del model
    else:
        graph = _import(model, request, cache)
        del model  # its weights are copies that nothing reads any more
        built = _link([graph], request, cache)
        del graph  # and so are these, now that they are packed
    weights = require_weights(built[-1][0], cache, request.target)
    return [
        tune(replace(x, external_data=external_data), weights, layers, request, cache) for x, layers in built
    ], weights


def stages(request: Request, cache: Cache) -> Iterator[tuple[str, Graph]]:
    """Yield the graph after import and after each pass, with the stage's name. It is one object, changed in place."""
    model = open_model(request.model)
    external_files(model, request.model.parent)
    graph = _import(model, request, cache)
    place_index_checks(graph)
    yield "import", graph
    for each in _enabled_passes(request):
        _run_pass(each, graph, request)
        yield each.name, graph


def _enabled_passes(request: Request) -> list[Pass]:
    if unknown := sorted(set(request.switches) - set(SWITCHES)):
        raise ValueError(f"there is no option {unknown[0]!r}; the options are {', '.join(SWITCHES)} and expose")
    return [each for each in PASSES if request.switches.get(each.name, True)]


def _run_pass(step: Pass, graph: Graph, request: Request) -> None:
    step.run(graph, request.target)
    if request.verify:
        verify(graph, step.name)


def _import(model: onnx_ir.Model, request: Request, cache: Cache) -> Graph:
    graph = lower_model(model, request.input_shapes, request.constants, request.expose, request.dims)
    if request.verify:
        verify(graph, "import")
    if request.target.precision == "int8":
        calibrate(graph, request.calibration, partial(_build_for_calibration, request, cache))
    return graph


def _build_for_calibration(request: Request, cache: Cache, graph: Graph) -> Program:
    """Compile for this CPU in float32. Every target calibrates there, so that compiling for a GPU does not need one."""
    target = runtime.describe(None, "fp32", 1, 0)
    [(executable, _)] = _link([graph], replace(request, target=target), cache)
    weights = require_weights(executable, cache, target)
    return Program(executable, partial(runtime.Runtime, executable, weights, target, 0))


def _build_decoder(model: onnx_ir.Model, sizes: DecoderSizes, request: Request, cache: Cache) -> list[Built]:
    """Build the entry points. Their cache is no input or output afterwards, so the host never copies it."""
    add_position_input(model.graph)
    signature = Signature.of(model.graph)
    built, pasts = (
        _link(entry_points(model, signature, sizes.capacity, sizes.chunk), request, cache),
        signature.presents,
    )
    for past, present in pasts.items():
        if len({port.offset for each, _ in built for port in (each.inputs[past], each.outputs[present])}) > 1:
            raise NotImplementedError(f"The model's cache {past!r} cannot stay in place, since other nodes read it too")

    def without_cache(executable: Executable) -> Executable:
        inputs = {name: port for name, port in executable.inputs.items() if name not in pasts}
        return replace(
            executable, inputs=inputs, outputs={x: port for x, port in executable.outputs.items() if x == LOGITS}
        )

    return [(without_cache(executable), layers) for executable, layers in built]


def _link(graphs: Iterable[Graph], request: Request, cache: Cache) -> list[Built]:
    """Build each graph as an entry point. They all have the same weights, and the same size of arena."""
    plan = WeightPlan()
    built = [*map(partial(_build, weight_plan=plan, request=request, cache=cache), graphs)]
    files, arena_bytes = plan.save(cache), max(executable.arena_bytes for executable, _ in built)
    return [(replace(executable, weights=files, arena_bytes=arena_bytes), layers) for executable, layers in built]


def _build(graph: Graph, weight_plan: WeightPlan, request: Request, cache: Cache) -> Built:
    """Return the executable with each layer's first candidate kernel, and all the candidates for autotuning."""
    checks = place_index_checks(graph)
    for each in _enabled_passes(request):
        _run_pass(each, graph, request)
    schedule = schedule_for(request.target)
    schedule.plan(graph)
    launches, tunes = schedule.launches, request.target.gpu_name and request.switches.get(TUNE, True)
    candidates = [[launch.kernel, *(launch.tuning_candidates if tunes else ())] for launch in launches]

    uses = [[buffer for kernel in kernels for buffer in buffers(kernel)] for kernels in candidates]
    may_overlap = request.target.overlaps_kernels and request.switches.get(OVERLAP, True)
    overlap = None if schedule.executor else _overlap(launches, may_overlap)
    held = [[buffer for buffer in used if buffer.data is None] for used in (overlap.held(uses) if overlap else uses)]
    inputs, outputs = ([view_of(value).buffer for value in ports.values()] for ports in (graph.inputs, graph.outputs))
    offsets, arena_bytes = plan_memory(held, inputs, outputs, request.switches.get(REUSE_MEMORY, True))
    check_no_overlap(offsets, arena_bytes, held, inputs, outputs)
    for launch in launches:
        check_writes(launch.kernel, min(launch.node.origins).name)
    weight_locations = weight_plan.add([x for used in uses for x in used if x.data is not None])
    locations = {buffer: Location(Region.ARENA, offset) for buffer, offset in offsets.items()} | weight_locations

    executor = [schedule.executor] if schedule.executor else []
    code = machine_code(chain(*candidates, executor), request.target, cache)
    hashes = {text: hashlib.sha256(binary).hexdigest()[:16] for text, binary in code.items()}
    layers = [
        [_step(replace(launch, kernel=kernel), hashes[repr(kernel)], locations, overlap, number) for kernel in kernels]
        for number, (launch, kernels) in enumerate(zip(launches, candidates, strict=True))
    ]

    def binding(value: Value, *bounds: IndexBounds) -> Binding:
        return Binding(value.shape, value.dtype, offsets[view_of(value).buffer], bounds)

    def output_binding(value: Value) -> Binding:
        buffer = view_of(value).buffer
        is_its_own = (inputs + outputs).count(buffer) == 1 and (buffer.size, buffer.dtype) == (value.size, value.dtype)
        may_move = request.target.name == "cpu" and is_its_own and buffer.nbytes >= MIN_BYTES
        return replace(binding(value), pointers=_pointers_into(buffer, launches, uses) if may_move else ())

    binaries = {hashes[text]: binary for text, binary in code.items()}
    executable = Executable(
        inputs={name: binding(value, *checks.of_inputs[name]) for name, value in graph.inputs.items()},
        outputs={name: output_binding(x) for name, x in graph.outputs.items() if name not in checks.of_outputs},
        index_checks=tuple((binding(graph.outputs[name]), bounds) for name, bounds in checks.of_outputs.items()),
        steps=tuple(steps[0] for steps in layers),
        code={step.code: binaries[step.code] for step in chain(*layers)},
        executor=code[repr(schedule.executor)] if schedule.executor else b"",
        arena_bytes=arena_bytes + TAIL_PADDING,
        weights={},
        external_data={},
        choices={},
    )
    return executable, layers


def _pointers_into(buffer: Buffer, launches: list[Launch], uses: list[list[Buffer]]) -> tuple[tuple[int, int], ...]:
    return tuple(
        (step, position)
        for step, launch in enumerate(launches)
        if buffer in uses[step]
        for position, (_, argument) in enumerate(arguments(launch.kernel))
        if isinstance(argument, Address) and argument.view.buffer is buffer
    )


def _overlap(launches: list[Launch], is_allowed: bool) -> Overlap:
    reads, writes = ([buffers(launch.kernel, is_written) for launch in launches] for is_written in (False, True))
    return plan_overlap(reads, writes, REORDER_WINDOW if is_allowed else 0)


def _step(launch: Launch, code: str, locations: dict[Buffer, Location], overlap: Overlap | None, number: int) -> Step:
    def resolve(argument: Size | Address) -> int | Location | TensorMap:
        if isinstance(argument, Size):
            return argument.number
        view, start = argument.view, locations[argument.view.buffer]
        location = Location(start.region, start.offset + view.offset * view.dtype.itemsize)
        return TensorMap(location, argument.tiling) if isinstance(argument, TensorMapAddress) else location

    is_exclusive = getattr(launch.kernel, "is_exclusive", False)
    return Step(
        code=code,
        arguments=tuple(resolve(argument) for _, argument in arguments(launch.kernel)),
        grid=getattr(launch.kernel, "grid", None),
        kind=launch.kind,
        nodes=tuple(origin.name for origin in sorted(launch.node.origins)),
        outputs=tuple(value.name for value in merge_parts(launch.node) if value.name),
        after=overlap.after[number] if overlap else (),
        is_brief=is_brief(launch.node, is_exclusive and overlap is not None and overlap.runs_alone(number)),
    )
