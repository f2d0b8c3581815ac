/* Counts the descriptors, threads and /dev/shm segments that are open now, by the line that opened them. */
#include "census.h"

#include <dirent.h>
#include <sys/syscall.h>

struct vector openings;
static struct map opening_numbers, segments_seen;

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
    handles_each_segment(count_segment);
    stat("/dev/shm", &shm);
    list_numbers("/proc/self/fd", &fds);
    for (size_t index = 0; index < fds.count; index++) {
        int fd = *AT(fds, int, index);
        if (fstat(fd, &status)) continue;
        uint32_t stack = handles_stack_of_descriptor(fd, &status);
        count_opening('d', stack, 0);
        if (status.st_dev == shm.st_dev && S_ISREG(status.st_mode) && !status.st_nlink) count_segment(stack, &status);
    }
    list_numbers("/proc/self/task", &ids);
    for (size_t index = 0; index < ids.count; index++) {
        int id = *AT(ids, int, index);
        count_opening('t', handles_stack_of_thread(id), 0);
    }
}
