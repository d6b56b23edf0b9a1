"""Wraps the CUDA driver API calls that running a program needs."""

import ctypes
from importlib.util import find_spec
from typing import Any

from compiler.gpu.runtime import Driver, KernelArguments
from compiler.runtime.executable import Grid, TmaLayout

if not find_spec("numba_cuda"):
    raise RuntimeError("the target cuda needs Pacebot's extra `cuda`: in its checkout, run pip install '.[cuda]'")

from cuda.bindings import driver

# CUDA numbers its versions as 1000 * major + 10 * minor. A driver loads the cubins of its own major version, or older.
TOOLKIT_MAJOR = driver.CUDA_VERSION // 1000
OLDEST_DRIVERS = {12: 525, 13: 580}  # the first release of NVIDIA's Linux driver for each major version
EDGE_DATA_VERSION = 12030
TENSOR_MAP_BYTES = 128
TENSOR_MAP_TYPES = {  # with their sizes in bytes. TMA rounds float32 to TF32 as it copies
    "float16": ("FLOAT16", 2),
    "bfloat16": ("BFLOAT16", 2),
    "float32": ("TFLOAT32", 4),
    "uint32": ("UINT32", 4),
    "uint16": ("UINT16", 2),
    "uint8": ("UINT8", 1),
    "int8": ("UINT8", 1),
}


def call(name: str, *args: Any) -> Any:
    """Returns the first value that the call made, if any. It is kept lean, since every run makes three calls."""
    returned = getattr(driver, name)(*args)
    if status := returned[0]:
        error = MemoryError if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else RuntimeError
        raise error(f"{name} failed with {status.name}")
    return returned[1] if len(returned) > 1 else None


DRIVER = Driver(
    call,
    release=lambda name, handle: getattr(driver, name)(handle),
    allocate="cuMemAlloc",
    free="cuMemFree",
    fill="cuMemsetD8",
    to_device="cuMemcpyHtoD",
    to_host="cuMemcpyDtoH",
    load_module="cuModuleLoadData",
    unload_module="cuModuleUnload",
    find_function="cuModuleGetFunction",
    create_stream="cuStreamCreate",
    destroy_stream="cuStreamDestroy",
    wait="cuStreamSynchronize",
    create_event="cuEventCreate",
    destroy_event="cuEventDestroy",
    milliseconds="cuEventElapsedTime",
    create_graph="cuGraphCreate",
    destroy_graph="cuGraphDestroy",
    instantiate="cuGraphInstantiate",
    destroy_instance="cuGraphExecDestroy",
    launch_graph="cuGraphLaunch",
)


def find_device(number: int) -> Any:
    try:
        version = call("cuDriverGetVersion")
        if version // 1000 < TOOLKIT_MAJOR:
            raise RuntimeError(_describe_old_driver(version))
        call("cuInit", 0)
    except RuntimeError as error:
        raise RuntimeError(f"no NVIDIA GPU can be used here: {str(error).splitlines()[0]}") from None
    if not 0 <= number < (count := call("cuDeviceGetCount")):
        raise ValueError(f"there is no GPU number {number}; this machine has {count}")
    return call("cuDeviceGet", number)


def _describe_old_driver(version: int) -> str:
    major, minor = version // 1000, version % 1000 // 10
    other = ", or install Pacebot afresh with the extra `cuda12` instead of `cuda`" * (major == 12)
    return (
        f"the driver supports CUDA {major}.{minor}, which is too old for the installed CUDA {TOOLKIT_MAJOR} packages. "
        f"Update it to release {OLDEST_DRIVERS[TOOLKIT_MAJOR]} or later{other}"
    )


def has_edge_data() -> bool:
    """Says whether a graph's edge can ask for programmatic dependent launch."""
    return call("cuDriverGetVersion") >= EDGE_DATA_VERSION


def attribute(device: Any, name: str) -> int:
    return call("cuDeviceGetAttribute", getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)


def add_kernel(graph: Any, function: Any, grid: Grid, arguments: KernelArguments, after: list[Any]) -> Any:
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    call("cuFuncSetAttribute", function, limit, grid.shared_bytes)
    launch = driver.CUDA_KERNEL_NODE_PARAMS()
    launch.func, launch.sharedMemBytes = function, grid.shared_bytes
    launch.gridDimX, launch.gridDimY, launch.gridDimZ = grid.blocks, 1, 1
    launch.blockDimX, launch.blockDimY, launch.blockDimZ = grid.threads, 1, 1
    launch.kernelParams = arguments.address
    node = call("cuGraphAddKernelNode", graph, after, len(after), launch)
    if grid.cluster > 1:
        value = driver.CUkernelNodeAttrValue()
        value.clusterDim.x, value.clusterDim.y, value.clusterDim.z = grid.cluster, 1, 1
        name = driver.CUkernelNodeAttrID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        call("cuGraphKernelNodeSetAttribute", node, name, value)
    return node


def shrink_l1(function: Any) -> None:
    """Asks for the largest carve-out of shared memory, which leaves the smallest L1 cache."""
    call(
        "cuFuncSetAttribute",
        function,
        driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
        100,
    )


def add_edge(graph: Any, first: Any, second: Any, has_dependent_launch: bool) -> None:
    edge = driver.CUgraphEdgeData()
    if has_dependent_launch:
        edge.from_port = driver.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
        edge.type = driver.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
    if TOOLKIT_MAJOR > 12:
        call("cuGraphAddDependencies", graph, [first], [second], [edge], 1)
    elif has_dependent_launch:
        call("cuGraphAddDependencies_v2", graph, [first], [second], [edge], 1)
    else:
        call("cuGraphAddDependencies", graph, [first], [second], 1)


def encode_tensor_map(address: int, tiling: TmaLayout) -> bytes:
    """Encodes a TMA descriptor. Its swizzle is as wide as a box's rows, and out-of-bounds elements read as zero."""
    u32, u64 = driver.cuuint32_t, driver.cuuint64_t
    name, size = TENSOR_MAP_TYPES[tiling.dtype]
    dtype = getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{name}")
    tensor = dtype, len(tiling.sizes), address, [*map(u64, tiling.sizes)], [*map(u64, tiling.strides)]
    options = (
        [*map(u32, (1, *tiling.steps, 1))],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{tiling.box[0] * size}B"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if tiling.steps:
        corners = list(tiling.lower_corner), list(tiling.upper_corner)
        encoded = call("cuTensorMapEncodeIm2col", *tensor, *corners, *tiling.box, *options)
    else:
        encoded = call("cuTensorMapEncodeTiled", *tensor, [*map(u32, tiling.box)], *options)
    return ctypes.string_at(encoded.getPtr(), TENSOR_MAP_BYTES)
