/* Has the processor fetch what the walk will read soon. Objects lie all over memory, and one miss of the cache takes
 * as long as the work on several objects, but a dozen misses can be waited for at once. */
#include "walk.h"

#define MOST_FETCHED (3 * LOOKAHEAD) /* of one container: the loop over its items fetches the rest */

void fetch_tables(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    if (type == &PyTuple_Type) return;
    if (PyDict_Check(object)) return fetch_lines(((PyDictObject *)object)->ma_keys, 3);
    if (PyList_Check(object)) return fetch_lines(((PyListObject *)object)->ob_item, 1);
    if (PyType_Check(object)) return fetch_lines(&((PyTypeObject *)object)->tp_dict, 3);
    if (PyFunction_Check(object)) return fetch_lines((char *)object + 64, 2);
    if (type->tp_flags & Py_TPFLAGS_HEAPTYPE) fetch_lines((char *)object - 32, 1);
}

static int fetch(PyObject *referent, void *unused) {
    __builtin_prefetch(referent);
    return 0;
}

static void fetch_items(PyObject **items, Py_ssize_t count) {
    for (Py_ssize_t index = 0; index < Py_MIN(count, MOST_FETCHED); index++) __builtin_prefetch(items[index]);
}

void fetch_referents(PyObject *object) {
    if (PyTuple_Check(object)) return fetch_items(((PyTupleObject *)object)->ob_item, Py_SIZE(object));
    if (PyList_Check(object)) return fetch_items(((PyListObject *)object)->ob_item, Py_SIZE(object));
    if (PyDict_Check(object)) {
        struct entries entries = dict_entries(object);
        for (uint32_t index = 0; index < Py_MIN(entries.count, MOST_FETCHED); index++)
            fetch_items(entries.first + entries.words * index, 2);
        return;
    }
    const struct type *type = recent_type_of(object);
    int is_small = type->kind == FUNCTION || type->kind == TYPE || (type->kind == PLAIN && !type->in_c);
    if (is_small && PyObject_IS_GC(object) && Py_TYPE(object)->tp_traverse) Py_TYPE(object)->tp_traverse(object, fetch, NULL);
}
