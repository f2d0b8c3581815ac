/* Objects that no root reached. Subtracting their references to each other, as the collector does but in a side
 * table, separates those that something unseen holds (C code, a value stack) from garbage in cycles. */
#include "census.h"

#define MOST_CLOSERS 64

struct vector closers;
PyObject *garbage_start;
int64_t graph_wrappers;

static struct vector unreached;
static struct map inner_references;

/* A library's functions have no nodes, so a reference from inside one is told as a closure with no name. */
void note_closer(uint32_t node, struct label label, int in_library_code) {
    char index_text[16] = "";
    if (in_library_code) label = (struct label){CLOSURE};
    if (label.edge == INDEX) snprintf(index_text, sizeof index_text, "%d", label.index);
    uint32_t name = label.name ? copy_name(label.name) : copy_text(label.text ? label.text : index_text);
    for (size_t index = 0; index < closers.count; index++) {
        struct closer *closer = AT(closers, struct closer, index);
        if (closer->node == node && closer->edge == label.edge && !strcmp(TEXT(closer->name), TEXT(name))) {
            memset(TEXT(name), 0, texts.count - name);
            texts.count = name;
            closer->count++;
            return;
        }
    }
    if (closers.count < MOST_CLOSERS)
        *ADD(closers, struct closer) = (struct closer){node, name, (uint8_t)label.edge, 1};
}

static void collect(PyObject *object) {
    if (was_visited(object)) return;
    if (type_of(object).kind == GRAPH_NODE) graph_wrappers++;
    *ADD(unreached, PyObject *) = object;
    map_at(&inner_references, (uintptr_t)object);
}

static int subtract(PyObject *object, void *unused) {
    uint64_t *count = map_find(&inner_references, (uintptr_t)object);
    if (count) ++*count;
    return 0;
}

static uint32_t root(enum edge edge) {
    uint32_t node = path_child(0, (struct label){edge}, 0);
    NODE(node)->library = NODE(node)->objects = 1;
    return node;
}

/* torch keeps the Python halves of its tensors and graph nodes alive from C++. Their real holder is the graph's. */
static int is_kept_by_its_library(PyObject *object) {
    struct type type = type_of(object);
    return type.kind == TENSOR || type.kind == FOREIGN_TENSOR || type.kind == GRAPH_NODE || type.opaque;
}

/* The detail of the node at which a cycle starts is its class's module, which tells a library's from the user's. */
static void note_module(PyObject *object, uint32_t garbage) {
    PyObject *attributes = Py_TYPE(object)->tp_dict;
    PyObject *module = attributes ? PyDict_GetItemString(attributes, "__module__") : NULL;
    struct node *last = NODE(nodes.count - 1);
    if (module && PyUnicode_CheckExact(module) && last->parent == garbage && last->address == (uintptr_t)object) {
        uint32_t detail = copy_name(module);
        NODE(nodes.count - 1)->detail = detail;
    }
}

void walk_unreached(void) {
    graph_wrappers = 0;
    tracked_each(collect);
    PyObject **objects = (PyObject **)unreached.items;
    for (size_t index = 0; index < unreached.count; index++)
        Py_TYPE(objects[index])->tp_traverse(objects[index], subtract, NULL);

    uint32_t unnamed = root(UNNAMED), garbage = root(GARBAGE);
    for (size_t index = 0; index < unreached.count; index++) {
        PyObject *object = objects[index];
        if (Py_REFCNT(object) <= (Py_ssize_t)*map_find(&inner_references, (uintptr_t)object)) continue;
        if (type_of(object).kind == PLAIN || !is_kept_by_its_library(object)) {
            reach(object, unnamed, (struct label){INSIDE});
        } else if (visit_once(object)) {
            PyObject *attributes = instance_dict(object);
            if (attributes) reach(attributes, unnamed, (struct label){INSIDE});
        }
    }
    walk_queue();

    /* Instances first: a cycle reads best from the object that the user made. */
    for (int instances = 1; instances >= 0; instances--) {
        for (size_t index = 0; index < unreached.count; index++) {
            if (was_visited(objects[index]) ||
                (instances && !(Py_TYPE(objects[index])->tp_flags & Py_TPFLAGS_HEAPTYPE)))
                continue;
            if (instances && type_of(objects[index]).kind != PLAIN) continue;
            garbage_start = objects[index];
            reach(objects[index], garbage, (struct label){INSIDE});
            if (instances) note_module(objects[index], garbage);
            walk_queue();
        }
    }
    garbage_start = NULL;
}
