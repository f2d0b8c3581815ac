/* Reads memory that may not be there, with no signal handler and no descriptor. */
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "unwind.h"

#define PAGE 4096
#define REMEMBERED 32

static uintptr_t readable_pages[REMEMBERED];

/* The kernel copies the new signal mask before it finds the request invalid, so the error tells whether it could.
 * Sandboxes that refuse process_vm_readv allow this call. */
static int kernel_can_read(uintptr_t address) {
    return syscall(SYS_rt_sigprocmask, -1, address, NULL, sizeof(uint64_t)) < 0 && errno == EINVAL;
}

int readable_begin(void) {
    static int works = -1;
    if (works < 0) works = kernel_can_read((uintptr_t)readable_pages) && !kernel_can_read(sizeof(uint64_t));
    memset(readable_pages, 0, sizeof readable_pages);
    return works;
}

static int is_readable(uintptr_t page) {
    uintptr_t *known = &readable_pages[page % REMEMBERED];
    if (!page || (*known != page && !kernel_can_read(page * PAGE))) return 0;
    *known = page;
    return 1;
}

/* `size` is at most a page. The loop is no memcpy, which a sanitizer would check: these are other functions' frames. */
__attribute__((no_sanitize_address)) int read_memory(uintptr_t address, void *into, size_t size) {
    typedef uint64_t word __attribute__((aligned(1), may_alias));
    if (!is_readable(address / PAGE) || !is_readable((address + size - 1) / PAGE)) return 0;
    size_t done = 0;
    for (; done + sizeof(word) <= size; done += sizeof(word))
        *(word *)((char *)into + done) = *(const volatile word *)(address + done);
    for (; done < size; done++) ((char *)into)[done] = *(const volatile char *)(address + done);
    return 1;
}
