/* The walk over Python objects: which node each belongs to, and when it is expanded. */
#include "walk.h"

#include "containers.h"

#define DEEPEST_RECURSION 16

struct expansion expansion;
static struct vector levels[2], postponed;
static int next_level, postponing;
static struct vector runners_objects;
static PyObject *entering; /* the one of those whose turn it is */
static int postponing_runners;

/* Whether it is a library's function, a descriptor or the like. Those are most of a young heap and never a useful name,
 * so they get no nodes. */
static int is_library_code(PyObject *object, const struct type *type, uint32_t from) {
    if (!type->is_code || (finding_retainers && !NODE(from)->module_of_library)) return 0;
    if (type->kind != FUNCTION || NODE(from)->module_of_library) return 1;
    return !is_user_file(((PyCodeObject *)((PyFunctionObject *)object)->func_code)->co_filename) &&
           NODE(from)->edge != FRAME;
}

void reach(PyObject *object, uint32_t from, struct label label) { reach_inline(object, from, label); }

/* Counts an object at its node, which is that of its referrer if it is not worth one of its own. */
ALWAYS_INLINE struct visit place(PyObject *object, const struct type *type, size_t size, uint32_t from,
                                 const struct label *label) {
    int flat = expansion.flat || is_library_code(object, type, from);
    int minor = type->kind == ATOM && !type->opaque && size < NOTABLE_ATOM && label->edge != ITEMS;
    if (flat || minor || label->edge == SAME) return (struct visit){object, from, (uint8_t)flat, 0};
    uint32_t index = label->edge == INSIDE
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
    *ADD(levels[next_level], struct visit) = visit;
}

static __attribute__((noinline)) void enter_special(PyObject *object, uint32_t from, const struct label *label) {
    struct type type = type_of(object);
    if (type.kind == TYPE && is_left_to_its_library(object)) return unvisit(object);
    if (UNLIKELY(type.is_runners) && postponing_runners && object != entering) {
        *ADD(runners_objects, PyObject *) = object;
        return unvisit(object);
    }
    size_t size = object_size(object);
    if (type.kind == CELL && !(PyCell_GET(object) && PyCell_Check(PyCell_GET(object)))) { /* a chain must queue */
        charge(from, object, size, RECYCLED);
        return reach(PyCell_GET(object), from, *label);
    }
    if (type.kind == LRU_LINK && Py_TYPE(object)->tp_basicsize == sizeof(struct lru_link)) {
        charge(from, object, size, OWN);
        return reach(((struct lru_link *)object)->result, from, *label);
    }
    struct visit visit = place(object, &type, size, from, label);
    if (type.opaque && !visit.flat && NODE(visit.node)->opaque++ == 0) NODE(visit.node)->opaque_type = type.name;
    charge(visit.node, object, size, type.recycled ? RECYCLED : OWN);
    if (type.in_c && !visit.flat) follow_pointers(visit.node, object);
    const uint64_t *closed_at = type.kind == PLAIN ? closed_by(object) : NULL;
    NODE(visit.node)->handles += type.is_handle;
    NODE(visit.node)->envs += type.is_env && !closed_at;
    if (type.kind == ATOM) return;
    if (UNLIKELY(closed_at) && visit.owner) {
        NODE(visit.node)->closed++, NODE(visit.node)->closed_by = (int64_t)*closed_at;
        if (postponing) {
            *ADD(postponed, struct visit) = visit;
            return;
        }
    }
    expand_or_queue(visit, &type);
}

void enter(PyObject *object, uint32_t from, const struct label *label) {
    const struct type *type = recent_type_of(object);
    if (UNLIKELY(!type->is_ordinary || (closed_count && type->kind == PLAIN && closed_by(object))))
        return enter_special(object, from, label);
    size_t size = size_of(object, type);
    struct visit visit = place(object, type, size, from, label);
    charge_in(chunk_of(object, 1), visit.node, object, size, type->recycled ? RECYCLED : OWN);
    if (type->kind != ATOM) expand_or_queue(visit, type);
}

void postpone_closed(void) { postponing = 1; }

void walk_closed(void) {
    postponing = 0;
    for (size_t index = 0; index < postponed.count; index++)
        *ADD(levels[next_level], struct visit) = *AT(postponed, struct visit, index);
    walk_queue();
}

void postpone_runners(int value) { postponing_runners = value, entering = NULL; }

/* Walks the objects that postpone_runners put off. A test runner's objects lead everywhere. Walked last, they are
 * charged only with what nothing else holds. workflows/leak_test/runner_memory.py has the root's name. */
void walk_runners(void) {
    if (runners_objects.count) {
        uint32_t root = path_child(0, (struct label){MODULE, .text = "the test runner"}, 0);
        NODE(root)->library = NODE(root)->module_of_library = NODE(root)->keep = NODE(root)->objects = 1;
        for (size_t index = 0; index < runners_objects.count; index++) {
            entering = *AT(runners_objects, PyObject *, index);
            if (!was_visited(entering)) reach(entering, root, (struct label){INSIDE});
            entering = NULL;
            walk_queue();
        }
    }
    postpone_runners(0);
}

void walk_queue(void) {
    expansion = (struct expansion){0};
    while (levels[next_level].count) {
        struct vector *level = &levels[next_level];
        const struct visit *visits = AT(*level, struct visit, 0);
        next_level ^= 1;
        for (size_t index = 0, count = level->count; index < count; index++) {
            if (index + 3 * LOOKAHEAD < count) {
                fetch_object(visits[index + 3 * LOOKAHEAD].object);
                __builtin_prefetch(&NODE(visits[index + LOOKAHEAD].node)->bytes);
                __builtin_prefetch(NODE(visits[index + LOOKAHEAD].node));
                fetch_tables(visits[index + 2 * LOOKAHEAD].object);
                fetch_referents(visits[index + LOOKAHEAD].object);
            }
            expand(visits[index], recent_type_of(visits[index].object));
        }
        level->count = 0;
    }
}
