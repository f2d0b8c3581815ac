/* The files whose code is in the process. They are read from /proc/self/maps, since asking the loader takes its lock.
 *
 * An entry is never removed, so a stack can still be named after its library was unloaded. Its fingerprint tells
 * whether it is still what lies at its address. */
#define _GNU_SOURCE
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "unwind.h"

#define PATH_CAPACITY (1 << 19)
#define MOST_SEGMENTS 64
/* The wait after a search, in units of its cost. Generated code is in no file, and would ask again and again. */
#define PATIENCE 10
#define PATIENCE_IN_VAIN 1000

struct object loaded_objects[OBJECT_CAPACITY];
static size_t object_count;
static char paths[PATH_CAPACITY];
static size_t paths_used;

struct mapping {
    uintptr_t start, end, offset, inode;
    int is_code;
    const char *path;
};

/* The file whose mappings are being read. They follow each other, and the first has the file's start. */
static struct file {
    struct mapping parts[MOST_SEGMENTS];
    int count;
    char path[PATH_MAX];
} file;

/* supervisor/symbols/elf.py computes the same of the file. 0 if nothing is there. */
static uint64_t fingerprint_at(uintptr_t start) {
    static uint64_t words[FINGERPRINTED / sizeof(uint64_t)];
    uint64_t hash = 0;
    if (!read_memory(start, words, sizeof words)) return 0;
    for (size_t index = 0; index < sizeof words / sizeof *words; index++) hash = mix(hash ^ words[index]);
    return hash;
}

static const struct object *known_object(uintptr_t code) {
    for (const struct object *object = loaded_objects + object_count; object > loaded_objects;)
        if (object_has(--object, code) && object->fingerprint == fingerprint_at(object->start)) return object;
    return NULL;
}

/* Reads what is mapped from that offset of the file. patchelf may have moved the program headers to its end. */
static int read_file(uintptr_t offset, void *into, size_t size) {
    for (const struct mapping *part = file.parts; part < file.parts + file.count; part++)
        if (offset - part->offset < part->end - part->start &&
            read_memory(part->start + offset - part->offset, into, size))
            return 1;
    return 0;
}

static int read_segments(struct object *object) {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    int loads = 0;
    if (!read_file(0, &header, sizeof header) || memcmp(header.e_ident, ELFMAG, SELFMAG)) return 0;
    for (size_t index = 0; index < header.e_phnum && index < MOST_SEGMENTS; index++) {
        if (!read_file(header.e_phoff + index * sizeof segment, &segment, sizeof segment)) return 0;
        if (segment.p_type == PT_LOAD && !loads++) object->bias = object->start - (segment.p_vaddr - segment.p_offset);
        if (segment.p_type == PT_GNU_EH_FRAME) object->index = segment.p_vaddr;
    }
    if (object->index) object->index += object->bias;
    return loads;
}

/* Adds the file if it has code. Other files are not touched: they may be a device's registers. */
static void finish_file(void) {
    struct object object = {.start = file.parts[0].start, .path = paths + paths_used};
    for (const struct mapping *part = file.parts; part < file.parts + file.count; part++) {
        if (part->is_code && !object.code_start) object.code_start = part->start;
        if (part->is_code) object.code_end = part->end;
    }
    size_t length = strlen(file.path) + 1;
    if (object.code_start && object_count < OBJECT_CAPACITY && paths_used + length <= PATH_CAPACITY &&
        !known_object(object.code_start) && read_segments(&object)) {
        object.fingerprint = fingerprint_at(object.start);
        memcpy(paths + paths_used, file.path, length);
        paths_used += length;
        loaded_objects[object_count++] = object;
    }
    file.count = 0;
}

/* Reads hexadecimal digits, and steps over the character after them. */
static uintptr_t take_number(const char **text) {
    uintptr_t number = 0;
    for (char digit; (digit = **text) && (++*text, (digit >= '0' && digit <= '9') || (digit >= 'a' && digit <= 'f'));)
        number = 16 * number + (uintptr_t)(digit <= '9' ? digit - '0' : digit - 'a' + 10);
    return number;
}

/* A line is "start-end r-xp offset major:minor inode   path". */
static void take_line(const char *line) {
    struct mapping mapping = {.path = strchr(line, '/')};
    if (!mapping.path || !strncmp(mapping.path, "/dev/", 5) != !strncmp(mapping.path, "/dev/shm/", 9)) return;
    mapping.start = take_number(&line), mapping.end = take_number(&line);
    if (mapping.path - line < 5 || strlen(mapping.path) >= sizeof file.path) return;
    mapping.is_code = line[2] == 'x';
    line += 5;
    mapping.offset = take_number(&line), take_number(&line), take_number(&line), mapping.inode = take_number(&line);
    /* In a small file several segments lie in the first page, so an offset of 0 need not be a new beginning. */
    const struct mapping *last = file.count ? &file.parts[file.count - 1] : NULL;
    int goes_on =
        last && mapping.inode == last->inode && !strcmp(mapping.path, file.path) && (mapping.offset || !last->offset);
    if (!goes_on && last) finish_file();
    if (!goes_on && mapping.offset) return;
    if (!goes_on) strcpy(file.path, mapping.path);
    if (file.count < MOST_SEGMENTS) file.parts[file.count++] = mapping;
}

/* These are bare system calls: libc's may be intercepted, and a thread may be cancelled in them. */
static void read_mappings(void) {
    static char text[4 * PATH_MAX];
    long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC), size;
    if (fd < 0) return;
    for (size_t kept = 0; (size = syscall(SYS_read, fd, text + kept, sizeof text - kept)) > 0;) {
        char *line = text, *end = text + kept + size;
        for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1)
            *newline = 0, take_line(line);
        memmove(text, line, kept = (size_t)(end - line));
    }
    syscall(SYS_close, fd);
    if (file.count) finish_file();
}

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

const struct object *object_around(uintptr_t code) {
    static double search_due;
    const struct object *found = known_object(code);
    if (found || seconds_on(CLOCK_MONOTONIC) < search_due) return found;
    double began = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    read_mappings();
    found = known_object(code);
    double cost = seconds_on(CLOCK_THREAD_CPUTIME_ID) - began;
    search_due = seconds_on(CLOCK_MONOTONIC) + (found ? PATIENCE : PATIENCE_IN_VAIN) * cost;
    return found;
}
