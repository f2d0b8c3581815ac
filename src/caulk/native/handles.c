/* Which line opened each descriptor, thread and /dev/shm segment. An entry may be stale, so a census believes it only
 * if the kernel still has the same thing. The tables are guarded by the sampler's lock, but for the threads'. */
#include "census.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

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

struct vector openings;
static struct map opening_numbers, segments_seen;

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

static void count_opening(char what, uint32_t stack, int64_t bytes) {
    uint64_t *number = map_at(&opening_numbers, (uint64_t)stack << 8 | (uint8_t)what);
    if (!*number) {
        *ADD(openings, struct opening) = (struct opening){what, stack};
        *number = openings.count;
    }
    AT(openings, struct opening, *number - 1)->count++;
    AT(openings, struct opening, *number - 1)->bytes += bytes;
}

static void count_segment(uint32_t stack, const struct stat *status) {
    if (!(*map_at(&segments_seen, status->st_ino | 1ull << 63))++) count_opening('s', stack, 512 * status->st_blocks);
}

/* The numbers that name a folder's entries. opendir() would allocate. */
static void list_numbers(const char *folder, struct vector *into) {
    _Alignas(struct dirent64) char entries[4096];
    int fd = listing_open(folder);
    for (long size; fd >= 0 && (size = syscall(SYS_getdents64, fd, entries, sizeof entries)) > 0;)
        for (char *entry = entries; entry < entries + size; entry += ((struct dirent64 *)entry)->d_reclen)
            if (Py_ISDIGIT(((struct dirent64 *)entry)->d_name[0]))
                *ADD(*into, int) = atoi(((struct dirent64 *)entry)->d_name);
    listing_close();
}

void count_openings(void) {
    static struct vector ids, fds;
    struct stat status, shm = {0};
    sampler->lock();
    drop_unlinked_segments();
    sampler->unlock();
    for (size_t index = 0; index < segment_count; index++) {
        sampler->lock(); /* not across a count, which may jump out */
        struct segment segment = segments[index];
        sampler->unlock();
        if (find_segment(&segment, &status)) count_segment(segment.stack, &status);
    }
    stat("/dev/shm", &shm);
    list_numbers("/proc/self/fd", &fds);
    for (size_t index = 0; index < fds.count; index++) {
        int fd = *AT(fds, int, index);
        if (fstat(fd, &status)) continue;
        int known = fd < MOST_DESCRIPTORS && descriptors[fd].inode == (uint32_t)status.st_ino;
        uint32_t stack = known ? descriptors[fd].stack : STACK_FRAMELESS;
        count_opening('d', stack, 0);
        if (status.st_dev == shm.st_dev && S_ISREG(status.st_mode) && !status.st_nlink) count_segment(stack, &status);
    }
    list_numbers("/proc/self/task", &ids);
    for (size_t index = 0; index < ids.count; index++) {
        int id = *AT(ids, int, index);
        count_opening('t', threads[id % THREAD_SLOTS].id == id ? threads[id % THREAD_SLOTS].stack : STACK_FRAMELESS, 0);
    }
}
