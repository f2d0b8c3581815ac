/* The allocation sampler, as the extension module sees it. This header includes nothing of Python's.
 *
 * preload.c, samples.c and openings.c make the preloaded library `_preload`, and operators.c makes `_operators`. Those
 * use nothing from another folder. The other files are part of the extension module. */
#ifndef CAULK_SAMPLER_H
#define CAULK_SAMPLER_H

#include <stddef.h>
#include <stdint.h>

#define SAMPLER_ABI 8
#define SAMPLER_CAPACITY 65536
#define MAPPING_CAPACITY 16384
#define FILTER_SLOTS (1u << 20)
#define REGION_SLOTS (1u << 16)
#define LARGE_BLOCK 16384
#define STACK_BITS 16
#define NATIVE_STACK_BITS 14

#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Each stream has its own interval, so that churn in big temporaries does not hide a leak of small blocks. */
enum stream { STREAM_PYTHON, STREAM_SMALL, STREAM_LARGE, STREAM_MAPPING };

/* Tables that were full, as bits. supervisor/caps.py has their words. */
enum cap {
    CAP_SAMPLES = 1,
    CAP_MAPPINGS = 2,
    CAP_STACKS = 4,
    CAP_NAMES = 8,
    CAP_PATHS = 16,
    CAP_HOLDERS = 32,
    CAP_NUMBERS = 64,
    CAP_HANDLES = 128,
};

struct sample {
    uintptr_t address;
    uint64_t size;
    float weight; /* the bytes that this block stands for */
    uint32_t stack : STACK_BITS, stream : 2, native_stack : NATIVE_STACK_BITS;
    double born; /* on the monotonic clock */
};

/* These run on the thread that allocates or opens, all but thread_began under the lock, and must not allocate. */
struct observer {
    uint32_t (*read_stack)(void);
    void (*allocated)(const struct sample *, double live); /* live: what all the samples stand for, afterwards */
    void (*freeing)(const struct sample *, double live);
    void (*refused)(size_t size, uint32_t stack);
    void (*opened)(int fd, const char *new_segment);
    void (*thread_began)(int id, uint32_t stack);
    uint32_t (*read_native_stack)(uint32_t stack); /* below that Python stack */
};

struct sampler {
    int abi;
    const uint64_t *filter, *regions; /* for may_be_sampled and is_in_marked_region */
    void (*arm)(const struct observer *, const void *interpreter);
    void (*disarm)(void);
    /* Returns the number of bytes until the stream's next sample. */
    int64_t (*record)(void *block, size_t size, enum stream stream);
    void (*forget)(void *block);
    /* `into` has room for SAMPLER_CAPACITY + MAPPING_CAPACITY samples. */
    size_t (*snapshot)(struct sample *into);
    void (*each)(void (*visit)(const struct sample *)); /* the blocks, under the caller's lock */
    /* Stops and restarts sampling on the calling thread. Frees are still seen. */
    void (*pause)(int paused);
    void (*lock)(void);
    void (*unlock)(void);
    int (*sees_malloc)(void);
    int (*allocator_is_glibc)(void);
    void (*fix_python_interval)(double bytes); /* 0 lets it follow the budget again */
    double (*python_interval)(void);
    int (*caps_reached)(void);
    void (*slow_down)(double times); /* the budget of samples a second; 1 restores it */
    void (*restart_pace)(void);      /* goes back to the first intervals, and widens them again as needed */
    /* For a sampler that was not preloaded. */
    void (*forward)(const char *name, void *function); /* says what one of its hooks is to call; before any is in use */
    void (*clear)(void);                               /* forgets every sample */
};

/* loader.c */
extern const struct sampler *sampler;                    /* NULL until `_core.load` */
const struct sampler *sampler_find(const char *library); /* opens that file if none is preloaded; NULL on failure */

/* late_hooks.c: brings malloc to a sampler that was not preloaded. The first and the last run without the GIL. */
int late_hooks_prepare(void); /* false if it cannot be done here */
void late_hooks_want(int on);
int late_hooks_are_on(void);
void late_hooks_scan(void); /* makes every library as is wanted */

/* pyalloc.c: hooks on Python's allocator. */
void pyalloc_hook(int with_large); /* for when malloc is not seen */
void pyalloc_unhook(void);
int pyalloc_is_hooked(void);
int64_t pyalloc_arena_growth(void);

/* windows.c: the stretches of a run in which Python's allocations are sampled. */
void windows_on_progress(double now);                /* at a step or an update */
void windows_on_sample(double now);                  /* of any stream, and on any thread */
void windows_count(const struct sample *, int sign); /* 1 when it is taken, and -1 when it is freed */
void windows_end_stretch(void);
void windows_draw_gap(void); /* afresh, after a change of the interval */

/* Neighbours in the heap are neighbours in the filter, which keeps the check in cache. */
static inline uint32_t filter_slot(uintptr_t address) {
    return (uint32_t)((address >> 5) ^ (address >> 25)) & (FILTER_SLOTS - 1);
}

/* False proves that the address is not sampled. Needs no lock. */
static inline int may_be_sampled(const uint64_t *filter, const void *address) {
    uint32_t slot = filter_slot((uintptr_t)address);
    return __atomic_load_n(&filter[slot / 64], __ATOMIC_RELAXED) >> (slot % 64) & 1;
}

static inline uint32_t region_slot(uintptr_t address) { return (uint32_t)(address >> 9) & (REGION_SLOTS - 1); }

/* The same by a coarser filter, which each free asks first. It is small enough to stay in the CPU's cache, and waiting
 * for the fine one was two thirds of what a free's hook cost. */
static inline int is_in_marked_region(const uint64_t *regions, const void *address) {
    uint32_t slot = region_slot((uintptr_t)address);
    return __atomic_load_n(&regions[slot / 64], __ATOMIC_RELAXED) >> (slot % 64) & 1;
}

static inline uint64_t mix(uint64_t value) {
    value *= 0x9E3779B97F4A7C15ull;
    return value ^ (value >> 32);
}

#endif
