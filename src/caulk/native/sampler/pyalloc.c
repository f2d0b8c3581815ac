/* Follows Python's small objects, which come from its own arenas and never pass through malloc.
 *
 * The hooks here see every free, and add up the arenas. Those that take the samples are in windows.c, and lie on top
 * for a part of the time. So that they can come and go, no hook changes the allocator's context, and each of Python's
 * two domains has hooks of its own.
 *
 * A sample stays where Python put it. Moved out of the arenas, its free would reach the raw allocator and need no hook
 * here. But the cache of attribute names goes by address, and would keep moved names alive that then read as a leak. */
#include "../base/cpython.h"
#include "pyalloc.h"

static PyMemAllocatorEx inner[2];
static PyObjectArenaAllocator inner_arenas;
static const uint64_t *regions;
static int64_t arena_growth, highest_growth;
static unsigned reallocs;
static int installed, hooked;

static void releasing(void *block) {
    if (may_be_sampled(sampler->filter, block)) sampler->forget(block);
}

/* Out of line, so that the usual path is a check and a jump. */
__attribute__((noinline)) static void careful_free(const PyMemAllocatorEx *next, void *block) {
    releasing(block);
    next->free(next->ctx, block);
}

#define DEFINE_HOOKS(domain, next)                                                     \
    static void *domain##_realloc(void *context, void *block, size_t size) {           \
        reallocs++;                                                                    \
        if (UNLIKELY(is_in_marked_region(regions, block))) releasing(block);           \
        return next.realloc(next.ctx, block, size);                                    \
    }                                                                                  \
    static void domain##_free(void *context, void *block) {                            \
        if (UNLIKELY(is_in_marked_region(regions, block))) careful_free(&next, block); \
        else next.free(next.ctx, block);                                               \
    }
DEFINE_HOOKS(memory, inner[0])
DEFINE_HOOKS(object, inner[1])

static const PyMemAllocatorEx hooks[2] = {
    {.realloc = memory_realloc, .free = memory_free},
    {.realloc = object_realloc, .free = object_free},
};

static void *arena_alloc(void *context, size_t size) {
    void *arena = inner_arenas.alloc(inner_arenas.ctx, size);
    if (arena) arena_growth += (int64_t)size;
    windows_on_arena(arena_growth > highest_growth);
    highest_growth = Py_MAX(highest_growth, arena_growth);
    return arena;
}

static void arena_free(void *context, void *arena, size_t size) {
    arena_growth -= (int64_t)size;
    inner_arenas.free(inner_arenas.ctx, arena, size);
}

static void install(void) {
    regions = sampler->regions;
    for (int domain = 0; domain < 2; domain++) {
        PyMemAllocatorEx ours = inner[domain] = allocator_of(domain);
        ours.realloc = hooks[domain].realloc, ours.free = hooks[domain].free;
        PyMem_SetAllocator(domains[domain], &ours);
    }
    PyObject_GetArenaAllocator(&inner_arenas);
    PyObject_SetArenaAllocator(&(PyObjectArenaAllocator){NULL, arena_alloc, arena_free});
    installed = hooked = 1;
}

void pyalloc_hook(int with_large) {
    const char *chosen = getenv("PYTHONMALLOC");
    if (chosen && !strncmp(chosen, "malloc", 6)) return;
    if (!installed) install();
    windows_start(with_large);
}

/* The hooks stay if another's lie on top of them, as tracemalloc's may: those would go on calling ours. */
void pyalloc_unhook(void) {
    PyObjectArenaAllocator top_arenas;
    PyObject_GetArenaAllocator(&top_arenas);
    if (!installed || !windows_stop() || top_arenas.alloc != arena_alloc) return;
    if (allocator_of(0).free != hooks[0].free || allocator_of(1).free != hooks[1].free) return;
    for (int domain = 0; domain < 2; domain++) PyMem_SetAllocator(domains[domain], &inner[domain]);
    PyObject_SetArenaAllocator(&inner_arenas);
    installed = hooked = 0;
}

/* Whether Python's frees still come here. Stopping a tracemalloc that started before us takes our hooks away, and the
 * samples left behind are then stale. */
int pyalloc_is_hooked(void) {
    if (!hooked) return 0;
    unsigned before = reallocs;
    PyObject_Free(PyObject_Realloc(NULL, 1));
    return hooked = reallocs != before;
}

int64_t pyalloc_arena_growth(void) { return arena_growth; }
