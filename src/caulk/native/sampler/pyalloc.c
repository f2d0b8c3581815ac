/* Samples Python's small objects, which come from its own arenas and never pass through malloc.
 *
 * Where malloc is not seen, as under caulk.monitor, the larger ones are sampled here too. */
#include "../base/cpython.h"
#include "sampler.h"

#define LARGEST_SMALL_OBJECT 512 /* bigger ones go on to malloc, and are sampled there */

static PyMemAllocatorEx inner[2];
static PyObjectArenaAllocator inner_arenas;
static const PyMemAllocatorDomain domains[2] = {PYMEM_DOMAIN_MEM, PYMEM_DOMAIN_OBJ};
static const uint64_t *filter;
static int64_t countdown, arena_growth;
static int64_t large_countdowns[2];
static int installed, hooked, samples_large;

/* The usual paths end in a tail call, and the rare ones are kept out of line, so that a hook needs no stack frame. */
static inline int sample_is_due(size_t size) {
    if (UNLIKELY(size > LARGEST_SMALL_OBJECT))
        return samples_large && size <= PY_SSIZE_T_MAX && (large_countdowns[size >= LARGE_BLOCK] -= (int64_t)size) < 0;
    return UNLIKELY((countdown -= (int64_t)((size + 15) & ~(size_t)15)) < 0);
}

static void *sampled(void *block, size_t size) {
    int large = size >= LARGE_BLOCK;
    if (size <= LARGEST_SMALL_OBJECT) countdown = sampler->record(block, (size + 15) & ~(size_t)15, STREAM_PYTHON);
    else large_countdowns[large] = sampler->record(block, size, large ? STREAM_LARGE : STREAM_SMALL);
    return block;
}

__attribute__((noinline)) static void *sampled_malloc(PyMemAllocatorEx *next, size_t size) {
    return sampled(next->malloc(next->ctx, size), size);
}

static void *hook_malloc(void *context, size_t size) {
    PyMemAllocatorEx *next = context;
    return sample_is_due(size) ? sampled_malloc(next, size) : next->malloc(next->ctx, size);
}

static void *hook_calloc(void *context, size_t count, size_t size) {
    PyMemAllocatorEx *next = context;
    void *block = next->calloc(next->ctx, count, size);
    return sample_is_due(count * size) ? sampled(block, count * size) : block;
}

static void *hook_realloc(void *context, void *block, size_t size) {
    PyMemAllocatorEx *next = context;
    if (UNLIKELY(may_be_sampled(filter, block))) sampler->forget(block);
    block = next->realloc(next->ctx, block, size);
    return sample_is_due(size) ? sampled(block, size) : block;
}

__attribute__((noinline)) static void sampled_free(PyMemAllocatorEx *next, void *block) {
    sampler->forget(block);
    next->free(next->ctx, block);
}

static void hook_free(void *context, void *block) {
    PyMemAllocatorEx *next = context;
    if (UNLIKELY(may_be_sampled(filter, block))) sampled_free(next, block);
    else next->free(next->ctx, block);
}

static void *arena_alloc(void *context, size_t size) {
    void *arena = inner_arenas.alloc(inner_arenas.ctx, size);
    if (arena) arena_growth += (int64_t)size;
    return arena;
}

static void arena_free(void *context, void *arena, size_t size) {
    arena_growth -= (int64_t)size;
    inner_arenas.free(inner_arenas.ctx, arena, size);
}

void pyalloc_hook(int with_large) {
    samples_large = with_large;
    countdown = large_countdowns[0] = large_countdowns[1] = 0; /* a sampler that was dormant has left long ones */
    const char *chosen = getenv("PYTHONMALLOC");
    if (installed || (chosen && !strncmp(chosen, "malloc", 6))) return;
    filter = sampler->filter;
    for (int index = 0; index < 2; index++) {
        PyMem_GetAllocator(domains[index], &inner[index]);
        PyMem_SetAllocator(domains[index],
                           &(PyMemAllocatorEx){&inner[index], hook_malloc, hook_calloc, hook_realloc, hook_free});
    }
    PyObject_GetArenaAllocator(&inner_arenas);
    PyObject_SetArenaAllocator(&(PyObjectArenaAllocator){NULL, arena_alloc, arena_free});
    installed = hooked = 1;
}

/* The hooks stay if another's lie on top of them, as tracemalloc's may: those would go on calling ours. */
void pyalloc_unhook(void) {
    PyMemAllocatorEx top[2];
    PyObjectArenaAllocator top_arenas;
    for (int index = 0; index < 2; index++) PyMem_GetAllocator(domains[index], &top[index]);
    PyObject_GetArenaAllocator(&top_arenas);
    if (top[0].malloc != hook_malloc || top[1].malloc != hook_malloc || top_arenas.alloc != arena_alloc) return;
    for (int index = 0; index < 2; index++) PyMem_SetAllocator(domains[index], &inner[index]);
    PyObject_SetArenaAllocator(&inner_arenas);
    installed = hooked = 0;
}

/* Whether Python's allocations still come here. Stopping a tracemalloc that started before us takes our hooks away, and
 * the samples left behind are then stale. */
int pyalloc_is_hooked(void) {
    if (!hooked) return 0;
    int64_t before = countdown;
    countdown = INT64_MAX;
    PyObject_Free(PyObject_Malloc(1));
    hooked = countdown != INT64_MAX;
    countdown = before;
    return hooked;
}

/* Draws the next gap afresh, after a change of the interval. */
void pyalloc_sample_soon(void) { countdown = sampler->record(NULL, 0, STREAM_PYTHON); }

int64_t pyalloc_arena_growth(void) { return arena_growth; }
