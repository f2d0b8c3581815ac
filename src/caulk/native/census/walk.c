/* The walk over Python objects: which node each belongs to, and when it is expanded. */
#include "walk.h"

#include "containers.h"

struct expansion expansion;
static struct vector levels[2], postponed;
static int next_level, postponing;
static struct vector runners_objects;
static PyObject *entering; /* the one of those whose turn it is */
static int postponing_runners;

/* Whether a function, a descriptor or the like is a library's. Those are most of a young heap and never a useful name,
 * so they get no nodes. */
int is_library_code(PyObject *object, const struct type *type, uint32_t from) {
    if (finding_retainers && !NODE(from)->module_of_library) return 0;
    if (type->kind != FUNCTION || NODE(from)->module_of_library) return 1;
    return !is_user_file(((PyCodeObject *)((PyFunctionObject *)object)->func_code)->co_filename) &&
           NODE(from)->edge != FRAME;
}

void reach(PyObject *object, uint32_t from, struct label label) { reach_inline(object, from, label); }

void enqueue(struct visit visit) { *ADD(levels[next_level], struct visit) = visit; }

void enter_special(PyObject *object, uint32_t from, const struct label *label) {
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
            if (index % BATCH == 0 && count - index > 1) fetch_visits(visits + index, count - index);
            expand(visits[index], recent_type_of(visits[index].object));
        }
        level->count = 0;
    }
}
