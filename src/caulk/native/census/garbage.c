/* Objects that no root reached. Subtracting their references to each other, as the collector does but in a side
 * table, separates those that something unseen holds (C code, a value stack) from garbage in cycles. */
#include "walk.h"

#define MOST_CLOSERS 64
#define MOST_RECURSIONS 64

struct vector closers, recursions;
PyObject *garbage_start;

static struct vector unreached, unreached_functions;
/* An unreached object's tally is 1 more than its references that do not come from the others. If those do not fit, it
 * is MANY, and they are counted here. */
static struct map many_references;
#define MANY UINT8_MAX

static void forget_last_text(uint32_t text) {
    memset(TEXT(text), 0, texts.count - text);
    texts.count = text;
}

/* Counts an edge that closes a cycle. A library's functions have no nodes, so a reference from inside one is told as a
 * closure with no name. */
void note_closer(uint32_t node, struct label label, int in_library_code) {
    if (in_library_code) label = (struct label){CLOSURE};
    for (size_t index = 0; index < closers.count; index++) {
        struct closer *closer = AT(closers, struct closer, index);
        if (closer->node == node && closer->edge == label.edge && closer->source == label_source(&label))
            return (void)closer->count++;
    }
    char index_text[16] = "";
    if (label.edge == INDEX) snprintf(index_text, sizeof index_text, "%d", label.index);
    uint32_t name = label.name ? copy_name(label.name) : copy_text(label.text ? label.text : index_text);
    for (size_t index = 0; index < closers.count; index++) {
        struct closer *closer = AT(closers, struct closer, index);
        if (closer->node == node && closer->edge == label.edge && !strcmp(TEXT(closer->name), TEXT(name))) {
            closer->count++;
            return forget_last_text(name);
        }
    }
    if (closers.count == MOST_CLOSERS) return forget_last_text(name);
    *ADD(closers, struct closer) = (struct closer){node, name, (uint8_t)label.edge, 1, label_source(&label)};
}

static void note_unreached(PyObject *object) {
    *ADD(unreached, PyObject *) = object;
    if (PyFunction_Check(object)) *ADD(unreached_functions, PyObject *) = object;
    Py_ssize_t references = Py_REFCNT(object);
    if (references >= MANY - 1) *map_at(&many_references, (uintptr_t)object) = (uint64_t)references;
    *tally_of(object, 1) = (uint8_t)(Py_MIN(references, MANY - 1) + 1);
}

static void find_unreached(void) {
    for (int number = 0; number < TRACKED_RINGS; number++) {
        struct ring *head = tracked_ring(number);
        for (struct ring *link = ring_next(head); link != head; link = ring_next(link)) {
            __builtin_prefetch((char *)link + 512); /* the next objects of this size were mostly made soon after it */
            if (!was_visited(link + 1)) note_unreached((PyObject *)(link + 1));
        }
    }
}

static int subtract(PyObject *object, void *unused) {
    uint8_t *tally = was_visited(object) ? NULL : tally_of(object, 0);
    if (!tally || *tally <= 1 || !PyObject_IS_GC(object)) return 0; /* a smaller object may lie beside a tracked one */
    if (*tally < MANY) --*tally;
    else --*map_at(&many_references, (uintptr_t)object);
    return 0;
}

static int is_held_from_outside(PyObject *object) {
    uint8_t tally = *tally_of(object, 0);
    return tally == MANY ? (int64_t)*map_at(&many_references, (uintptr_t)object) > 0 : tally > 1;
}

static uint32_t root(enum edge edge) {
    uint32_t node = path_child(0, (struct label){edge}, 0);
    NODE(node)->library = NODE(node)->objects = 1;
    return node;
}

/* Whether C++ may be what keeps an unreached object alive. torch keeps the Python halves of its tensors and graph nodes
 * alive from C++. Their real holder is the graph's. */
static int is_kept_by_its_library(PyObject *object) {
    struct type type = type_of(object);
    return type.kind == TENSOR || type.kind == GRAPH_NODE || type.opaque;
}

/* Reaches what Python code has set on an object that C++ keeps, under a node of that object's type. */
static void reach_attributes_under(PyObject *object, uint32_t unnamed) {
    PyObject *attributes = instance_dict(object);
    if (!attributes || !PyDict_GET_SIZE(attributes) || !visit_once(attributes)) return;
    struct label label = {INSIDE, .text = Py_TYPE(object)->tp_name};
    uint32_t node = path_child(unnamed, label, type_of(object).name);
    NODE(node)->objects++;
    NODE(node)->opaque++, NODE(node)->opaque_type = type_of(object).name; /* its C++ half has no size here */
    charge(node, object, object_size(object), OWN);
    reach_attributes(attributes, node);
}

