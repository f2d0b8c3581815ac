/* The preloaded library under a sanitizer. A sanitizer must own malloc, so the hooks get other names here, and
 * forward to its malloc as they would to glibc's. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define malloc hooked_malloc
#define calloc hooked_calloc
#define realloc hooked_realloc
#define free hooked_free
#define memalign hooked_memalign
#define aligned_alloc hooked_aligned_alloc
#define valloc hooked_valloc
#define posix_memalign hooked_posix_memalign
#define mmap hooked_mmap
#define mmap64 hooked_mmap64
#define munmap hooked_munmap
#define mremap hooked_mremap
#include "preload.c"
#include "unwind.h"

#define THREADS 4
#define ROUNDS 60000
#define PAGE 4096

static struct sample seen[SAMPLER_CAPACITY + MAPPING_CAPACITY];
static long samples_taken, refusals, files, deep_stacks; /* plain, since the sampler's lock must guard them */
static double last_live;
static int threads_begun, finished, in_child;

/* Like the real observer it may clobber errno, and it may be interrupted by code that allocates. */
static uint32_t read_stack(void) { return free(in_child ? NULL : malloc(100000)), 7; }
static void on_allocation(const struct sample *sample, double live) { samples_taken++, last_live = live, errno = EDOM; }
static void on_free(const struct sample *sample, double live) { last_live = live; }
static void on_refusal(size_t size, uint32_t stack) { refusals++; }
static void on_open(int fd, const char *segment) { files++; }
static void on_thread(int id, uint32_t stack) { __atomic_fetch_add(&threads_begun, 1, __ATOMIC_RELAXED); }

/* Every sample is unwound, on threads and in forked children. */
static uint32_t read_native_stack(uint32_t stack) {
    struct native_frame frames[8];
    int depth = unwind(&(struct unwind_bounds){0}, frames, 8);
    deep_stacks += depth >= 4;
    return 1;
}

static const struct observer watcher = {read_stack, on_allocation, on_free,          on_refusal,
                                        on_open,    on_thread,     read_native_stack};

static char *mapped(size_t size) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static double weight_seen(void) {
    double total = 0;
    for (size_t index = caulk_sampler.snapshot(seen); index-- > 0;) total += seen[index].weight;
    return total;
}

/* Blocks pass from thread to thread, and each begins with its own size. */
static size_t *passed[512];

static size_t *some_block(unsigned *seed, size_t *old) {
    size_t size = 64 * (1 + (size_t)rand_r(seed) % (rand_r(seed) % 16 ? 16 : 2000)), before = old ? *old : 0;
    void *block = NULL;
    int way = rand_r(seed) % 6;
    if (way > 1) free(old);
    errno = 0;
    if (way <= 1) block = realloc(old, size), assert(!old || *(size_t *)block == before);
    if (way == 2) block = malloc(size);
    if (way == 3) block = calloc(size / 8, 8), assert(!*(size_t *)block);
    if (way == 4) block = aligned_alloc(64, size);
    if (way == 5) assert(!posix_memalign(&block, 256, size));
    assert(errno != EDOM);
    *(size_t *)block = size;
    return block;
}

static void *churn(void *argument) {
    unsigned seed = (unsigned)(uintptr_t)argument;
    for (int round = 0; round < ROUNDS; round++) {
        size_t *old = __atomic_exchange_n(&passed[rand_r(&seed) % 512], NULL, __ATOMIC_ACQ_REL);
        size_t *block = some_block(&seed, old);
        free(__atomic_exchange_n(&passed[rand_r(&seed) % 512], block, __ATOMIC_ACQ_REL));
        if (round % 500) continue;
        char *start = mapped(64 * PAGE);
        munmap(start + 20 * PAGE, 4 * PAGE), munmap(start, 20 * PAGE), munmap(start + 24 * PAGE, 40 * PAGE);
        close(open("/dev/null", O_RDONLY));
        caulk_sampler.pause(round % 5000 == 500);
    }
    __atomic_fetch_add(&finished, 1, __ATOMIC_RELEASE);
    return NULL;
}

