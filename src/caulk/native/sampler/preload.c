/* The LD_PRELOAD library: forwards each allocator call to the next library in line, and samples some.
 *
 * Every child inherits it, whatever its language, so it uses no Python symbol and stays dormant until armed. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "overcommit.h"
#include "samples.h"

#define EXPORT __attribute__((visibility("default")))

static void first_free(void *block);

static struct allocator next = {.free = first_free};
static int resolved;
static THREAD_LOCAL volatile int resolving; /* old headers wrongly promise that dlsym never calls back */
static THREAD_LOCAL int64_t countdown[2];

/* Memory for dlsym, which allocates before the real allocator is known. */
static _Alignas(16) char bootstrap[16384];
static size_t bootstrap_used;

static void *bootstrap_alloc(size_t size) {
    if (size > sizeof bootstrap) return NULL;
    size_t rounded = (size + 15) & ~(size_t)15;
    size_t start = __atomic_fetch_add(&bootstrap_used, rounded, __ATOMIC_RELAXED);
    if (start + rounded >= sizeof bootstrap) return NULL;
    samples_mark_region(bootstrap + start); /* so that its free takes the careful path */
    return bootstrap + start;
}

static inline int in_bootstrap(void *block) { return (uintptr_t)block - (uintptr_t)bootstrap < sizeof bootstrap; }

static int resolve(void) {
    if (resolving) return 0;
    resolving = 1;
#define RESOLVE(name) next.name = dlsym(RTLD_NEXT, #name)
    RESOLVE(free), RESOLVE(malloc), RESOLVE(calloc), RESOLVE(realloc), RESOLVE(memalign), RESOLVE(aligned_alloc);
    RESOLVE(valloc), RESOLVE(posix_memalign), RESOLVE(mmap), RESOLVE(mremap), RESOLVE(munmap);
    resolving = 0;
    __atomic_store_n(&resolved, 1, __ATOMIC_RELEASE);
    return 1;
}

static inline int ready(void) { return !UNLIKELY(!__atomic_load_n(&resolved, __ATOMIC_ACQUIRE)) || resolve(); }

static void first_free(void *block) {
    if (ready()) next.free(block);
}

static inline void *allocated(void *block, size_t size) {
    int large = size >= LARGE_BLOCK;
    if (UNLIKELY(!block)) samples_refused(size);
    else if (UNLIKELY((countdown[large] -= (int64_t)size) < 0))
        countdown[large] = samples_record(block, size, large ? STREAM_LARGE : STREAM_SMALL);
    return block;
}

/* Drops the block's sample, if it has one. Call it before the real free: afterwards another thread may already own the
 * address. */
static inline void releasing(void *block) {
    if (UNLIKELY(may_be_sampled(samples_filter, block))) samples_forget(block);
}

__attribute__((noinline)) static void *careful_malloc(size_t size) {
    return ready() ? allocated(next.malloc(size), size) : bootstrap_alloc(size);
}

/* The usual paths of malloc and free are a check and a jump. A countdown is positive only once all is resolved. */
EXPORT void *malloc(size_t size) {
    if (UNLIKELY(size >= LARGE_BLOCK || countdown[0] <= (int64_t)size)) return careful_malloc(size);
    countdown[0] -= (int64_t)size;
    return next.malloc(size);
}

EXPORT void *calloc(size_t count, size_t size) {
    return ready() ? allocated(next.calloc(count, size), count * size) : bootstrap_alloc(count * size);
}

__attribute__((noinline)) static void careful_free(void *block) {
    if (in_bootstrap(block) || !ready()) return;
    releasing(block);
    next.free(block);
}

EXPORT void free(void *block) {
    if (UNLIKELY(is_in_marked_region(samples_regions, block))) careful_free(block);
    else next.free(block);
}

EXPORT void *realloc(void *block, size_t size) {
    if (UNLIKELY(in_bootstrap(block)) || !ready()) {
        void *moved = malloc(size);
        size_t available = in_bootstrap(block) ? (size_t)(bootstrap + sizeof bootstrap - (char *)block) : 0;
        if (moved && available) memmove(moved, block, size < available ? size : available);
        return moved;
    }
    releasing(block);
    return allocated(next.realloc(block, size), size);
}

EXPORT void *memalign(size_t alignment, size_t size) {
    return ready() ? allocated(next.memalign(alignment, size), size) : NULL;
}

EXPORT void *aligned_alloc(size_t alignment, size_t size) {
    return ready() ? allocated(next.aligned_alloc(alignment, size), size) : NULL;
}

EXPORT void *valloc(size_t size) { return ready() ? allocated(next.valloc(size), size) : NULL; }

EXPORT int posix_memalign(void **block, size_t alignment, size_t size) {
    int error = ready() ? next.posix_memalign(block, alignment, size) : ENOMEM;
    if (!error || error == ENOMEM) allocated(error ? NULL : *block, size);
    return error;
}

