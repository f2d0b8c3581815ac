/* What the parts of the walk share. It reads objects' memory directly and changes no reference count.
 *
 * This file and walk.c give each new object a node and a place in the queue, expand.c finds what an object holds,
 * lookahead.c has memory fetched before the others need it, and scattered.c puts shuffled items in order. */
#ifndef CAULK_WALK_H
#define CAULK_WALK_H

#include "census.h"

#pragma GCC visibility push(hidden)

#define NOTABLE_ATOM 4096
#define DEEPEST_RECURSION 16
#define OBJECTS_WITH_NUMBERS 16 /* the numbers of a node's first objects are noted */

struct visit {
    PyObject *object;
    uint32_t node;
    uint8_t flat;  /* whatever it leads to is charged to this same node */
    uint8_t owner; /* the node stands for this object, and not for one that led to it */
};

/* The state of the expansion in progress. */
extern struct expansion {
    int flat, eager, depth;
} expansion;

/* walk.c */
int is_library_code(PyObject *, const struct type *, uint32_t from);
void enter_special(PyObject *, uint32_t from, const struct label *); /* the rest of `reach`, if it is not ordinary */
void enqueue(struct visit);

/* expand.c */
void expand(struct visit, const struct type *);
void reach_in_order(PyObject *const *items, size_t count, uint32_t node);

/* scattered.c. A container that has offered items must call reach_those_put_off at its end. */
void scattered_begin(void);
int put_off_if_scattered(const void *container, PyObject *const *items, size_t count, uint32_t node);
void reach_those_put_off(const void *container, uint32_t node);

/* lookahead.c: hints, which change no result. */
#define BATCH 64
#define FEWEST_FETCHED 8 /* items; those of a smaller container came with its own batch */
struct batch {           /* of pointers to objects, which may be NULL; only the first BATCH count */
    PyObject *const *first;
    size_t count, words; /* words from one pointer to the next */
};
void fetch_objects(struct batch);
void fetch_visits(const struct visit *, size_t count); /* with their nodes, and what they refer to */
void fetch_items(struct batch);                        /* as far as the expansion in progress will read them */
void fetch_namespaces(struct batch modules);

ALWAYS_INLINE size_t size_of(PyObject *object, const struct type *type) {
    if (type->size) return type->size;
    return PyTuple_CheckExact(object)  ? tuple_size(object)
           : PyLong_CheckExact(object) ? int_size(object)
                                       : object_size(object);
}

/* Counts an object at its node, which is that of its referrer if it is not worth one of its own. */
ALWAYS_INLINE struct visit place(PyObject *object, const struct type *type, size_t size, uint32_t from,
                                 const struct label *label) {
    int flat = expansion.flat || (UNLIKELY(type->is_code) && is_library_code(object, type, from));
    int minor = type->kind == ATOM && !type->opaque && size < NOTABLE_ATOM && label->edge != ITEMS;
    if (flat || minor || label->edge == SAME) return (struct visit){object, from, (uint8_t)flat, 0};
    uint32_t index =
        label->edge == INSIDE
            ? recent_path_child(from, &(struct label){INSIDE, .text = Py_TYPE(object)->tp_name}, type->name)
            : recent_path_child(from, label, type->name);
    struct node *node = NODE(index);
    int is_shared = Py_REFCNT(object) > 1;
    node->shared += is_shared;
    if (UNLIKELY(node->objects++ == 0)) node->address = (uintptr_t)object, node->first_type = Py_TYPE(object);
    else if (is_shared && !NODE(from)->module_of_library) note_shared(index, object);
    return (struct visit){object, index, 0, 1};
}

ALWAYS_INLINE void expand_or_queue(struct visit visit, const struct type *type) {
    /* An item with one reference has no shorter path, so it need not wait in the queue. */
    if (((expansion.eager && Py_REFCNT(visit.object) == 1) || type->kind == NDARRAY) &&
        expansion.depth < DEEPEST_RECURSION)
        return expand(visit, type);
    enqueue(visit);
}

/* `reach`, for the loops that meet most objects. With a constant label, most of it falls away. */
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
    const struct type *type = recent_type_of(object);
    size_t size = size_of(object, type);
    if (type->is_leaf && label.edge != ITEMS && size < NOTABLE_ATOM)
        return charge_in(chunk, from, object, size, type->recycled ? RECYCLED : OWN);
    if (UNLIKELY(!type->is_ordinary || (closed_count && type->kind == PLAIN && closed_by(object)))) {
        struct label copy = label; /* so that only this way out has to put it in memory */
        return enter_special(object, from, &copy);
    }
    struct visit visit = place(object, type, size, from, &label); /* which adds no chunk and asks for no type */
    charge_in(chunk, visit.node, object, size, type->recycled ? RECYCLED : OWN);
    if (type->kind != ATOM) expand_or_queue(visit, type);
}

#pragma GCC visibility pop

#endif
