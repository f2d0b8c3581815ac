/* What pyalloc.c and windows.c share. Include Python's headers first. */
#ifndef CAULK_PYALLOC_H
#define CAULK_PYALLOC_H

#include "sampler.h"

static const PyMemAllocatorDomain domains[2] = {PYMEM_DOMAIN_MEM, PYMEM_DOMAIN_OBJ};

static inline PyMemAllocatorEx allocator_of(int domain) {
    PyMemAllocatorEx top;
    PyMem_GetAllocator(domains[domain], &top);
    return top;
}

/* windows.c */
void windows_start(int with_large);
int windows_stop(void); /* false if another's hooks lie on top, so that ours have to stay */
void windows_on_arena(int is_growth);

#endif
