/* The closed envs and collectors of hooks/closed.c, in a table that the walk can consult without allocating. */
#include "census.h"

size_t closed_count;
static struct map stacks_by_address;

static void add(PyObject *object, uint32_t stack) { *map_at(&stacks_by_address, (uintptr_t)object) = stack; }

void closed_begin(void) {
    closed_each(add);
    closed_count = stacks_by_address.used;
}

const uint64_t *closed_by(PyObject *object) { return map_find(&stacks_by_address, (uintptr_t)object); }
