/* The extension's only pwrite is in peek(), which gives it addresses that may be bad, for the kernel to check.
 * AddressSanitizer's pwrite would abort on those, so the instrumented build is linked to this one. */
#include <sys/syscall.h>
#include <unistd.h>

ssize_t __wrap_pwrite64(int fd, const void *from, size_t size, off_t offset) {
    return syscall(SYS_pwrite64, fd, from, size, offset);
}
