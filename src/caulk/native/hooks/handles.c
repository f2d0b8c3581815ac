/* Which line opened each descriptor, thread and /dev/shm segment. An entry may be stale, so a census believes it only
 * if the kernel still has the same thing. The tables are guarded by the sampler's lock, but for the threads'. */
#include "hooks.h"

#define MOST_DESCRIPTORS 65536
#define THREAD_SLOTS 16384
#define MOST_SEGMENTS 4096

static struct {
    uint32_t stack, inode;
} descriptors[MOST_DESCRIPTORS];
static struct {
    int id;
    uint32_t stack;
} threads[THREAD_SLOTS];
static struct segment {
    uint32_t stack;
    char name[92];
} segments[MOST_SEGMENTS];
static size_t segment_count, segments_kept;

void handles_restart(void) { segment_count = segments_kept = 0; }

void handles_on_thread(int id, uint32_t stack) {
    threads[id % THREAD_SLOTS].stack = stack;
    threads[id % THREAD_SLOTS].id = id;
}

static int find_segment(const struct segment *segment, struct stat *status) {
    char path[128] = "/dev/shm/";
    return !stat(strcat(path, segment->name), status);
}

static void drop_unlinked_segments(void) {
    struct stat status;
    for (size_t index = segment_count; index-- > 0;)
        if (!find_segment(&segments[index], &status)) segments[index] = segments[--segment_count];
    segments_kept = segment_count;
}

void handles_on_open(int fd, const char *segment) {
    uint32_t stack = stack_of_this_thread();
    struct stat status;
    if (fd >= MOST_DESCRIPTORS) cap_reached(CAP_HANDLES);
    if (fd < MOST_DESCRIPTORS && stack != STACK_IMPORT && !fstat(fd, &status))
        descriptors[fd].stack = stack, descriptors[fd].inode = (uint32_t)status.st_ino;
    if (!segment || strlen(segment) >= sizeof segments->name) return;
    if (segment_count >= Py_MIN(2 * segments_kept + 64, MOST_SEGMENTS) && segments_kept < MOST_SEGMENTS * 7 / 8)
        drop_unlinked_segments();
    if (segment_count == MOST_SEGMENTS) return cap_reached(CAP_HANDLES);
    segments[segment_count].stack = stack;
    strcpy(segments[segment_count++].name, segment);
}

void handles_each_segment(void (*visit)(uint32_t stack, const struct stat *)) {
    struct stat status;
    sampler->lock();
    drop_unlinked_segments();
    sampler->unlock();
    for (size_t index = 0; index < segment_count; index++) {
        sampler->lock(); /* not across a visit, which may jump out */
        struct segment segment = segments[index];
        sampler->unlock();
        if (find_segment(&segment, &status)) visit(segment.stack, &status);
    }
}

uint32_t handles_stack_of_descriptor(int fd, const struct stat *status) {
    int is_known = fd < MOST_DESCRIPTORS && descriptors[fd].inode == (uint32_t)status->st_ino;
    return is_known ? descriptors[fd].stack : STACK_FRAMELESS;
}

uint32_t handles_stack_of_thread(int id) {
    return threads[id % THREAD_SLOTS].id == id ? threads[id % THREAD_SLOTS].stack : STACK_FRAMELESS;
}
