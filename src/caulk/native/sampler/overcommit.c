/* Under `caulk plan`, gives the program addresses for a buffer that is larger than the machine.
 *
 * The kernel refuses one request for more than its RAM and swap, unless that asks for no reserve, which malloc never
 * does. So a large request that the allocator refuses is mapped here. Pages cost nothing until they are written. */
#define _GNU_SOURCE
#include "overcommit.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define VARIABLE "CAULK_OVERCOMMIT" /* as in boot/__init__.py */
#define SMALLEST (256u << 20)
#define MOST_BLOCKS 256
#define HEADER 65536 /* a page or more of zeros before the block, which malloc_usable_size may read */

static struct allocator real;
static struct block {
    void *start;
    size_t size;
} blocks[MOST_BLOCKS];

static void *reserve(size_t size) {
    if (size < SMALLEST || size > SIZE_MAX - HEADER) return NULL;
    char *base = real.mmap(NULL, HEADER + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED) return NULL;
    for (struct block *block = blocks; block < blocks + MOST_BLOCKS; block++) {
        void *none = NULL;
        if (__atomic_compare_exchange_n(&block->start, &none, base + HEADER, 0, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED))
            return block->size = size, base + HEADER;
    }
    real.munmap(base, HEADER + size);
    return errno = ENOMEM, NULL;
}

static struct block *find(void *start) {
    if (!start || (uintptr_t)start % 4096) return NULL;
    for (struct block *block = blocks; block < blocks + MOST_BLOCKS; block++)
        if (__atomic_load_n(&block->start, __ATOMIC_ACQUIRE) == start) return block;
    return NULL;
}

static void *reserving_malloc(size_t size) { return real.malloc(size) ?: reserve(size); }

static void *reserving_calloc(size_t count, size_t size) {
    size_t total;
    return real.calloc(count, size) ?: __builtin_mul_overflow(count, size, &total) ? NULL : reserve(total);
}

static int reserving_posix_memalign(void **result, size_t alignment, size_t size) {
    int error = real.posix_memalign(result, alignment, size);
    void *start = error == ENOMEM && alignment <= 4096 ? reserve(size) : NULL;
    return start ? (*result = start, 0) : error;
}

static void reserving_free(void *start) {
    struct block *block = find(start);
    if (!block) return real.free(start);
    size_t size = block->size;
    __atomic_store_n(&block->start, NULL, __ATOMIC_RELEASE);
    real.munmap((char *)start - HEADER, HEADER + size);
}

static void *reserving_realloc(void *start, size_t size) {
    struct block *block = find(start);
    if (!block) return real.realloc(start, size);
    char *base = real.mremap((char *)start - HEADER, HEADER + block->size, HEADER + size, MREMAP_MAYMOVE);
    if (base == MAP_FAILED) return NULL;
    block->size = size;
    __atomic_store_n(&block->start, base + HEADER, __ATOMIC_RELEASE);
    return base + HEADER;
}

static void *reserving_mmap(void *hint, size_t size, int protection, int flags, int fd, off_t offset) {
    void *start = real.mmap(hint, size, protection, flags, fd, offset);
    if (start != MAP_FAILED || errno != ENOMEM || size < SMALLEST || !(flags & MAP_ANONYMOUS)) return start;
    return real.mmap(hint, size, protection, flags | MAP_NORESERVE, fd, offset);
}

void overcommit_if_asked(struct allocator *next) {
    if (!getenv(VARIABLE)) return;
    real = *next;
    /* These two first, so that no other thread can get a block before it can give one back. */
    __atomic_store_n(&next->free, reserving_free, __ATOMIC_SEQ_CST);
    __atomic_store_n(&next->realloc, reserving_realloc, __ATOMIC_SEQ_CST);
    next->malloc = reserving_malloc, next->calloc = reserving_calloc;
    next->posix_memalign = reserving_posix_memalign, next->mmap = reserving_mmap;
}