/* The child calls no malloc: a sanitizer's own may be locked by a thread that the child does not have. */
static void fork_once(void) {
    int status;
    pid_t child = fork();
    if (!child) {
        alarm(60);
        in_child = 1;
        caulk_sampler.record((void *)16, 1 << 30, STREAM_LARGE);
        _exit(weight_seen() < 1 << 30);
    }
    assert(waitpid(child, &status, 0) == child && status == 0);
}

static void threads_and_forks(void) {
    pthread_t threads[THREADS];
    for (uintptr_t index = 0; index < THREADS; index++) pthread_create(&threads[index], NULL, churn, (void *)index);
    for (int turn = 0; turn < 10 || __atomic_load_n(&finished, __ATOMIC_ACQUIRE) < THREADS; turn++) {
        fork_once();
        weight_seen();
        caulk_sampler.fix_python_interval(turn % 2 * 512);
        caulk_sampler.disarm(), usleep(100), caulk_sampler.arm(&watcher, NULL), usleep(20000);
    }
    for (int index = 0; index < THREADS; index++) pthread_join(threads[index], NULL);
    for (int index = 0; index < 512; index++) free(passed[index]);
    assert(deep_stacks > samples_taken / 2);
    assert(samples_taken > 1000 && files > 0 && threads_begun == THREADS);
    /* The last sample may have been freed while the observer was off, so have it told the total once more. */
    caulk_sampler.record((void *)16, 1 << 30, STREAM_LARGE), caulk_sampler.forget((void *)16);
    assert(caulk_sampler.snapshot(seen) == 0);
    assert(fabs(last_live) < 1);
}

static void refused_and_moved(void) {
    volatile size_t too_much = SIZE_MAX / 2;
    char *block = malloc(8 << 20);
    assert(!malloc(too_much) && !calloc(too_much, 3) && !realloc(block, too_much) && refusals == 3);
    block = realloc(block, 16 << 20);
    assert(weight_seen() == 16 << 20 && seen[0].address == (uintptr_t)block);
    free(block), free(NULL), free(malloc(0));
    char *start = mremap(mapped(64 * PAGE), 64 * PAGE, 4096 * PAGE, MREMAP_MAYMOVE);
    assert(weight_seen() == 4096 * PAGE && seen[0].address == (uintptr_t)start);
    munmap(start, 4096 * PAGE);
    assert(weight_seen() == 0);
}

static void mappings_full(void) {
    size_t pieces = MAPPING_CAPACITY + 100;
    char *start = mapped(2 * pieces * PAGE);
    assert(!caulk_sampler.caps_reached());
    for (size_t piece = 0; piece < pieces; piece++) munmap(start + (2 * piece + 1) * PAGE, PAGE);
    assert(caulk_sampler.snapshot(seen) == MAPPING_CAPACITY && caulk_sampler.caps_reached() == CAP_MAPPINGS);
    munmap(start, 2 * pieces * PAGE);
    assert(weight_seen() == 0);
}

/* The addresses are made up, since the table never follows one. */
static void table_full(void) {
    uintptr_t count = 12 * SAMPLER_CAPACITY, size = 1 << 20;
    caulk_sampler.fix_python_interval(512);
    for (uintptr_t index = 1; index <= count; index++)
        caulk_sampler.record((void *)(index * size), size, STREAM_PYTHON);
    assert(fabs(weight_seen() / (double)(count * size) - 1) < 0.02 && caulk_sampler.caps_reached() & CAP_SAMPLES);
    for (size_t index = caulk_sampler.snapshot(seen); index-- > 0;)
        assert(may_be_sampled(caulk_sampler.filter, (void *)seen[index].address));
    for (uintptr_t index = 1; index <= count; index++) caulk_sampler.forget((void *)(index * size));
    assert(weight_seen() == 0);
}

int main(void) {
    caulk_sampler.arm(&watcher, NULL);
    threads_and_forks();
    refused_and_moved();
    mappings_full();
    table_full();
    return 0;
}
