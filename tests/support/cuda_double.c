/* Stands in for libcuda.so.1. It numbers GPUs as NVIDIA documents, offers each entry point from the version that added
 * it, and refuses a cubin or a size of shared memory that the card or the driver could not take. It runs no kernel.
 *
 * DOUBLE_VERSION is the driver's, DOUBLE_GPUS lists "UUID:capability:shared bytes" in PCI order, and DOUBLE_LOG gets
 * a line for each call of interest.
 */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, NO_DEVICE = 100, INVALID_IMAGE = 200, NO_BINARY_FOR_GPU = 209, MOST = 8 };
enum { MULTIPROCESSOR_COUNT = 16, MAJOR = 75, MINOR = 76, CUDA_13_ELF_ABI = 8 };

static struct gpu { char uuid[48]; int capability, shared_bytes; } all[MOST], visible[MOST], *current;
static int count;

static int version(void) { return atoi(getenv("DOUBLE_VERSION")); }

static int note(const char *what, const char *detail) {
    FILE *log = fopen(getenv("DOUBLE_LOG"), "a");
    fprintf(log, "%s %s\n", what, detail);
    return fclose(log);
}

static int faster(const void *a, const void *b) { return ((struct gpu *)b)->capability - ((struct gpu *)a)->capability; }

int cuInit(unsigned flags) {
    const char *order = getenv("CUDA_DEVICE_ORDER"), *chosen = getenv("CUDA_VISIBLE_DEVICES");
    int total = 0, read;
    for (const char *at = getenv("DOUBLE_GPUS");
         sscanf(at, " %47[^:]:%d:%d%n", all[total].uuid, &all[total].capability, &all[total].shared_bytes, &read) == 3;
         at += read)
        total++;
    if (!order || strcmp(order, "PCI_BUS_ID")) qsort(all, total, sizeof *all, faster);
    memcpy(visible, all, sizeof all);
    count = chosen ? 0 : total;
    for (char *word = chosen ? strtok(strdup(chosen), ",") : NULL; word; word = strtok(NULL, ",")) {
        char *end;
        int index = strtol(word, &end, 10);
        if (*end)
            for (index = 0; index < total && strncmp(all[index].uuid, word, strlen(word));) index++;
        if (index < 0 || index >= total) break; /* an invalid entry hides all that follow it */
        visible[count++] = all[index];
    }
    return count ? 0 : NO_DEVICE;
}

int cuDriverGetVersion(int *result) { return *result = version(), 0; }
int cuGetErrorName(int status, const char **name) { return *name = NULL, INVALID_VALUE; }
int cuDeviceGetCount(int *result) { return *result = count, 0; }
int cuDeviceGet(int *device, int number) { return *device = number, 0; }
static int get_name(char *name, int size, int device) { return snprintf(name, size, "%s", visible[device].uuid), 0; }

int cuDeviceGetUuid_v2(unsigned char *octets, int device) {
    const char *at = visible[device].uuid + 3;
    for (int i = 0; i < 16; i++, at += 2) sscanf(at += *at == '-', "%2hhx", octets + i);
    return 0;
}

int cuDeviceGetAttribute(int *value, int name, int device) {
    int capability = visible[device].capability;
    *value = name == MAJOR ? capability / 10 : name == MINOR ? capability % 10 : 40;
    return name == MAJOR || name == MINOR || name == MULTIPROCESSOR_COUNT ? 0 : INVALID_VALUE;
}

static int retain(void **context, int device) { return *context = current = visible + device, note("context", current->uuid); }

static int load_module(void **module, const Elf64_Ehdr *cubin) {
    int is_new = cubin->e_ident[EI_ABIVERSION] >= CUDA_13_ELF_ABI;
    if (is_new && version() < 13000) return INVALID_IMAGE;
    return (cubin->e_flags >> 8 * is_new & 0xFF) == current->capability ? 0 : NO_BINARY_FOR_GPU;
}

static int allow_shared(void *function, int name, int bytes) { return bytes > current->shared_bytes ? INVALID_VALUE : 0; }
static int add_edges(void *graph, void *from, void *to, size_t edges) { return edges == 1 ? note("edge", "plain") : INVALID_VALUE; }

static int add_edges_v2(void *graph, void *from, void *to, const unsigned char *data, size_t edges) {
    return edges == 1 ? note("edge", data[2] ? "programmatic" : "plain") : INVALID_VALUE;
}

static int succeed(void) { return 0; }

int cuGetProcAddress_v2(const char *name, void **function, int wanted, unsigned long flags, int *status) {
    static const struct { const char *name; int since; void *function; } table[] = {
        {"cuInit", 2000, cuInit},
        {"cuDriverGetVersion", 2020, cuDriverGetVersion},
        {"cuDeviceGetCount", 2000, cuDeviceGetCount},
        {"cuDeviceGet", 2000, cuDeviceGet},
        {"cuDeviceGetName", 2000, get_name},
        {"cuDeviceGetAttribute", 2000, cuDeviceGetAttribute},
        {"cuDevicePrimaryCtxRetain", 7000, retain},
        {"cuModuleLoadData", 2000, load_module},
        {"cuFuncSetAttribute", 9000, allow_shared},
        {"cuGraphAddDependencies", 10000, add_edges},
        {"cuGraphAddDependencies", 12030, add_edges_v2},
    };
    *function = succeed;
    for (size_t i = 0; i < sizeof table / sizeof *table; i++)
        if (!strcmp(name, table[i].name) && table[i].since <= wanted) *function = table[i].function;
    if (wanted > version()) *function = NULL;
    return *function ? 0 : INVALID_VALUE;
}
