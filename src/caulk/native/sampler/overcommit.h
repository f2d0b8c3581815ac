/* The allocator that the preloaded library forwards to, and what overcommit.c may put in front of it. */
#pragma once
#include <stddef.h>
#include <sys/types.h>

struct allocator {
    void *(*malloc)(size_t), *(*calloc)(size_t, size_t), *(*realloc)(void *, size_t);
    void *(*memalign)(size_t, size_t), *(*aligned_alloc)(size_t, size_t), *(*valloc)(size_t);
    int (*posix_memalign)(void **, size_t, size_t);
    void (*free)(void *);
    void *(*mmap)(void *, size_t, int, int, int, off_t), *(*mremap)(void *, size_t, size_t, int, ...);
    int (*munmap)(void *, size_t);
};
void overcommit_if_asked(struct allocator *); /* once */
