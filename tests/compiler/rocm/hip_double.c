/* Stands for libamdhip64, with two GPUs. It runs no kernel, but refuses whatever HIP would, and much that HIP lets
 * pass. Its log has a line for each kernel that would have run, and one that starts with "!" for each refusal. */
#define _GNU_SOURCE
#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_OBJECTS = 1 << 16, MOST_ARGUMENTS = 512, SHARED_BYTES = 65536, GRAPH_QUEUES = 4 };
enum Kind { MEMORY = 1, MODULE, FUNCTION, STREAM, EVENT, GRAPH, NODE, EDGE, INSTANCE };

static const struct { const char *name, *arch; int processors, machine; } CARDS[] = {
    {"AMD Instinct MI210", "gfx90a:sramecc+:xnack-", 104, 0x3f}, /* `machine` is LLVM's EF_AMDGPU_MACH */
    {"AMD Radeon RX 9070 XT", "gfx1201", 32, 0x4e},
};

typedef struct Object {
    enum Kind kind;
    int is_live, device, has_run;
    struct Object *owner, *function, *first, *second; /* the last three of a node, and of an edge */
    char *bytes;                                      /* of memory, or a module's metadata */
    size_t size, count;                               /* `count` of a function's arguments, or of what a node waits for */
    unsigned blocks, threads, shared, checksum;
    uint64_t *arguments;
    double stamp;
} Object;

static Object objects[MOST_OBJECTS];
static Object *end = objects, *busy; /* the stream that nobody has waited for yet */
static __thread int device;
static double now;
static int failing_in, keeps_failing;
static hipError_t failure;
static FILE *log_file;
static char *log_text;
static size_t log_size;

/* What the tests call. */

__attribute__((constructor)) void double_reset(void) {
    memset(objects, 0, (char *)end - (char *)objects);
    end = objects, busy = NULL, failing_in = keeps_failing = 0;
    log_file = open_memstream(&log_text, &log_size);
}

const char *double_log(void) { return fflush(log_file), log_text; }

/* The call that is `calls` from now fails. If `is_sticky`, as after a kernel's fault, so do all that follow. */
void double_fail(int calls, hipError_t error, int is_sticky) { failing_in = calls, failure = error, keeps_failing = is_sticky; }

int double_leaks(void) {
    int count = 0;
    for (Object *each = objects; each < end; each++) count += each->is_live;
    return count;
}

#define ENTER \
    if (failing_in == 1) return busy = NULL, failing_in = keeps_failing, failure; \
    failing_in -= failing_in > 0
