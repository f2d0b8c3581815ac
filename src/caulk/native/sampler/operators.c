/* A second preloaded library, used only when the user preloads an allocator such as jemalloc or tcmalloc.
 *
 * Those replace C++'s new and delete as well as malloc, which would hide autograd graphs from the sampler. This sends
 * them through malloc and free, as libstdc++ does, and so to the same allocator. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

#define EXPORT __attribute__((visibility("default")))

static void *aligned(size_t size, size_t alignment) {
    void *block;
    return posix_memalign(&block, alignment < sizeof block ? sizeof block : alignment, size ? size : 1) ? NULL : block;
}

/* Hands a failed `new` to the next definition, which knows how to call the new-handler and to throw. */
static void *fail_as(const char *name, size_t size, size_t second, const void *third) {
    void *(*next)(size_t, size_t, const void *) = dlsym(RTLD_NEXT, name);
    void *runtime = next ? NULL : dlopen("libstdc++.so.6", RTLD_LAZY);
    if (runtime) next = dlsym(runtime, name);
    if (!next) abort();
    return next(size, second, third);
}

/* Each takes the most arguments that any variant has; the calling convention lets the rest be ignored. */
#define NEW(name, allocate)                                            \
    EXPORT void *name(size_t size, size_t second, const void *third) { \
        void *block = allocate;                                        \
        return block ? block : fail_as(#name, size, second, third);    \
    }
#define DELETE(name) \
    EXPORT void name(void *block) { free(block); }

#define OPERATORS(new, delete)                                      \
    NEW(new##m, malloc(size ? size : 1))                            \
    NEW(new##mRKSt9nothrow_t, malloc(size ? size : 1))              \
    NEW(new##mSt11align_val_t, aligned(size, second))               \
    NEW(new##mSt11align_val_tRKSt9nothrow_t, aligned(size, second)) \
    DELETE(delete##Pv)                                              \
    DELETE(delete##Pvm)                                             \
    DELETE(delete##PvRKSt9nothrow_t)                                \
    DELETE(delete##PvSt11align_val_t)                               \
    DELETE(delete##PvmSt11align_val_t)                              \
    DELETE(delete##PvSt11align_val_tRKSt9nothrow_t)

OPERATORS(_Znw, _Zdl)
OPERATORS(_Zna, _Zda) /* for arrays */
