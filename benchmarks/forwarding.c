/* Hooks that do nothing but pass the call on. They are on the calls that a sampler of memory must always see: C's
 * allocations and frees, and the frees of Python's objects. overhead.py preloads them to show what no tuning can save. */
#include <Python.h>

#pragma weak PyMem_GetAllocator /* a child of the program may not be Python */
#pragma weak PyMem_SetAllocator

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void __libc_free(void *block);

void *malloc(size_t size) { return __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return __libc_calloc(count, size); }
void *realloc(void *block, size_t size) { return __libc_realloc(block, size); }
void free(void *block) { __libc_free(block); }

static PyMemAllocatorEx memory, objects;

static void memory_free(void *context, void *block) { memory.free(context, block); }
static void object_free(void *context, void *block) { objects.free(context, block); }

static void hook_free(PyMemAllocatorDomain domain, PyMemAllocatorEx *inner, void (*hook)(void *, void *)) {
    PyMem_GetAllocator(domain, inner);
    PyMemAllocatorEx hooked = *inner;
    hooked.free = hook;
    PyMem_SetAllocator(domain, &hooked);
}

__attribute__((constructor)) static void hook_python(void) {
    if (!PyMem_GetAllocator) return;
    hook_free(PYMEM_DOMAIN_MEM, &memory, memory_free);
    hook_free(PYMEM_DOMAIN_OBJ, &objects, object_free);
}
