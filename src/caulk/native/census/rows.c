/* Looks at a few runs of consecutive rows in each large buffer, for supervisor/repeats.py. A row is cut into planes
 * along its short axes (env, stack, colour), and only each plane's hash leaves the process. */
#include "census.h"

#include <math.h>

#define RUN 24
#define FIRST_RUN 16 /* runs start at this row, and at each fourfold of it */
#define MOST_RUNS 3
#define LEAST_TABLE (8 << 20)
#define LEAST_ITEM 1024
#define SHORT_AXIS 16
#define LEAST_PLANE 64
#define MOST_PLANES 256
#define LARGEST_ROW (1 << 22) /* elements */
#define BUDGET 24000000       /* elements in one census, some 50 ms */

struct vector rows, plane_hashes;
static int64_t budget;

void rows_begin(int wanted) { budget = wanted ? BUDGET : 0; }

static int in_a_run(int64_t index) {
    int64_t start = FIRST_RUN;
    while (4 * start <= index) start *= 4;
    return index >= start && index < start + RUN && start < 1 << 16;
}

int rows_wanted(uint32_t node, size_t size) {
    if (budget <= 0 || NODE(node)->library || size < LEAST_ITEM) return 0;
    int64_t index = NODE(node)->arrays++;
    return size >= LEAST_TABLE ? index < 4 : in_a_run(index);
}

/* The usual ways to turn a byte into a float, undone: as it is, from 0 to 1, and centred in two ways. */
static const double scales[][2] = {{1, 0}, {255, 0}, {255, 127.5}, {127.5, 127.5}};

static int scales_that_fit(double value, int candidates) {
    for (int index = 0; index < 4; index++) {
        if (!(candidates >> index & 1)) continue;
        double byte = value * scales[index][0] + scales[index][1];
        if (!(byte > -0.5 && byte < 255.5) || fabs(byte - (int)(byte + 0.5)) > 1e-4) candidates &= ~(1 << index);
    }
    return candidates;
}

struct reading {
    uint64_t hash, any_bits;
    int byte_scales;
};

static void read_plane(const struct table *plane, int axis, const char *data, struct reading *reading) {
    if (axis + 1 < plane->rank) {
        for (Py_ssize_t index = 0; index < plane->shape[axis]; index++)
            read_plane(plane, axis + 1, data + index * plane->strides[axis], reading);
        return;
    }
    struct reading now = *reading;
    uint64_t previous = 1;
    for (Py_ssize_t index = 0; index < plane->shape[axis]; index++, data += plane->strides[axis]) {
        union {
            uint64_t bits;
            double wide;
            float narrow;
        } value = {0};
        if (plane->item_size == 1) memcpy(&value, data, 1);
        else if (plane->item_size == 2) memcpy(&value, data, 2);
        else if (plane->item_size == 4) memcpy(&value, data, 4);
        else memcpy(&value, data, 8);
        now.hash = (now.hash << 5 | now.hash >> 59) * 33 + value.bits;
        now.any_bits |= value.bits;
        if (now.byte_scales && value.bits != previous)
            now.byte_scales = scales_that_fit(plane->item_size == 4 ? value.narrow : value.wide, now.byte_scales);
        previous = value.bits;
    }
    now.hash = mix(now.hash);
    *reading = now;
}

static void remove_axis(struct table *table, int axis) {
    for (table->rank--; axis < table->rank; axis++)
        table->shape[axis] = table->shape[axis + 1], table->strides[axis] = table->strides[axis + 1];
}

/* Notes the hashes of a row's planes. False if the row is blank, and then nothing is noted. */
static int read_row(uint32_t node, const void *column, int64_t index, struct table plane) {
    struct table cuts = {0};
    int64_t elements = 1, planes = 1;
    for (int axis = 0; axis < plane.rank; axis++) elements *= plane.shape[axis];
    if (plane.rank < 1 || elements > LARGEST_ROW || budget <= 0) return 0;
    budget -= elements;
    while (plane.rank > 1) {
        int shortest = 0;
        for (int axis = 1; axis < plane.rank; axis++)
            if (plane.shape[axis] < plane.shape[shortest]) shortest = axis;
        Py_ssize_t length = plane.shape[shortest];
        if (length > 1 && (length > SHORT_AXIS || planes * length > MOST_PLANES)) break;
        if (length > 1 && elements / planes / length < LEAST_PLANE) break;
        cuts.shape[cuts.rank] = length, cuts.strides[cuts.rank++] = plane.strides[shortest];
        planes *= length;
        remove_axis(&plane, shortest);
    }
    struct reading reading = {.byte_scales = plane.is_float && plane.item_size >= 4 ? 15 : 0};
    size_t first = plane_hashes.count;
    for (int64_t number = 0; number < planes; number++) {
        const char *data = plane.data;
        for (int64_t axis = 0, rest = number; axis < cuts.rank; rest /= cuts.shape[axis++])
            data += rest % cuts.shape[axis] * cuts.strides[axis];
        reading.hash = 0;
        read_plane(&plane, 0, data, &reading);
        *ADD(plane_hashes, uint64_t) = reading.hash;
    }
    if (!reading.any_bits) return plane_hashes.count = first, 0;
    *ADD(rows, struct row) =
        (struct row){node, (uintptr_t)column, index, elements, planes, first, plane.item_size, reading.byte_scales};
    return 1;
}

/* Whether all of a row is in memory. Reading a page of shared memory, or of a file, would bring it in. */
static int is_resident(const struct table *row) {
    size_t extent = (size_t)row->item_size;
    for (int axis = 0; axis < row->rank; axis++) extent += (size_t)((row->shape[axis] - 1) * row->strides[axis]);
    return is_all_resident(row->data, extent);
}

static void read_table(uint32_t node, struct table table) {
    int time_axis = table.shape[0] < 4 * FIRST_RUN; /* (envs, steps, ...) */
    if (table.rank < 2 + time_axis || (!block_around(table.data) && is_mapped_file(table.data))) return;
    struct table row = table;
    remove_axis(&row, time_axis);
    int64_t start = FIRST_RUN;
    while (4 * start + RUN <= table.shape[time_axis]) start *= 4;
    for (int runs = 0; start >= FIRST_RUN && start + RUN <= table.shape[time_axis] && runs < MOST_RUNS; start /= 4) {
        int64_t index = start + RUN - 1; /* backwards, so that a run that is not written yet costs one row */
        for (; index >= start; index--) {
            row.data = table.data + index * table.strides[time_axis];
            struct table probed = row;
            if (time_axis) remove_axis(&probed, 0);
            if (!is_resident(&probed) || !read_row(node, table.data, index, row)) break;
        }
        runs += index < start;
    }
}

void rows_read(uint32_t node, struct table table) {
    size_t size = (size_t)table.item_size;
    if (table.rank < 1 || !(size == 1 || size == 2 || size == 4 || size == 8)) return;
    for (int axis = 0; axis < table.rank; axis++) {
        if (table.shape[axis] < 1 || table.strides[axis] < (table.shape[axis] > 1)) return; /* reversed, or broadcast */
        size *= (size_t)table.shape[axis];
    }
    if (size > table.buffer_size) return; /* overlapping windows repeat, but cost nothing */
    if (size >= LEAST_TABLE) return read_table(node, table);
    /* Items may be views of one array. If they overlap, their repeats cost nothing either. */
    uintptr_t start = (uintptr_t)table.data, last = NODE(node)->last_row;
    NODE(node)->last_row = start;
    if ((start > last ? start - last : last - start) < size) return;
    if (!table.foreign || is_resident(&table)) read_row(node, NULL, NODE(node)->arrays - 1, table);
}
