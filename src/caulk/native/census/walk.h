/* What the parts of the walk share. It reads objects' memory directly and changes no reference count.
 *
 * walk.c gives each new object a node and a place in the queue, expand.c finds what an object holds, and lookahead.c
 * has memory fetched before the others need it. */
#ifndef CAULK_WALK_H
#define CAULK_WALK_H

#include "census.h"

#pragma GCC visibility push(hidden)

#define NOTABLE_ATOM 4096
#define OBJECTS_WITH_NUMBERS 16 /* the numbers of a node's first objects are noted */

struct visit {
    PyObject *object;
    uint32_t node;
    uint8_t flat;  /* whatever it leads to is charged to this same node */
    uint8_t owner; /* the node stands for this object, and not for one that led to it */
};

/* The state of the expansion in progress. */
extern struct expansion {
    uint8_t flat, eager;
    uint16_t depth;
} expansion;

/* walk.c */
void enter(PyObject *, uint32_t from, const struct label *); /* an object that has just been marked as visited */

/* expand.c */
void expand(struct visit, const struct type *);

/* lookahead.c: hints, which change no result. Each stage reads what the stage before it has fetched. */
#define LOOKAHEAD 6 /* objects from one stage to the next */
void fetch_tables(PyObject *);
void fetch_referents(PyObject *);

ALWAYS_INLINE void fetch_lines(const void *start, unsigned lines) {
    for (unsigned line = 0; line < lines; line++) __builtin_prefetch((const void *)((uintptr_t)start + 64 * line));
}

ALWAYS_INLINE void fetch_object(const PyObject *object) {
    __builtin_prefetch(object);
    __builtin_prefetch((const void *)((uintptr_t)object + 48));
}

ALWAYS_INLINE size_t size_of(PyObject *object, const struct type *type) {
    if (type->size) return type->size;
    return PyTuple_CheckExact(object) ? tuple_size(object) : PyLong_CheckExact(object) ? int_size(object) : object_size(object);
}

/* `reach`, for the loops that meet most objects. It makes no call for one that was met before, or for a small atom. */
ALWAYS_INLINE void reach_inline(PyObject *object, uint32_t from, struct label label) {
    if (!object || (UNLIKELY(finding_retainers) && retainers_on_reach(object, from, label))) return;
    if ((label.name || (label.text && label.edge == ATTRIBUTE)) && NODE(from)->objects <= OBJECTS_WITH_NUMBERS &&
        !NODE(from)->module_of_library && !expansion.flat)
        note_number(object, from, label);
    struct chunk *chunk = chunk_of(object, 1);
    if (!visit_once_in(chunk, object)) {
        if (UNLIKELY(object == garbage_start)) note_closer(from, label, expansion.flat);
        else if (!expansion.flat && !NODE(from)->module_of_library && is_marked(chunk->noted, object))
            note_alias(from, object);
        return;
    }
    if (label.edge != ITEMS) { /* an item has a node, however small it is */
        const struct type *type = recent_type_of(object);
        size_t size = type->is_leaf ? size_of(object, type) : SIZE_MAX;
        if (size < NOTABLE_ATOM) return charge_in(chunk, from, object, size, type->recycled ? RECYCLED : OWN);
    }
    struct label kept = label; /* so that only this way out has to put it in memory */
    enter(object, from, &kept);
}

#pragma GCC visibility pop

#endif
