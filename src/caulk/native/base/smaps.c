/* Reads /proc/PID/smaps, for a kernel that gives its figures nowhere else. It may run inside malloc, so it allocates
 * nothing, and makes raw calls, since libc's are cancellation points. */
#include "base.h"

#include <fcntl.h>
#include <sys/syscall.h>

int open_in_proc(int pid, const char *file) {
    char path[64];
    if (pid) snprintf(path, sizeof path, "/proc/%d/%s", pid, file);
    else strcat(strcpy(path, "/proc/self/"), file);
    return (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

static int starts_with(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

/* Takes a line into `mapping`, and returns whether that is now complete. */
static int take_line(const char *line, struct mapping *mapping) {
    if (starts_with(line, "Rss:")) mapping->resident = 1024 * strtoll(line + strlen("Rss:"), NULL, 10);
    if (starts_with(line, "Anonymous:"))
        return mapping->anonymous = 1024 * strtoll(line + strlen("Anonymous:"), NULL, 10), 1;
    char *rest;
    uintptr_t start = strtoull(line, &rest, 16);
    if (*rest != '-') return 0;
    *mapping = (struct mapping){start, strtoull(rest + 1, &rest, 16)};
    const char *path = strchr(rest, '/');
    mapping->is_shared_memory = path && rest[4] == 's' &&
                                (starts_with(path, "/dev/shm/") || starts_with(path, "/dev/zero") ||
                                 starts_with(path, "/memfd:") || starts_with(path, "/SYSV"));
    mapping->is_inaccessible = starts_with(rest, " ---");
    mapping->is_file = path && !mapping->is_shared_memory;
    return 0;
}

int smaps_each(int pid, void (*visit)(const struct mapping *, void *), void *context) {
    char text[4096], line[128]; /* a longer line is cut */
    struct mapping mapping = {0};
    size_t used = 0;
    int fd = open_in_proc(pid, "smaps"), count = 0;
    for (long size; fd >= 0 && (size = syscall(SYS_read, fd, text, sizeof text)) > 0;)
        for (char *letter = text; letter < text + size; letter++) {
            if (*letter != '\n') {
                if (used + 1 < sizeof line) line[used++] = *letter;
                continue;
            }
            line[used] = 0, used = 0;
            if (take_line(line, &mapping)) visit(&mapping, context), count++;
        }
    if (fd >= 0) syscall(SYS_close, fd);
    return count;
}
