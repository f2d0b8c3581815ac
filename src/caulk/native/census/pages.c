/* What the kernel knows: which pages are really there, and which are a file's. */
#include "census.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

/* PAGEMAP_SCAN (Linux 6.7), written out because the build machine's headers may be older than the kernel. */
struct scan {
    uint64_t size, flags, start, end, walk_end, regions, region_count, max_pages, inverted, required, any_of, returned;
};
struct region {
    uint64_t start, end, categories;
};
#define SCAN_PAGES _IOWR('f', 16, struct scan)
enum { PRESENT = 8, SWAPPED = 16, SHARED_ZERO_PAGE = 32 };

static int pagemap = -1, listing = -1, ranges_read;
static uintptr_t page;
static struct vector file_ranges, code_ranges, contents;

void pages_begin(void) {
    page = (uintptr_t)getpagesize();
    pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    ranges_read = 0;
    partly_resident_begin();
}

int listing_open(const char *path) { return listing = open(path, O_RDONLY | O_CLOEXEC); }

void listing_close(void) {
    if (listing >= 0) close(listing);
    listing = -1;
}

void pages_end(void) {
    if (pagemap >= 0) close(pagemap);
    pagemap = -1;
    listing_close();
}

static int64_t scan_pages(uintptr_t start, uintptr_t end) {
    struct region regions[128];
    int64_t total = 0;
    while (start < end) {
        struct scan request = {
            sizeof request,    0, start, end, 0, (uintptr_t)regions, 128, 0, SHARED_ZERO_PAGE, SHARED_ZERO_PAGE,
            PRESENT | SWAPPED, 0};
        int found = ioctl(pagemap, SCAN_PAGES, &request);
        if (found < 0 || request.walk_end <= start) return -1;
        for (int index = 0; index < found; index++) total += (int64_t)(regions[index].end - regions[index].start);
        start = found && regions[found - 1].end > request.walk_end ? regions[found - 1].end : request.walk_end;
    }
    return total;
}

/* The resident bytes of a range, by mincore. It is an upper bound, which also counts zero pages that were only read. */
static int64_t count_in_core(uintptr_t start, uintptr_t end) {
    unsigned char flags[4096];
    int64_t total = 0;
    while (start < end) {
        size_t pages = Py_MIN((end - start) / page, sizeof flags);
        if (mincore((void *)start, pages * page, flags))
            return errno == ENOMEM ? total : total + (int64_t)(end - start);
        for (size_t index = 0; index < pages; index++) total += (int64_t)page * (flags[index] & 1);
        start += pages * page;
    }
    return total;
}

/* Whether mincore knows that a page which was never touched is not there. */
static int mincore_works(void) {
    static int answer = -1;
    if (answer >= 0) return answer;
    unsigned char flag = 1;
    void *untouched = mmap(NULL, page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (untouched == MAP_FAILED) return 1;
    answer = !mincore(untouched, page, &flag) && !(flag & 1);
    munmap(untouched, page);
    return answer;
}

size_t resident_bytes(const void *start, size_t size) {
    uintptr_t low = (uintptr_t)start & ~(page - 1), high = ((uintptr_t)start + size + page - 1) & ~(page - 1);
    int64_t bytes = pagemap >= 0 ? scan_pages(low, high) : -1;
    if (bytes < 0) {
        if (errno == ENOTTY || errno == EINVAL) pages_end();
        bytes = mincore_works() ? count_in_core(low, high) : resident_by_mappings(start, size);
    }
    return Py_MIN((size_t)bytes, size);
}

int is_all_resident(const void *start, size_t size) {
    return resident_bytes(start, size) == size && (pagemap >= 0 || mincore_works() || is_in_filled_part(start, size));
}

static char *read_whole(const char *path) {
    enum { STEP = 16384 };
    size_t start = contents.count;
    for (listing_open(path); listing >= 0;) {
        ssize_t size = read(listing, vector_add(&contents, STEP, 1), STEP);
        contents.count -= STEP - (size_t)Py_MAX(size, 0);
        if (size <= 0) listing_close();
    }
    *ADD(contents, char) = 0;
    return contents.items + start;
}

/* Lists the mapped files and the generated code, once in a census. */
static void read_ranges(void) {
    if (ranges_read++) return;
    char *rest, *line = strtok_r(read_whole("/proc/self/maps"), "\n", &rest);
    for (; line; line = strtok_r(NULL, "\n", &rest)) {
        char *path = strchr(line, '/'), *next;
        struct region range = {.start = strtoull(line, &next, 16)};
        range.end = strtoull(next + 1, &next, 16);
        if (path && strncmp(path, "/dev/", 5) && strncmp(path, "/memfd:", 7) && strncmp(path, "/SYSV", 5))
            *ADD(file_ranges, struct region) = range;
        else if (!strncmp(next, " rwx", 4) || !strncmp(next, " r-x", 4)) *ADD(code_ranges, struct region) = range;
    }
}

static int is_in(const struct vector *ranges, const void *address) {
    read_ranges();
    for (size_t low = 0, high = ranges->count; low < high;) { /* the kernel lists them in order */
        size_t middle = (low + high) / 2;
        struct region *range = AT(*ranges, struct region, middle);
        if ((uintptr_t)address < range->start) high = middle;
        else if ((uintptr_t)address >= range->end) low = middle + 1;
        else return 1;
    }
    return 0;
}

/* Whether an address lies in a mapped file. Those pages are cache that the kernel can drop, so they are not the
 * program's memory. */
int is_mapped_file(const void *address) { return is_in(&file_ranges, address); }

int is_generated_code(const void *address) { return is_in(&code_ranges, address); }
