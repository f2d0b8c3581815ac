/* A process's size: its anonymous, shared and swapped bytes, or 0 if the kernel does not say. It comes from
 * /proc/PID/status, and from smaps where that does not tell files from the rest: before Linux 4.5, and under gVisor.
 * It may run inside malloc. */
#include "base.h"

#include <sys/syscall.h>

#define NEW_HIGH 4e6 /* bytes */
#define PATIENCE 50  /* times the cost of reading smaps */

struct status {
    int64_t all, anonymous, shared, swapped;
    int has_parts;
};

static int64_t bytes_in(const char *text, const char *field) {
    const char *found = strstr(text, field);
    return found ? 1024 * strtoll(found + strlen(field), NULL, 10) : 0;
}

static struct status status_of(int pid) {
    char text[4096];
    int fd = open_in_proc(pid, "status");
    if (fd < 0) return (struct status){0};
    long size = syscall(SYS_read, fd, text, sizeof text - 1);
    syscall(SYS_close, fd);
    text[Py_MAX(size, 0)] = 0;
    return (struct status){bytes_in(text, "\nVmRSS:"), bytes_in(text, "\nRssAnon:"), bytes_in(text, "\nRssShmem:"),
                           bytes_in(text, "\nVmSwap:"), strstr(text, "\nRssAnon:") != NULL};
}

static void add_own_pages(const struct mapping *mapping, void *total) {
    *(int64_t *)total += mapping->is_shared_memory ? mapping->resident : mapping->anonymous;
}

static int64_t size_by(struct status status, int pid) {
    int64_t total = status.anonymous + status.shared + status.swapped;
    if (!status.has_parts) smaps_each(pid, add_own_pages, &total);
    return total;
}

int64_t process_bytes(int pid) { return size_by(status_of(pid), pid); }

int64_t process_bytes_cheaply(void) {
    static int64_t in_files, highest;
    static double due;
    struct status status = status_of(0);
    if (status.has_parts) return size_by(status, 0);
    double now = seconds_now();
    if (now >= due || status.all > highest + NEW_HIGH) {
        in_files = status.all - size_by(status, 0);
        highest = Py_MAX(highest, status.all), due = now + PATIENCE * (seconds_now() - now);
    }
    return Py_MAX(status.all - in_files, 0);
}
