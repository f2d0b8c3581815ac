/* Walks the items of a long container in the order of their addresses, if its own order leaps all over the heap, as
 * after a shuffle. Each such item would cost a wait for memory, and so would each thing that it holds.
 *
 * An item is put off by setting its bit in a map of its region. One container at a time does that. */
#include "walk.h"

#define REGION_BITS 18
#define GRAIN 16 /* bytes: how Python's allocator aligns objects */
#define RECENT_REGIONS 8192
#define FAR_APART 65536 /* bytes */

struct region {
    uintptr_t start;
    int has_items;
    uint64_t items[(1 << REGION_BITS) / GRAIN / 64];
};
static struct vector regions;
static struct map region_numbers; /* counted from 1 */
static struct {
    uintptr_t key;
    uint64_t number;
} recent[RECENT_REGIONS];
static const void *user; /* the container whose items are in the maps */

void scattered_begin(void) { user = NULL; }

static struct region *region_of(uintptr_t address) {
    uintptr_t key = (address >> REGION_BITS) + 1;
    __typeof__(*recent) *known = &recent[key % RECENT_REGIONS];
    if (UNLIKELY(known->key != key)) {
        uint64_t *number = map_at(&region_numbers, key);
        if (!*number) ADD(regions, struct region)->start = (key - 1) << REGION_BITS, *number = regions.count;
        known->key = key, known->number = *number;
    }
    return AT(regions, struct region, known->number - 1);
}

/* Whether most of the items lie far from the one before. In a ring that has turned over, a few do. */
static int is_scattered(PyObject *const *items, size_t count) {
    size_t leaps = 0, pairs = 0;
    for (size_t index = 1; index < count; index += 8, pairs++)
        leaps += Py_ABS((intptr_t)items[index] - (intptr_t)items[index - 1]) > FAR_APART;
    return 4 * leaps > 3 * pairs;
}

int put_off_if_scattered(const void *container, PyObject *const *items, size_t count, uint32_t node) {
    if ((user && user != container) || finding_retainers || !is_scattered(items, count)) return 0;
    if (!regions.count) memset(recent, 0, sizeof recent);
    user = container;
    for (size_t index = 0; index < count; index++) {
        uintptr_t address = (uintptr_t)items[index];
        struct region *region = address && address % GRAIN == 0 ? region_of(address) : NULL;
        size_t bit = address % (1 << REGION_BITS) / GRAIN;
        if (region && !(region->items[bit / 64] >> bit % 64 & 1))
            region->items[bit / 64] |= 1ull << bit % 64, region->has_items = 1;
        else reach(items[index], node, (struct label){ITEMS}); /* a static object, or one that is there twice */
    }
    return 1;
}

void reach_those_put_off(const void *container, uint32_t node) {
    if (user != container) return;
    PyObject *batch[2 * BATCH];
    size_t count = 0;
    for (struct region *region = AT(regions, struct region, 0); region < AT(regions, struct region, regions.count);
         region++) {
        for (size_t word = 0; region->has_items && word < Py_ARRAY_LENGTH(region->items); word++) {
            for (uint64_t bits = region->items[word]; bits; bits &= bits - 1)
                batch[count++] = (PyObject *)(region->start + (64 * word + (size_t)__builtin_ctzll(bits)) * GRAIN);
            region->items[word] = 0;
            if (count >= BATCH) reach_in_order(batch, count, node), count = 0;
        }
        region->has_items = 0;
    }
    reach_in_order(batch, count, node);
    user = NULL;
}
