/* Resident bytes where mincore calls every page resident, as under gVisor. Only smaps knows better there, and only for
 * whole mappings, into which neighbouring blocks are merged. A NUMA policy keeps a range apart and does nothing on a
 * kernel with one node, so each large block has one for as long as it takes to read smaps. */
#include "census.h"

#include <sys/syscall.h>

#define GRAIN (2 << 20) /* gVisor commits this much at once, so a smaller block is as good as resident */
#define MOST_GAPS 4096
#define MOST_LOOKS 16 /* in one census, at ranges that are no sampled block */
#define MOST_GUESSED 8e6

/* From numaif.h, which comes with libnuma. */
enum { POLICY_BIND = 2, POLICY_INTERLEAVE = 3, OF_ADDRESS = 2, NODES_ALLOWED = 4 };

struct span {
    uintptr_t start, end;
};
/* The mappings that are not all resident, in order. */
static struct gap {
    struct span span;
    int64_t absent;
} gaps[MOST_GAPS];
static size_t gap_count;
static struct vector apart;
static int is_read, looks;
static int64_t guessed; /* bytes that were called resident, and may not be */

void partly_resident_begin(void) { is_read = looks = 0, guessed = 0; }

int sees_resident_pages(void) { return guessed < MOST_GUESSED; }

static struct span pages_of(uintptr_t start, size_t size) {
    uintptr_t page = (uintptr_t)getpagesize();
    return (struct span){start & ~(page - 1), (start + size + page - 1) & ~(page - 1)};
}

static int64_t overlap(struct span one, struct span other) {
    return Py_MAX((int64_t)(Py_MIN(one.end, other.end) - Py_MAX(one.start, other.start)), 0);
}

static int64_t absent_from(const struct mapping *mapping) {
    return mapping->is_file || mapping->is_inaccessible ? 0
                                                        : (int64_t)(mapping->end - mapping->start) - mapping->resident;
}

static void note_gap(const struct mapping *mapping, void *unused) {
    int64_t absent = absent_from(mapping);
    if (absent > 0 && gap_count < MOST_GAPS) gaps[gap_count++] = (struct gap){{mapping->start, mapping->end}, absent};
    else guessed += Py_MAX(absent, 0);
}

static struct gap *first_gap_after(uintptr_t address) {
    size_t low = 0, high = gap_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (gaps[middle].span.end > address) high = middle;
        else low = middle + 1;
    }
    return gaps + low;
}

/* Adds up what a span lacks. `unsure` is what it may lack besides, in mappings that reach well beyond it. */
struct lack {
    struct span span;
    int64_t sure, unsure;
};

static void add_lack(struct lack *lack, struct gap gap) {
    int64_t common = overlap(lack->span, gap.span), beyond = (int64_t)(gap.span.end - gap.span.start) - common;
    if (beyond < LAZY_SIZE) lack->sure += Py_MIN(gap.absent, common);
    else if (common >= GRAIN && gap.absent >= GRAIN) lack->unsure += Py_MIN(gap.absent, common);
}

static void add_lack_of(const struct mapping *mapping, void *lack) {
    add_lack(lack, (struct gap){{mapping->start, mapping->end}, absent_from(mapping)});
}

static struct lack lack_of(struct span span) {
    struct lack lack = {span};
    for (struct gap *gap = first_gap_after(span.start); gap < gaps + gap_count && gap->span.start < span.end; gap++)
        add_lack(&lack, *gap);
    return lack;
}

struct policy {
    int mode;
    unsigned long nodes;
};
struct loan {
    struct span span;
    struct policy own; /* to be put back: OpenBLAS, for one, gives its buffers a policy */
};

static void set_policy(struct span span, struct policy policy) {
    syscall(SYS_mbind, span.start, span.end - span.start, policy.mode, &policy.nodes, 64, 0);
}

static int get_policy(uintptr_t address, int flags, struct policy *policy) {
    return !syscall(SYS_get_mempolicy, &policy->mode, &policy->nodes, 64, address, flags);
}

/* Notes the span's own policy. False on a machine with more nodes, or if its two ends differ. */
static int may_set_apart(struct loan *loan) {
    struct policy allowed = {0}, last = {0};
    return get_policy(0, NODES_ALLOWED, &allowed) && allowed.nodes == 1 &&
           get_policy(loan->span.start, OF_ADDRESS, &loan->own) && get_policy(loan->span.end - 1, OF_ADDRESS, &last) &&
           last.mode == loan->own.mode && last.nodes == loan->own.nodes;
}

static void read_gaps(void) {
    if (is_read) return;
    is_read = 1, gap_count = 0;
    if (!smaps_each(0, note_gap, NULL)) guessed = MOST_GUESSED;
    for (size_t index = 0; index < blocks.count; index++) {
        struct sample *sample = &AT(blocks, struct block, index)->sample;
        struct loan loan = {pages_of(sample->address, sample->size)};
        if (lack_of(loan.span).unsure && may_set_apart(&loan)) *ADD(apart, struct loan) = loan;
    }
    if (!apart.count) return;
    /* Nothing from here on can jump out. Neighbours get different policies. */
    struct loan *loans = AT(apart, struct loan, 0);
    for (size_t index = 0; index < apart.count; index++)
        set_policy(loans[index].span, (struct policy){index % 2 ? POLICY_BIND : POLICY_INTERLEAVE, 1});
    gap_count = 0;
    smaps_each(0, note_gap, NULL);
    for (size_t index = 0; index < apart.count; index++) set_policy(loans[index].span, loans[index].own);
}

int64_t resident_by_mappings(const void *start, size_t size) {
    read_gaps();
    struct lack lack = lack_of(pages_of((uintptr_t)start, size));
    struct loan loan = {lack.span};
    if (lack.unsure && looks < MOST_LOOKS && may_set_apart(&loan)) {
        struct lack afresh = {lack.span};
        looks++;
        set_policy(lack.span, (struct policy){POLICY_BIND, 1});
        if (smaps_each(0, add_lack_of, &afresh)) lack = afresh;
        set_policy(lack.span, loan.own);
    }
    guessed += lack.unsure;
    return Py_MAX((int64_t)(lack.span.end - lack.span.start) - lack.sure, 0);
}

int is_in_filled_part(const void *start, size_t size) {
    read_gaps();
    uintptr_t end = (uintptr_t)start + size;
    struct gap *gap = first_gap_after((uintptr_t)start);
    return gap == gaps + gap_count || end <= gap->span.end - (uintptr_t)gap->absent;
}