#define REQUIRE(truth) \
    if (!(truth)) return fprintf(log_file, "! %s: %s\n", __func__, #truth), hipErrorInvalidValue
#define FOR_EACH(name, of_kind, of_owner) \
    for (Object *name = objects; name < end; name++) \
        if (name->is_live && name->kind == of_kind && name->owner == (Object *)(of_owner))

static Object *make(enum Kind kind, void *owner) {
    if (end == objects + MOST_OBJECTS) abort();
    *end = (Object){.kind = kind, .is_live = 1, .device = device, .owner = owner};
    return end++;
}

static int is(enum Kind kind, const void *handle) {
    const Object *object = handle;
    return object >= objects && object < end && object->is_live && object->kind == kind && object->device == device;
}

static hipError_t destroy(enum Kind kind, void *handle) {
    ENTER;
    REQUIRE(is(kind, handle) && !busy);
    FOR_EACH(instance, INSTANCE, handle) REQUIRE(!"a graph outlives its instances");
    for (Object *each = objects; each < end; each++) {
        REQUIRE(!(each->is_live && each->function && each->function->owner == handle)); /* a node still needs it */
        if (each == handle || each->owner == handle) each->is_live = 0;
    }
    free(((Object *)handle)->bytes);
    return hipSuccess;
}

/* Devices. */

const char *hipGetErrorName(hipError_t error) {
    switch (error) {
    case hipErrorInvalidValue: return "hipErrorInvalidValue";
    case hipErrorOutOfMemory: return "hipErrorOutOfMemory";
    case hipErrorNoDevice: return "hipErrorNoDevice";
    case hipErrorLaunchFailure: return "hipErrorLaunchFailure";
    default: return "hipErrorUnknown";
    }
}

hipError_t hipGetDeviceCount(int *count) {
    ENTER;
    return *count = 2, hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int number) { /* the header renames both */
    ENTER;
    REQUIRE(number == 0 || number == 1);
    memset(properties, 0x55, sizeof *properties);
    strcpy(properties->name, CARDS[number].name);
    strcpy(properties->gcnArchName, CARDS[number].arch);
    properties->multiProcessorCount = CARDS[number].processors;
    properties->pciDomainID = 0, properties->pciBusID = 0xc1 + number, properties->pciDeviceID = 0;
    return hipSuccess;
}

hipError_t hipSetDevice(int number) {
    ENTER;
    REQUIRE(number == 0 || number == 1);
    return device = number, hipSuccess;
}

/* Memory. An address is an object's number above a 32-bit offset, so the host cannot follow it. */

static const uint64_t BASE = 0xA000ull << 32;

static Object *holder(uint64_t address, size_t size) {
    uint64_t number = (address - BASE) >> 32;
    int is_memory = number < MOST_OBJECTS && is(MEMORY, objects + number);
    return is_memory && (uint32_t)address + size <= objects[number].size ? objects + number : NULL;
}

static char *bytes_at(const void *pointer, size_t size) {
    Object *memory = holder((uint64_t)pointer, size);
    return memory ? memory->bytes + (uint32_t)(uint64_t)pointer : NULL;
}

hipError_t hipMalloc(void **pointer, size_t size) {
    ENTER;
    REQUIRE(size > 0 && size <= UINT32_MAX);
    Object *memory = make(MEMORY, NULL);
    memory->size = size, memory->bytes = memset(malloc(size), 0xff, size);
    return *pointer = (void *)(BASE + ((uint64_t)(memory - objects) << 32)), hipSuccess;
}

hipError_t hipFree(void *pointer) {
    REQUIRE((uint32_t)(uint64_t)pointer == 0);
    return destroy(MEMORY, holder((uint64_t)pointer, 1));
}

hipError_t hipMemsetD8(hipDeviceptr_t to, unsigned char value, size_t size) {
    ENTER;
    REQUIRE(bytes_at(to, size) && !busy);
    return memset(bytes_at(to, size), value, size), hipSuccess;
}

#if HIP_VERSION_MAJOR >= 7
#define SOURCE const void
#else
#define SOURCE void
#endif

hipError_t hipMemcpyHtoD(hipDeviceptr_t to, SOURCE *from, size_t size) {
    ENTER;
    REQUIRE(bytes_at(to, size) && !busy);
    return memcpy(bytes_at(to, size), from, size), hipSuccess;
}

hipError_t hipMemcpyDtoH(void *to, hipDeviceptr_t from, size_t size) {
    ENTER;
    REQUIRE(bytes_at(from, size) && !busy);
    return memcpy(to, bytes_at(from, size), size), hipSuccess;
}

/* Modules. A code object's metadata is MessagePack, in which a key is a length byte and its text. */

static const unsigned char *after(const Object *module, const void *from, const char *key) {
    char packed[32];
    int length = snprintf(packed, sizeof packed, "%c%s", 0xa0 + (int)strlen(key), key);
    const char *start = from ? from : module->bytes;
    const unsigned char *found = memmem(start, module->bytes + module->size - start, packed, length);
    return found ? found + length : NULL;
}

static long number(const unsigned char *at) {
    return !at ? -1 : *at < 0x80 ? *at : *at == 0xcc ? at[1] : *at == 0xcd ? at[1] << 8 | at[2] : -1;
}

static int says(const unsigned char *at, const char *text) {
    return at && *at == 0xa0 + strlen(text) && !memcmp(at + 1, text, strlen(text));
}

hipError_t hipModuleLoadData(hipModule_t *made, const void *image) {
    ENTER;
    const Elf64_Ehdr *header = image;
    REQUIRE(!memcmp(image, ELFMAG, SELFMAG) && header->e_machine == EM_AMDGPU && header->e_type == ET_DYN);
    REQUIRE(header->e_ident[EI_OSABI] == 64);                                          /* HSA */
    REQUIRE(header->e_ident[EI_ABIVERSION] == 2 || header->e_ident[EI_ABIVERSION] == 3); /* versions 4 and 5 */
    REQUIRE((int)(header->e_flags & 0xff) == CARDS[device].machine);
    REQUIRE(!(header->e_flags & 0xa00)); /* demands nothing of xnack or sramecc */
    const Elf64_Shdr *sections = image + header->e_shoff, *note = NULL;
    int descriptors = 0;
    for (const Elf64_Shdr *each = sections; each < sections + header->e_shnum; each++) {
        if (each->sh_type == SHT_NOTE) note = each;
        for (size_t at = sizeof(Elf64_Sym); each->sh_type == SHT_DYNSYM && at < each->sh_size; at += sizeof(Elf64_Sym)) {
            const Elf64_Sym *symbol = image + each->sh_offset + at;
            REQUIRE(symbol->st_shndx != SHN_UNDEF); /* nothing would supply it */
            descriptors += !strcmp(image + sections[each->sh_link].sh_offset + symbol->st_name, "kernel.kd");
        }
    }
    REQUIRE(note && descriptors == 1);
    Object *module = make(MODULE, NULL);
    module->size = note->sh_size, module->bytes = memcpy(malloc(note->sh_size), image + note->sh_offset, note->sh_size);
    for (size_t at = 0; at < header->e_shoff; at++) module->checksum += ((const unsigned char *)image)[at];
    return *made = (hipModule_t)module, hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t module) { return destroy(MODULE, module); }

hipError_t hipModuleGetFunction(hipFunction_t *made, hipModule_t handle, const char *name) {
    ENTER;
    REQUIRE(is(MODULE, handle));
    Object *module = (Object *)handle;
    REQUIRE(!strcmp(name, "kernel") && says(after(module, NULL, ".symbol"), "kernel.kd"));
    size_t count = 0;
    for (const unsigned char *at = NULL; (at = after(module, at, ".offset"));) {
        const unsigned char *kind = after(module, at, ".value_kind");
        if (!says(kind, "by_value") && !says(kind, "global_buffer")) break; /* HIP supplies the hidden ones */
        REQUIRE(number(at) == 8 * (long)count++ && number(after(module, at, ".size")) == 8);
    }
    REQUIRE(count > 0 && count <= MOST_ARGUMENTS);
    Object *function = make(FUNCTION, module);
    return function->count = count, *made = (hipFunction_t)function, hipSuccess;
}

/* Launches. */

static int is_size(uint64_t argument) { /* below a factor that divides by it */
    uint64_t size = (uint32_t)argument, factor = argument >> 32, largest = INT32_MAX;
    if ((int32_t)size <= 0) return factor == 0;
    int shift = size == 1 ? 0 : 64 - __builtin_clzll(size - 1);
    return factor == (((1ull << shift) - size) << 32) / size + 1 && ((largest * factor >> 32) + largest) >> shift == largest / size;
}

static hipError_t prepare(Object *launch, void **pointers, void **extra) {
    REQUIRE(is(FUNCTION, launch->function) && pointers && !extra);
    Object *module = launch->function->owner;
    REQUIRE(launch->blocks > 0 && launch->threads > 0 && (uint64_t)launch->blocks * launch->threads <= UINT32_MAX);
    REQUIRE(launch->threads <= number(after(module, NULL, ".max_flat_workgroup_size")));
    REQUIRE(launch->shared + number(after(module, NULL, ".group_segment_fixed_size")) <= SHARED_BYTES);
    launch->arguments = malloc(8 * launch->function->count);
    for (size_t i = 0; i < launch->function->count; i++) launch->arguments[i] = *(uint64_t *)pointers[i];
    return hipSuccess;
}

static hipError_t run(Object *launch) {
    for (size_t i = 0; i < launch->function->count; i++) REQUIRE(holder(launch->arguments[i], 1) || is_size(launch->arguments[i]));
    fprintf(log_file, "%u %u %u %u", launch->function->owner->checksum, launch->blocks, launch->threads, launch->shared);
    for (size_t i = 0; i < launch->function->count; i++) {
        Object *memory = holder(launch->arguments[i], 1);
        if (memory) fprintf(log_file, " %zu+%u", memory->size, (uint32_t)launch->arguments[i]);
        else fprintf(log_file, " %d", (int32_t)launch->arguments[i]);
    }
    fputc('\n', log_file);
    now += launch->blocks * launch->threads; /* milliseconds */
    return hipSuccess;
}

/* hip_ext.h declares this for C++ only. */
hipError_t hipExtModuleLaunchKernel(hipFunction_t function, uint32_t all_x, uint32_t all_y, uint32_t all_z, uint32_t x,
                                    uint32_t y, uint32_t z, size_t shared, hipStream_t stream, void **pointers,
                                    void **extra, hipEvent_t start, hipEvent_t stop, uint32_t flags) {
    ENTER;
    REQUIRE(is(STREAM, stream) && is(EVENT, start) && is(EVENT, stop) && !flags);
    REQUIRE(x > 0 && all_x % x == 0 && all_y == 1 && all_z == 1 && y == 1 && z == 1);
    Object launch = {.function = (Object *)function, .blocks = all_x / x, .threads = x, .shared = shared};
    ((Object *)start)->stamp = ++now;
    REQUIRE(!prepare(&launch, pointers, extra) && !run(&launch));
    ((Object *)stop)->stamp = now;
    return free(launch.arguments), busy = (Object *)stream, hipSuccess;
}

/* Streams and events. */

hipError_t hipStreamCreateWithFlags(hipStream_t *made, unsigned flags) {
    ENTER;
    REQUIRE(flags == hipStreamDefault); /* or it would not wait for a fill */
    return *made = (hipStream_t)make(STREAM, NULL), hipSuccess;
}

hipError_t hipStreamDestroy(hipStream_t stream) { return destroy(STREAM, stream); }

hipError_t hipStreamSynchronize(hipStream_t stream) {
    ENTER;
    REQUIRE(is(STREAM, stream) && (!busy || busy == (Object *)stream));
    return busy = NULL, hipSuccess;
}

hipError_t hipEventCreateWithFlags(hipEvent_t *made, unsigned flags) {
    ENTER;
    REQUIRE(flags == hipEventDefault);
    return *made = (hipEvent_t)make(EVENT, NULL), hipSuccess;
}

hipError_t hipEventDestroy(hipEvent_t event) { return destroy(EVENT, event); }

hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t start, hipEvent_t stop) {
    ENTER;
    REQUIRE(is(EVENT, start) && is(EVENT, stop) && ((Object *)start)->stamp && ((Object *)stop)->stamp && !busy);
    return *milliseconds = ((Object *)stop)->stamp - ((Object *)start)->stamp, hipSuccess;
}