/* The code whose mappings are left out: the interpreter and the allocator map memory to carve it up, and the pieces are
 * sampled already. */
static struct range {
    uintptr_t start, end;
} interpreter_code, allocator_code;

static int find_segment(struct dl_phdr_info *object, size_t size, void *argument) {
    struct range *range = argument;
    for (int index = 0; index < object->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[index];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && range->start - start < segment->p_memsz) {
            *range = (struct range){start, start + segment->p_memsz};
            return 1;
        }
    }
    return 0;
}

static inline int within(const struct range *range, const void *code) {
    return (uintptr_t)code >= range->start && (uintptr_t)code < range->end;
}

static void *map(void *hint, size_t size, int protection, int flags, int fd, off_t offset, const void *caller) {
    /* An allocator maps memory while it starts up, when calling dlsym would re-enter it. */
    if (!resolved) return (void *)syscall(SYS_mmap, hint, size, protection, flags, fd, offset);
    if (flags & MAP_FIXED) samples_unmap(hint, size);
    void *start = next.mmap(hint, size, protection, flags, fd, offset);
    if (start != MAP_FAILED && (flags & MAP_ANONYMOUS) && (protection & PROT_WRITE) &&
        !within(&interpreter_code, caller) && !within(&allocator_code, caller))
        samples_map(start, size);
    return start;
}

EXPORT void *mmap(void *hint, size_t size, int protection, int flags, int fd, off_t offset) {
    return map(hint, size, protection, flags, fd, offset, __builtin_return_address(0));
}

EXPORT void *mmap64(void *hint, size_t size, int protection, int flags, int fd, off64_t offset) {
    return map(hint, size, protection, flags, fd, offset, __builtin_return_address(0));
}

EXPORT int munmap(void *start, size_t size) {
    if (!resolved) return (int)syscall(SYS_munmap, start, size);
    if (!within(&allocator_code, __builtin_return_address(0))) samples_unmap(start, size);
    return next.munmap(start, size);
}

EXPORT void *mremap(void *start, size_t old_size, size_t size, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    void *target = flags & ~MREMAP_MAYMOVE ? va_arg(arguments, void *) : NULL;
    va_end(arguments);
    if (!resolved) return (void *)syscall(SYS_mremap, start, old_size, size, flags, target);
    int known = !within(&allocator_code, __builtin_return_address(0)) && samples_unmap(start, old_size);
    void *moved = next.mremap(start, old_size, size, flags, target);
    if (known) moved == MAP_FAILED ? samples_map(start, old_size) : samples_map(moved, size);
    return moved;
}

static void arm(const struct observer *observer, const void *interpreter) {
    ready();
    if (!allocator_code.end) { /* once, since other threads read them */
        interpreter_code.start = (uintptr_t)interpreter;
        allocator_code.start = (uintptr_t)next.malloc;
        dl_iterate_phdr(find_segment, &interpreter_code);
        dl_iterate_phdr(find_segment, &allocator_code);
        overcommit_if_asked(&next);
    }
    countdown[0] = countdown[1] = 0;
    samples_arm(observer);
}

/* Whether the program's malloc comes here. It does not if this library was loaded late, or behind another allocator. */
static int sees_malloc(void) {
    void *(*allocate)(size_t) = dlsym(RTLD_DEFAULT, "malloc");
    void (*release)(void *) = dlsym(RTLD_DEFAULT, "free");
    int64_t before = countdown[0];
    countdown[0] = INT64_MAX;
    release(allocate(1));
    int seen = countdown[0] != INT64_MAX;
    countdown[0] = before;
    return seen;
}

static int allocator_is_glibc(void) { return within(&allocator_code, dlsym(RTLD_DEFAULT, "gnu_get_libc_version")); }

/* In a library that was loaded late, the next in line is libc, which need not be the program's allocator. */
static void forward(const char *name, void *function) {
    ready();
#define FORWARD(field) (strcmp(name, #field) ? 0 : (next.field = function))
    FORWARD(free), FORWARD(malloc), FORWARD(calloc), FORWARD(realloc), FORWARD(memalign), FORWARD(aligned_alloc);
    FORWARD(valloc), FORWARD(posix_memalign), FORWARD(mmap), FORWARD(mremap), FORWARD(munmap);
    allocator_code.end = 0; /* the next `arm` finds it again */
}

EXPORT const struct sampler caulk_sampler = {
    SAMPLER_ABI,
    samples_filter,
    samples_regions,
    arm,
    samples_disarm,
    samples_record,
    samples_forget,
    samples_snapshot,
    samples_each,
    samples_pause,
    samples_lock,
    samples_unlock,
    sees_malloc,
    allocator_is_glibc,
    samples_fix_python_interval,
    samples_python_interval,
    samples_caps_reached,
    samples_slow_down,
    samples_restart_pace,
    forward,
    samples_clear,
};
