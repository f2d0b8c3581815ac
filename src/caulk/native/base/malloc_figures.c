/* What glibc's malloc says of itself. Guarded by the GIL. */
#include "base.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>

#define TRIAL_SIZE 8192 /* too large for a thread's cache, and too small to move malloc's thresholds */
#define TRIALS 5        /* another thread may free a block meanwhile */

#define FIELDS(type) type before[4], mapped, between[2], in_heap, unused, trimmable;
static struct wide { FIELDS(size_t) } (*wide_figures)(void);
static struct narrow { FIELDS(uint32_t) } (*narrow_figures)(void); /* all that there is before glibc 2.33 */

static struct malloc_figures read_figures(void) {
    if (wide_figures) {
        struct wide now = wide_figures();
        return (struct malloc_figures){(int64_t)(now.mapped + now.in_heap), (int64_t)now.unused};
    }
    /* These wrap at 4 GB. Only changes of the bytes in use matter, so those are followed across the wrap. */
    static int64_t in_use;
    struct narrow now = narrow_figures();
    in_use += (int32_t)(now.mapped + now.in_heap - (uint32_t)in_use);
    if (in_use < 0) in_use += 1ll << 32;
    return (struct malloc_figures){in_use, now.unused};
}

/* Whether the figures follow the program's malloc. Under another allocator they stand still. */
static int find_figures(void) {
    void *libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
    if (!libc) return 0;
    if (!(wide_figures = dlsym(libc, "mallinfo2"))) narrow_figures = dlsym(libc, "mallinfo");
    for (int trial = 0; trial < TRIALS && (wide_figures || narrow_figures); trial++) {
        int64_t before = read_figures().in_use;
        void *volatile block = malloc(TRIAL_SIZE);
        int has_moved = read_figures().in_use != before;
        free(block);
        if (has_moved) return 1;
    }
    return 0;
}

struct malloc_figures malloc_figures(void) {
    static int are_there = -1;
    if (are_there < 0) are_there = find_figures();
    return are_there ? read_figures() : (struct malloc_figures){-1, -1};
}
