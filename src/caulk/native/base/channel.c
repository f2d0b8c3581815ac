/* The way to the supervisor. No descriptor stays open, since the program may close or count them, and nothing
 * blocks: a message is one short connection that passes a memory file. */
#include "base.h"

#include <linux/memfd.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#define PAGE 4096
#define LONGEST_BRIEF_WORK 200e-6 /* seconds; for any longer, the thread has lost its core meanwhile */

static struct counters unshared;
volatile struct counters *counters = &unshared;
static struct sockaddr_un supervisor = {.sun_family = AF_UNIX};
static socklen_t supervisor_size;

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int memory_file(const char *name) { return (int)syscall(SYS_memfd_create, name, MFD_CLOEXEC); }

void cap_reached(int caps) { __atomic_fetch_or(&counters->caps, caps, __ATOMIC_RELAXED); }

void count_work(double seconds) {
    __atomic_fetch_add(&counters->work_nanoseconds, (int64_t)(1e9 * seconds), __ATOMIC_RELAXED);
}

void count_brief_work(double seconds_by_the_clock) { count_work(Py_MIN(seconds_by_the_clock, LONGEST_BRIEF_WORK)); }

static void leave_page(void) {
    if (counters != &unshared) munmap((void *)counters, PAGE);
    unshared = (struct counters){0};
    counters = &unshared;
}

int channel_open(const char *address) {
    size_t length = strlen(address);
    if (length + 1 > sizeof supervisor.sun_path) return errno = ENAMETOOLONG, -1;
    memcpy(supervisor.sun_path + 1, address, length); /* the abstract namespace */
    supervisor_size = length ? (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length) : 0;
    static int registered;
    leave_page();
    return !registered++ && pthread_atfork(NULL, NULL, leave_page) ? -1 : 0;
}

void channel_close(void) {
    supervisor_size = 0;
    leave_page();
}

static void attach(struct msghdr *packet, int type, const void *data, size_t size) {
    struct cmsghdr *header = (struct cmsghdr *)((char *)packet->msg_control + packet->msg_controllen);
    *header = (struct cmsghdr){CMSG_LEN(size), SOL_SOCKET, type};
    memcpy(CMSG_DATA(header), data, size);
    packet->msg_controllen += CMSG_SPACE(size);
}

static int send_on(int connection, const char *message, int fd) {
    /* Anyone may take an abstract name once its owner has died. */
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) || (peer.uid != geteuid() && peer.uid != 0))
        return errno = ECONNREFUSED, -1;
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof fd) + CMSG_SPACE(sizeof peer)];
    } control = {.room = {0}};
    struct iovec text = {(void *)message, strlen(message)};
    struct msghdr packet = {.msg_iov = &text, .msg_iovlen = 1, .msg_control = &control};
    if (fd >= 0) attach(&packet, SCM_RIGHTS, &fd, sizeof fd);
    /* gVisor before 2025 names the caller as its own peer, so there the supervisor must be told who we are. */
    if (peer.pid == getpid()) attach(&packet, SCM_CREDENTIALS, &peer, sizeof peer);
    return sendmsg(connection, &packet, MSG_NOSIGNAL) < 0 ? -1 : 0;
}

static int send_to(const struct sockaddr_un *name, socklen_t size, const char *message, int fd) {
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connection < 0) return -1;
    int result = connect(connection, (struct sockaddr *)name, size) ? -1 : send_on(connection, message, fd);
    int error = errno;
    close(connection);
    errno = error;
    return result;
}

int channel_send(const char *message, int fd) {
    if (fd < 0 && leak_test_is_on() && !strchr(message, '\n')) leak_test_log_write(message);
    if (!supervisor_size) return errno = ECONNREFUSED, -1;
    return send_to(&supervisor, supervisor_size, message, fd);
}

int channel_send_to(const char *address, const char *message) {
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    size_t length = strnlen(address, sizeof name.sun_path - 1);
    memcpy(name.sun_path + 1, address, length);
    return send_to(&name, (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length), message, -1);
}

int channel_introduce(void) {
    int fd = memory_file("caulk-counters");
    if (fd < 0) return -1;
    void *page = ftruncate(fd, PAGE) ? MAP_FAILED : mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    char hello[64];
    const char *version = Py_GetVersion(); /* a wheel may have been built with another patch release */
    snprintf(hello, sizeof hello, "hello %.*s", (int)strcspn(version, " "), version);
    int result = page == MAP_FAILED ? -1 : channel_send(hello, fd), error = errno;
    if (page != MAP_FAILED) counters = page;
    close(fd);
    errno = error;
    return result;
}
