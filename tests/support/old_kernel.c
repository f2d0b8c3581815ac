/* Preloaded, it takes from this kernel what Linux 4.18 lacks: the parts of Pss in smaps_rollup, and PAGEMAP_SCAN. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int without_parts_of_pss(int fd) {
    char text[4096], *rest;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    if (size < 0) return -1;
    text[size] = 0;
    int copy = (int)syscall(SYS_memfd_create, "rollup", 1);
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        if (strncmp(line, "Pss_", 4) && (write(copy, line, strlen(line)) < 0 || write(copy, "\n", 1) < 0)) break;
    lseek(copy, 0, SEEK_SET);
    return copy;
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int fd = (int)syscall(SYS_openat, AT_FDCWD, path, flags, va_arg(rest, int));
    va_end(rest);
    return fd >= 0 && strstr(path, "/smaps_rollup") ? without_parts_of_pss(fd) : fd;
}

int ioctl(int fd, unsigned long request, ...) {
    if (_IOC_TYPE(request) == 'f' && _IOC_NR(request) == 16) return errno = ENOTTY, -1;
    va_list rest;
    va_start(rest, request);
    int result = (int)syscall(SYS_ioctl, fd, request, va_arg(rest, void *));
    va_end(rest);
    return result;
}
