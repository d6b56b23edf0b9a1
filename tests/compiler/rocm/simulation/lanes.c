/* The threads of one block, as coroutines. Each runs until it meets something that needs other threads. */
#include <assert.h>
#include <string.h>
#include <ucontext.h>

enum { THREADS = 1024, STACK_BYTES = 256 << 10, RECORD_BYTES = 256, ENDED = -1, COPIES = 256, CHUNK = 16 };

_Alignas(1024) char shared_memory[128 << 10];
_Alignas(64) char records[THREADS][RECORD_BYTES]; /* the operands and the result of what each thread waits at */
int waits_at[THREADS];

static ucontext_t caller, contexts[THREADS];
static char stacks[THREADS][STACK_BYTES];
static void (*kernel)(const void *);
static const void *arguments;
static int thread, block;

int thread_number(void) { return thread; }
int block_number(void) { return block; }
char *own_record(void) { return records[thread]; }

void meet(int operation) {
    waits_at[thread] = operation;
    swapcontext(&contexts[thread], &caller);
}

/* CUDA's cp.async. Each thread has a queue of copies to shared memory, which arrive as late as they may. */
static struct queue {
    struct copy { const char *from; int to, bytes, group; } copies[COPIES];
    int started, arrived, groups;
} queues[THREADS];

void start_copy(int to, const char *from, int bytes) {
    struct queue *own = &queues[thread];
    assert(own->started - own->arrived < COPIES && to % CHUNK == 0 && (!bytes || (size_t)from % CHUNK == 0));
    own->copies[own->started++ % COPIES] = (struct copy){from, to, bytes, own->groups};
    memset(shared_memory + to, 0xFF, CHUNK);
}

void commit_copies(void) { queues[thread].groups++; }

void await_copies(int pending) {
    for (struct queue *own = &queues[thread]; own->arrived < own->started; own->arrived++) {
        struct copy *next = &own->copies[own->arrived % COPIES];
        if (next->group >= own->groups - pending) break;
        memcpy(memset(shared_memory + next->to, 0, CHUNK), next->from, next->bytes);
    }
}

static void run_thread(void) {
    kernel(arguments);
    waits_at[thread] = ENDED;
}

void start_block(void (*entry)(const void *), const void *values, int number, int threads) {
    kernel = entry, arguments = values, block = number;
    for (int i = 0; i < threads; i++) {
        getcontext(&contexts[i]);
        contexts[i].uc_stack.ss_sp = stacks[i];
        contexts[i].uc_stack.ss_size = STACK_BYTES;
        contexts[i].uc_link = &caller;
        makecontext(&contexts[i], run_thread, 0);
        waits_at[i] = queues[i].started = queues[i].arrived = 0;
    }
}

void resume(int first, int count) {
    for (thread = first; thread < first + count; thread++)
        if (waits_at[thread] != ENDED) swapcontext(&caller, &contexts[thread]);
}
