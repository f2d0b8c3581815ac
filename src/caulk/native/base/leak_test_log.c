/* A leak test's log: a file of the caller's, with one message a line. It is not on the heap, so the evidence does not
 * read as growth. Guarded by the GIL, except that an event may write from inside malloc, under the sampler's lock. */
#include "base.h"

#include <sys/stat.h>
#include <sys/uio.h>

static volatile int log_fd = -1;
static struct stat log_status;
static pid_t owner;

int leak_test_log_open(int fd) {
    if (fstat(fd, &log_status)) return -1;
    owner = getpid(), log_fd = fd;
    return 0;
}

void leak_test_log_detach(void) { log_fd = -1; }
int leak_test_is_on(void) { return log_fd >= 0; }
int leak_test_began_here(void) { return getpid() == owner; }

/* The log's descriptor, if it is still ours to write. A forked child has it too, and the program may have closed it and
 * got its number for a file of its own. */
int leak_test_log_fd(void) {
    struct stat status;
    int fd = log_fd;
    int is_ours = fd >= 0 && leak_test_began_here() && !fstat(fd, &status) && status.st_ino == log_status.st_ino &&
                  status.st_dev == log_status.st_dev;
    return is_ours ? fd : -1;
}

int leak_test_log_write(const char *message) {
    struct iovec parts[] = {{"\n", 1}, {(void *)message, strlen(message)}, {"\n", 1}};
    int fd = leak_test_log_fd();
    return fd >= 0 && writev(fd, parts, 3) == (ssize_t)parts[1].iov_len + 2 ? 0 : -1;
}