/* Stores the module of the object's class as the detail of the node at which its cycle starts. That tells a library's
 * cycle from the user's. */
static void note_module(PyObject *object, uint32_t garbage) {
    struct node *last = NODE(nodes.count - 1);
    if (last->parent != garbage || last->address != (uintptr_t)object) return;
    PyObject *attributes = Py_TYPE(object)->tp_dict;
    PyObject *module = attributes ? PyDict_GetItemString(attributes, "__module__") : NULL;
    if (module && PyUnicode_CheckExact(module)) {
        uint32_t detail = copy_name(module);
        NODE(nodes.count - 1)->detail = detail;
    }
}

static PyObject *closed_over(PyFunctionObject *function, Py_ssize_t index) {
    PyObject *cell = PyTuple_GET_ITEM(function->func_closure, index);
    return cell && PyCell_Check(cell) ? PyCell_GET(cell) : NULL;
}

/* Whether a chain of at most `steps` closures leads from one function to another. */
static int closes_over(PyFunctionObject *function, PyObject *target, int steps) {
    for (Py_ssize_t index = 0; function->func_closure && index < PyTuple_GET_SIZE(function->func_closure); index++) {
        PyObject *value = closed_over(function, index);
        if (value == target) return 1;
        if (steps > 1 && value && PyFunction_Check(value) && closes_over((PyFunctionObject *)value, target, steps - 1))
            return 1;
    }
    return 0;
}

static int has_as_attribute(PyObject *object, PyObject *function) {
    PyObject *dict = instance_dict(object), *key, *value;
    for (Py_ssize_t position = 0; dict && PyDict_Next(dict, &position, &key, &value);)
        if (value == function) return 1;
    int count, separate;
    PyObject **values = dict ? NULL : instance_values(object, &count, &separate);
    for (int index = 0; values && index < count; index++)
        if (values[index] == function) return 1;
    return 0;
}

static void count_recursion(PyFunctionObject *function, PyTypeObject *type, int is_its_attribute) {
    PyCodeObject *code = (PyCodeObject *)function->func_code;
    for (size_t index = 0; index < recursions.count; index++) {
        struct recursion *known = AT(recursions, struct recursion, index);
        if (known->code == code && known->type == type) return (void)known->count++;
    }
    if (recursions.count == MOST_RECURSIONS) return;
    uint32_t file = copy_name(code->co_filename), name = copy_name(function->func_qualname);
    struct recursion new = {code, type, file, name, copy_text(type->tp_name), is_its_attribute, 1};
    *ADD(recursions, struct recursion) = new;
}

/* Notes a nested function whose closure leads back to it: it calls itself, or is an attribute of what it closes over.
 */
static void note_recursion(PyFunctionObject *function) {
    int calls_itself = closes_over(function, (PyObject *)function, 2);
    for (Py_ssize_t index = 0; function->func_closure && index < PyTuple_GET_SIZE(function->func_closure); index++) {
        PyObject *value = closed_over(function, index);
        if (!value || was_visited(value) || type_of(value).kind == ATOM) continue;
        if (calls_itself || (type_of(value).kind == PLAIN && has_as_attribute(value, (PyObject *)function)))
            count_recursion(function, Py_TYPE(value), !calls_itself);
    }
}

void walk_unreached(void) {
    find_unreached();
    PyObject **objects = (PyObject **)unreached.items;
    for (size_t index = 0; index < unreached.count; index++) {
        if (index % BATCH == 0) fetch_objects((struct batch){objects + index, unreached.count - index, 1});
        Py_TYPE(objects[index])->tp_traverse(objects[index], subtract, NULL);
    }

    uint32_t unnamed = root(UNNAMED), garbage = root(GARBAGE);
    for (size_t index = 0, fetched = 0; index < unreached.count; index++) {
        PyObject *object = objects[index];
        if (!is_held_from_outside(object)) continue;
        if (index >= fetched)
            fetch_objects((struct batch){objects + index, unreached.count - index, 1}), fetched = index + BATCH;
        if (type_of(object).kind == PLAIN || !is_kept_by_its_library(object)) {
            reach(object, unnamed, (struct label){INSIDE});
        } else if (visit_once(object)) {
            reach_attributes_under(object, unnamed);
        }
    }
    walk_queue();

    for (size_t index = 0; index < unreached_functions.count; index++) {
        PyObject *function = *AT(unreached_functions, PyObject *, index);
        if (!was_visited(function)) note_recursion((PyFunctionObject *)function);
    }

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
