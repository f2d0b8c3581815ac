/* Samples Python's small objects, which come from its own arenas and never pass through malloc. */
#include "core.h"

#define LARGEST_SMALL_OBJECT 512 /* bigger ones go on to malloc, and are sampled there */

static PyMemAllocatorEx inner[2];
static PyObjectArenaAllocator inner_arenas;
static const PyMemAllocatorDomain domains[2] = {PYMEM_DOMAIN_MEM, PYMEM_DOMAIN_OBJ};
static const uint8_t *filter;
static int64_t countdown, arena_growth;
static int hooked;

static inline void *allocated(void *block, size_t size) {
    size = (size + 15) & ~(size_t)15;
    if (size <= LARGEST_SMALL_OBJECT && UNLIKELY((countdown -= (int64_t)size) < 0))
        countdown = sampler->record(block, size, STREAM_PYTHON);
    return block;
}

static inline void releasing(void *block) {
    if (UNLIKELY(filter[filter_slot((uintptr_t)block)])) sampler->forget(block);
}

static void *hook_malloc(void *context, size_t size) {
    PyMemAllocatorEx *next = context;
    return allocated(next->malloc(next->ctx, size), size);
}

static void *hook_calloc(void *context, size_t count, size_t size) {
    PyMemAllocatorEx *next = context;
    return allocated(next->calloc(next->ctx, count, size), count * size);
}

static void *hook_realloc(void *context, void *block, size_t size) {
    PyMemAllocatorEx *next = context;
    releasing(block);
    return allocated(next->realloc(next->ctx, block, size), size);
}

static void hook_free(void *context, void *block) {
    PyMemAllocatorEx *next = context;
    releasing(block);
    next->free(next->ctx, block);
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

void pyalloc_hook(void) {
    const char *chosen = getenv("PYTHONMALLOC");
    if (chosen && !strncmp(chosen, "malloc", 6)) return;
    filter = sampler->filter;
    for (int index = 0; index < 2; index++) {
        PyMem_GetAllocator(domains[index], &inner[index]);
        PyMem_SetAllocator(domains[index], &(PyMemAllocatorEx){&inner[index], hook_malloc, hook_calloc, hook_realloc, hook_free});
    }
    PyObject_GetArenaAllocator(&inner_arenas);
    PyObject_SetArenaAllocator(&(PyObjectArenaAllocator){NULL, arena_alloc, arena_free});
    hooked = 1;
}

/* Stopping a tracemalloc that started before us takes our hooks away, and the samples left behind are then stale. */
int pyalloc_is_hooked(void) {
    if (!hooked) return 0;
    int64_t before = countdown;
    countdown = INT64_MAX;
    PyObject_Free(PyObject_Malloc(1));
    hooked = countdown != INT64_MAX;
    countdown = before;
    return hooked;
}

int64_t pyalloc_arena_growth(void) { return arena_growth; }
