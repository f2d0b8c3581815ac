/* Samples Python's allocations. In a program that allocates fast and does not grow, it hooks them for only a part of
 * the time.
 *
 * There the samples would be hundreds of kilobytes apart. So the run is cut into stretches of a few milliseconds at its
 * steps and updates, and one stretch in N is drawn as a window. Only that has the hooks, and it is sampled N times as
 * finely. Each object then has the chance that it would have had, and so the same weight.
 *
 * A stretch that lasts long or takes a new arena may hold too much to leave to one draw. It ends there, whether it is a
 * window or not, and the hooks are on until the next step. And since a window's samples come in a clump, growth is
 * measured less exactly that way. So the hooks stay on for a while after each sign of it.
 *
 * Where malloc is not seen, as under caulk.monitor, the larger objects are sampled here too, and the hooks stay on.
 * Guarded by the GIL. */
#include "../base/base.h"
#include "pyalloc.h"

#define LARGEST_SMALL_OBJECT 512   /* bigger ones go on to malloc, and are sampled there */
#define FINEST_IN_A_WINDOW 32768.0 /* bytes between samples */
#define RAREST 16                  /* the largest N */
#define SHORTEST_STRETCH 0.002     /* seconds */
#define LONGEST_STRETCH 0.05
#define WAIT_AFTER_GROWTH 5.0 /* seconds */
#define GROWTH 3000000        /* bytes that the samples stand for. More arenas than ever are growth too. */

static PyMemAllocatorEx inner[2];
static int64_t countdown, large_countdowns[2];
static int is_started, samples_large, one_in = 1;
static double drawn_at, grew_at;
static _Atomic int64_t rise; /* of those bytes, above their lowest since the last growth */

static inline size_t as_allocated(size_t size) { return (size + 15) & ~(size_t)15; }

static inline int sample_is_due(size_t size) {
    if (UNLIKELY(size > LARGEST_SMALL_OBJECT))
        return samples_large && size <= PY_SSIZE_T_MAX && (large_countdowns[size >= LARGE_BLOCK] -= (int64_t)size) < 0;
    return UNLIKELY((countdown -= (int64_t)as_allocated(size)) < 0);
}

static void *sampled(void *block, size_t size) {
    int large = size >= LARGE_BLOCK;
    if (size > LARGEST_SMALL_OBJECT) {
        large_countdowns[large] = sampler->record(block, size, large ? STREAM_LARGE : STREAM_SMALL);
    } else {
        int64_t gap = sampler->record(block, as_allocated(size), STREAM_PYTHON); /* this may end the stretch */
        countdown = gap / one_in;
    }
    return block;
}

/* Out of line, so that the usual path is a check and a jump. */
__attribute__((noinline)) static void *sampled_malloc(const PyMemAllocatorEx *next, size_t size) {
    return sampled(next->malloc(next->ctx, size), size);
}

#define DEFINE_HOOKS(domain, next)                                                              \
    static void *domain##_malloc(void *context, size_t size) {                                  \
        return sample_is_due(size) ? sampled_malloc(&next, size) : next.malloc(next.ctx, size); \
    }                                                                                           \
    static void *domain##_calloc(void *context, size_t count, size_t size) {                    \
        void *block = next.calloc(next.ctx, count, size);                                       \
        return sample_is_due(count * size) ? sampled(block, count * size) : block;              \
    }                                                                                           \
    static void *domain##_realloc(void *context, void *block, size_t size) {                    \
        block = next.realloc(next.ctx, block, size);                                            \
        return sample_is_due(size) ? sampled(block, size) : block;                              \
    }
DEFINE_HOOKS(memory, inner[0])
DEFINE_HOOKS(object, inner[1])

static const PyMemAllocatorEx hooks[2] = {
    {NULL, memory_malloc, memory_calloc, memory_realloc},
    {NULL, object_malloc, object_calloc, object_realloc},
};

/* Puts the hooks on or takes them off. False if the allocator is no longer as it was left, because another's hooks,
 * such as tracemalloc's, have come or gone. */
static int set_hooks(int are_on) {
    PyMemAllocatorEx tops[2] = {allocator_of(0), allocator_of(1)};
    for (int domain = 0; domain < 2; domain++)
        if (tops[domain].malloc != hooks[domain].malloc && memcmp(&tops[domain], &inner[domain], sizeof *tops))
            return 0;
    for (int domain = 0; domain < 2; domain++) {
        PyMemAllocatorEx ours = hooks[domain];
        ours.ctx = inner[domain].ctx, ours.free = inner[domain].free;
        if ((tops[domain].malloc == ours.malloc) != are_on)
            PyMem_SetAllocator(domains[domain], are_on ? &ours : &inner[domain]);
    }
    return 1;
}

static void set_one_in(int stretches) {
    if (stretches != one_in) countdown = countdown * one_in / stretches;
    one_in = stretches;
}

static int are_hooks_reached(void) {
    int64_t before = countdown;
    countdown = INT64_MAX;
    PyObject_Free(PyObject_Malloc(1));
    int are_reached = countdown != INT64_MAX;
    countdown = before;
    return are_reached;
}

/* Hooks whatever allocator is on top now, unless that calls our hooks already, or the frees would go unseen. */
static void hook_the_top(void) {
    set_one_in(1);
    if (are_hooks_reached() || !pyalloc_is_hooked()) return;
    for (int domain = 0; domain < 2; domain++)
        if (allocator_of(domain).malloc != hooks[domain].malloc) inner[domain] = allocator_of(domain);
    set_hooks(1);
}

void windows_start(int with_large) {
    hook_the_top();
    is_started = 1, samples_large = with_large;
    countdown = large_countdowns[0] = large_countdowns[1] = 0; /* a sampler that was dormant has left long ones */
}

int windows_stop(void) {
    set_one_in(1);
    is_started = 0;
    return set_hooks(0);
}

static int is_drawn(int stretches, double now) {
    return mix(mix((uint64_t)(1e9 * now))) % (uint64_t)stretches == 0;
}

void windows_on_progress(double now) {
    if (!is_started || now - drawn_at < SHORTEST_STRETCH) return;
    drawn_at = now;
    if (rise > GROWTH) grew_at = now, rise = 0;
    int stretches = (int)Py_MIN(sampler->python_interval() / FINEST_IN_A_WINDOW, RAREST);
    if (!stretches || samples_large || now - grew_at < WAIT_AFTER_GROWTH) stretches = 1;
    if (set_hooks(is_drawn(stretches, now))) set_one_in(stretches);
    else hook_the_top();
}

void windows_end_stretch(void) {
    if (one_in > 1) set_hooks(1), set_one_in(1);
}

void windows_on_sample(double now) {
    if (holds_the_gil() && now - drawn_at > LONGEST_STRETCH) windows_end_stretch();
}

void windows_count(const struct sample *sample, int sign) {
    if (sample->stream == STREAM_PYTHON) rise = Py_MAX(rise + sign * (int64_t)sample->weight, 0);
}

void windows_on_arena(int is_growth) {
    if (is_growth) grew_at = seconds_now();
    windows_end_stretch();
}

void windows_draw_gap(void) {
    windows_end_stretch();
    countdown = sampler->record(NULL, 0, STREAM_PYTHON);
}