/* Graphs. */

static int is_open(void *graph) {
    FOR_EACH(instance, INSTANCE, graph) return 0; /* which a change would not reach */
    return is(GRAPH, graph);
}

hipError_t hipGraphCreate(hipGraph_t *made, unsigned flags) {
    ENTER;
    REQUIRE(!flags);
    return *made = (hipGraph_t)make(GRAPH, NULL), hipSuccess;
}

hipError_t hipGraphDestroy(hipGraph_t graph) { return destroy(GRAPH, graph); }

hipError_t hipGraphAddKernelNode(hipGraphNode_t *made, hipGraph_t graph, const hipGraphNode_t *earlier, size_t count,
                                 const hipKernelNodeParams *given) {
    ENTER;
    REQUIRE(is_open(graph) && !earlier && !count);
    REQUIRE(given->gridDim.y == 1 && given->gridDim.z == 1 && given->blockDim.y == 1 && given->blockDim.z == 1);
    Object *node = make(NODE, graph);
    node->function = given->func, node->shared = given->sharedMemBytes;
    node->blocks = given->gridDim.x, node->threads = given->blockDim.x;
    return *made = (hipGraphNode_t)node, prepare(node, given->kernelParams, given->extra);
}

hipError_t hipGraphAddDependencies(hipGraph_t graph, const hipGraphNode_t *from, const hipGraphNode_t *to, size_t count) {
    ENTER;
    REQUIRE(is_open(graph) && count == 1 && is(NODE, *from) && is(NODE, *to));
    Object *first = (Object *)*from, *second = (Object *)*to;
    REQUIRE(first->owner == (Object *)graph && second->owner == (Object *)graph && first < second);
    FOR_EACH(other, EDGE, graph) REQUIRE(other->first != first || other->second != second);
    int followers = 0;
    FOR_EACH(other, EDGE, graph) followers += other->first == first;
    REQUIRE(followers < GRAPH_QUEUES); /* HIP's Graph::RunOneNode may let a further one start early */
    Object *edge = make(EDGE, graph);
    return edge->first = first, edge->second = second, hipSuccess;
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t *made, hipGraph_t graph, unsigned long long flags) {
    ENTER;
    REQUIRE(is(GRAPH, graph) && !flags);
    return *made = (hipGraphExec_t)make(INSTANCE, graph), hipSuccess;
}

hipError_t hipGraphExecDestroy(hipGraphExec_t instance) { return destroy(INSTANCE, instance); }

/* Of the nodes that may run, the last goes first, so that a missing edge shows. */
hipError_t hipGraphLaunch(hipGraphExec_t instance, hipStream_t stream) {
    ENTER;
    REQUIRE(is(INSTANCE, instance) && is(STREAM, stream) && !busy);
    Object *graph = ((Object *)instance)->owner;
    FOR_EACH(node, NODE, graph) node->has_run = 0;
    for (;;) {
        Object *next = NULL;
        FOR_EACH(node, NODE, graph) node->count = 0;
        FOR_EACH(edge, EDGE, graph) edge->second->count += !edge->first->has_run;
        FOR_EACH(node, NODE, graph) next = node->has_run || node->count ? next : node;
        if (!next) return busy = (Object *)stream, hipSuccess;
        REQUIRE(!run(next));
        next->has_run = 1;
    }
}
