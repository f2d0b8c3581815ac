/* The census's walk, for a question: what refers to these objects, or which arrays are there? The objects are given by
 * address, so that asking keeps none of them alive. _core.pyi describes the call. */
#include "census.h"

enum mark { SOUGHT = 1, LATER = 2 };

struct hit {
    PyObject *object;
    uint32_t node;
    int late;
};
struct variable {
    PyObject *object;
    uint32_t from;
    struct label label;
};

int finding_retainers;
static struct map marks, edges_met;
static struct vector hits, variables;
static int wants_arrays, only_this_thread, late;

static int is_array(PyObject *object) {
    enum kind kind = type_of(object).kind;
    return kind == NDARRAY || kind == TENSOR || kind == JAX_ARRAY;
}

static void note_hit(PyObject *object, uint32_t from, struct label label) {
    /* An instance's attributes are met a second time, without their names. */
    if ((*map_at(&edges_met, mix(mix((uintptr_t)object) + from) | 1))++ && label.edge == INSIDE) return;
    if (label.edge == INSIDE) label.text = Py_TYPE(object)->tp_name;
    uint32_t node = label.edge == SAME ? from : path_child(from, label, type_of(object).name);
    if (!(*map_at(&edges_met, mix(mix((uintptr_t)object) - node) | 1))++)
        *ADD(hits, struct hit) = (struct hit){object, node, late};
}

int retainers_on_reach(PyObject *object, uint32_t from, struct label label) {
    uint64_t *mark = map_find(&marks, (uintptr_t)object);
    if (mark && *mark & LATER && !late && !NODE(from)->parent && label.name && !NODE(from)->library) {
        *ADD(variables, struct variable) = (struct variable){object, from, label};
        return 1;
    }
    if ((mark && *mark & SOUGHT) || (wants_arrays && is_array(object) && !was_visited(object)))
        note_hit(object, from, label);
    return only_this_thread && PyCoro_CheckExact(object); /* another task's variables */
}

static void *address_at(PyObject *tuple, Py_ssize_t index) { return PyLong_AsVoidPtr(PyTuple_GET_ITEM(tuple, index)); }

static void mark_all(PyObject *addresses, enum mark mark) {
    for (Py_ssize_t index = 0; index < Py_SIZE(addresses); index++)
        if (address_at(addresses, index)) *map_at(&marks, (uintptr_t)address_at(addresses, index)) |= mark;
}

static int walk(PyObject *sought, PyObject *later, PyObject *shut) {
    pages_begin(), paths_begin(), blocks_begin(), rows_begin(0);
    mark_all(sought, SOUGHT), mark_all(later, LATER);
    for (Py_ssize_t index = 0; index < Py_SIZE(shut); index++) visit_once(address_at(shut, index));
    late = 0;
    walk_program(only_this_thread ? THIS_THREAD : RUNNING);
    late = 1;
    for (size_t index = 0; index < variables.count; index++) {
        struct variable variable = *AT(variables, struct variable, index);
        reach(variable.object, variable.from, variable.label);
    }
    walk_queue();
    late = 0;
    if (only_this_thread) return 0;
    if (tracked_begin()) return -1;
    walk_libraries();
    walk_unreached();
    return 0;
}

static PyObject *answer(void) {
    PyObject *found = PyList_New(0), *tree = PyDict_New();
    for (size_t index = 0; found && tree && index < hits.count && !PyErr_Occurred(); index++) {
        struct hit hit = *AT(hits, struct hit, index);
        PyObject *array = wants_arrays && is_array(hit.object) ? hit.object : Py_None;
        PyObject *entry = Py_BuildValue("NOIi", PyLong_FromVoidPtr(hit.object), array, hit.node, hit.late);
        if (entry) PyList_Append(found, entry);
        Py_XDECREF(entry);
        for (uint32_t number = hit.node; number && !NODE(number)->emitted_as++; number = NODE(number)->parent) {
            struct node *node = NODE(number);
            PyObject *key = PyLong_FromLong(number);
            PyObject *row = Py_BuildValue("ICyyiLL", node->parent, node->edge, TEXT(node->name), TEXT(node->type),
                                          node->library, (long long)node->objects, (long long)node->items);
            if (key && row) PyDict_SetItem(tree, key, row);
            Py_XDECREF(key);
            Py_XDECREF(row);
        }
    }
    PyObject *result = PyErr_Occurred() ? NULL : PyTuple_Pack(2, found, tree);
    Py_XDECREF(found);
    Py_XDECREF(tree);
    return result;
}

PyObject *find_retainers(PyObject *module, PyObject *arguments) {
    PyObject *sought, *later, *shut, *volatile result = NULL;
    if (!sampler || census_is_running) return PyErr_Format(PyExc_RuntimeError, "the heap cannot be walked now");
    if (!PyArg_ParseTuple(arguments, "O!O!O!pp", &PyTuple_Type, &sought, &PyTuple_Type, &later, &PyTuple_Type, &shut,
                          &wants_arrays, &only_this_thread))
        return NULL;
    int collecting = census_enter();
    finding_retainers = 1;
    if (!setjmp(out_of_scratch) && !walk(sought, later, shut)) result = answer();
    finding_retainers = 0;
    census_leave(collecting);
    return result ? result : PyErr_NoMemory();
}
