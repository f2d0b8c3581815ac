/* The preloaded library's other half: forwards the calls that open a descriptor or start a thread, and tells the
 * observer. Closing needs no hook, because a census asks the kernel what is still open. */
#undef _FORTIFY_SOURCE /* it would define open() inline */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "samples.h"

#define EXPORT __attribute__((visibility("default")))
#define SHM_FOLDER "/dev/shm/"

// clang-format off
#define EACH_HOOK(X) \
    X(open) X(open64) X(openat) X(openat64) X(fopen) X(fopen64) X(shm_open) X(memfd_create) X(pipe) X(pipe2) X(dup) \
    X(socket) X(socketpair) X(accept) X(accept4) X(eventfd) X(epoll_create1) X(inotify_init1) X(pthread_create)
// clang-format on

/* Older headers lack the first, and give the second another type. */
EXPORT int memfd_create(const char *name, unsigned flags);
EXPORT int eventfd(unsigned count, int flags);

#define FIELD(name) __typeof__(name) *name;
static struct {
    EACH_HOOK(FIELD)
} next;
#define NEXT(name) (next.name ? next.name : (__typeof__(next.name))dlsym(RTLD_NEXT, #name))

/* Looks up the next definition of each hook when the library is loaded. Later would not do: most of them may be called
 * from a signal handler, and dlsym may not. */
__attribute__((constructor)) static void resolve(void) {
#define RESOLVE(name) next.name = NEXT(name);
    EACH_HOOK(RESOLVE)
}

static int noted(int fd, const char *segment) {
    const struct observer *observer = fd >= 0 ? samples_enter() : NULL;
    if (!observer) return fd;
    int saved_errno = errno;
    observer->opened(fd, segment);
    samples_unlock();
    errno = saved_errno;
    return fd;
}

static int noted_file(int fd, const char *path, int flags) {
    int is_segment = fd >= 0 && (flags & O_CREAT) && !strncmp(path, SHM_FOLDER, strlen(SHM_FOLDER));
    return noted(fd, is_segment ? path + strlen(SHM_FOLDER) : NULL);
}

static int noted_pair(int result, int *fds) {
    if (result == 0) noted(fds[0], NULL), noted(fds[1], NULL);
    return result;
}

static FILE *noted_stream(FILE *stream) {
    if (stream) noted(fileno(stream), NULL);
    return stream;
}

/* The body of open() and its variants. Until they are resolved it makes the system call itself: an allocator may open a
 * file while it starts up, when calling dlsym would re-enter it. */
#define OPEN(name, folder, ...)                                                                     \
    va_list rest;                                                                                   \
    va_start(rest, flags);                                                                          \
    mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0; \
    va_end(rest);                                                                                   \
    if (!next.name) return (int)syscall(SYS_openat, folder, path, flags, mode);                     \
    return noted_file(next.name(__VA_ARGS__, flags, mode), path, flags)

EXPORT int open(const char *path, int flags, ...) { OPEN(open, AT_FDCWD, path); }
EXPORT int open64(const char *path, int flags, ...) { OPEN(open64, AT_FDCWD, path); }
EXPORT int openat(int folder, const char *path, int flags, ...) { OPEN(openat, folder, folder, path); }
EXPORT int openat64(int folder, const char *path, int flags, ...) { OPEN(openat64, folder, folder, path); }
EXPORT FILE *fopen(const char *path, const char *mode) { return noted_stream(NEXT(fopen)(path, mode)); }
EXPORT FILE *fopen64(const char *path, const char *mode) { return noted_stream(NEXT(fopen64)(path, mode)); }

EXPORT int shm_open(const char *name, int flags, mode_t mode) {
    int fd = NEXT(shm_open)(name, flags, mode);
    return noted(fd, fd >= 0 && (flags & O_CREAT) ? name + strspn(name, "/") : NULL);
}

EXPORT int memfd_create(const char *name, unsigned flags) {
    return noted(next.memfd_create ? next.memfd_create(name, flags) : (int)syscall(SYS_memfd_create, name, flags), NULL);
}

EXPORT int pipe(int fds[2]) { return noted_pair(NEXT(pipe)(fds), fds); }
EXPORT int pipe2(int fds[2], int flags) { return noted_pair(NEXT(pipe2)(fds, flags), fds); }
EXPORT int dup(int fd) { return noted(NEXT(dup)(fd), NULL); }
EXPORT int socket(int domain, int type, int protocol) { return noted(NEXT(socket)(domain, type, protocol), NULL); }
EXPORT int eventfd(unsigned count, int flags) { return noted(NEXT(eventfd)(count, flags), NULL); }
EXPORT int epoll_create1(int flags) { return noted(NEXT(epoll_create1)(flags), NULL); }
EXPORT int inotify_init1(int flags) { return noted(NEXT(inotify_init1)(flags), NULL); }

EXPORT int socketpair(int domain, int type, int protocol, int fds[2]) {
    return noted_pair(NEXT(socketpair)(domain, type, protocol, fds), fds);
}

EXPORT int accept(int fd, __SOCKADDR_ARG address, socklen_t *size) {
    return noted(NEXT(accept)(fd, address, size), NULL);
}

EXPORT int accept4(int fd, __SOCKADDR_ARG address, socklen_t *size, int flags) {
    return noted(NEXT(accept4)(fd, address, size, flags), NULL);
}

/* What a new thread needs to report its id, which only it can learn. The slots are static, since a free() would give an
 * idle thread an arena. */
#define LAUNCHES 256
static struct launch {
    void *(*start)(void *), *argument;
    const struct observer *observer;
    uint32_t stack;
    int taken;
} launches[LAUNCHES];

static void *begin_thread(void *slot) {
    struct launch launch = *(struct launch *)slot;
    __atomic_store_n(&((struct launch *)slot)->taken, 0, __ATOMIC_RELEASE);
    launch.observer->thread_began((int)syscall(SYS_gettid), launch.stack);
    return launch.start(launch.argument);
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
    const struct observer *observer = samples_enter();
    struct launch *launch = NULL;
    for (int index = 0; observer && !launch && index < LAUNCHES; index++)
        if (!__atomic_load_n(&launches[index].taken, __ATOMIC_ACQUIRE)) launch = &launches[index];
    if (launch) *launch = (struct launch){start, argument, observer, observer->read_stack(), 1};
    if (observer) samples_unlock();
    if (!launch) return NEXT(pthread_create)(thread, attributes, start, argument);
    int error = NEXT(pthread_create)(thread, attributes, begin_thread, launch);
    if (error) __atomic_store_n(&launch->taken, 0, __ATOMIC_RELEASE);
    return error;
}
