/* The envs and collectors that have been closed, by weak reference, each with the line that closed it. */
#include "hooks.h"

static PyObject *registry; /* address -> (weak reference, stack) */
static Py_ssize_t kept;

static PyObject *referent(PyObject *entry) { return ((PyWeakReference *)PyTuple_GET_ITEM(entry, 0))->wr_object; }

static void drop_the_dead(void) {
    PyObject *living = PyDict_New(), *key, *entry;
    for (Py_ssize_t position = 0; living && registry && PyDict_Next(registry, &position, &key, &entry);)
        if (referent(entry) != Py_None) PyDict_SetItem(living, key, entry);
    if (living) Py_XSETREF(registry, living);
    kept = registry ? PyDict_GET_SIZE(registry) : 0;
}

void closed_add(PyObject *object) {
    int collecting = PyGC_Disable(); /* a finalizer may close something else */
    if (!registry || PyDict_GET_SIZE(registry) > 2 * kept + 64) drop_the_dead();
    PyObject *key = registry ? PyLong_FromVoidPtr(object) : NULL;
    PyObject *reference = key ? PyWeakref_NewRef(object, NULL) : NULL;
    PyObject *entry = reference ? Py_BuildValue("NI", reference, current_stack()) : NULL;
    if (entry) PyDict_SetItem(registry, key, entry);
    Py_XDECREF(entry);
    Py_XDECREF(key);
    PyErr_Clear();
    if (collecting) PyGC_Enable();
}

void closed_prune(void) {
    int collecting = PyGC_Disable();
    if (registry) drop_the_dead();
    PyErr_Clear();
    if (collecting) PyGC_Enable();
}

void closed_remove(PyObject *object) {
    PyObject *key = registry && PyDict_GET_SIZE(registry) ? PyLong_FromVoidPtr(object) : NULL;
    if (key && PyDict_Contains(registry, key) == 1) PyDict_DelItem(registry, key);
    Py_XDECREF(key);
    PyErr_Clear();
}

void closed_each(void (*visit)(PyObject *, uint32_t stack)) {
    PyObject *key, *entry;
    for (Py_ssize_t position = 0; registry && PyDict_Next(registry, &position, &key, &entry);)
        if (referent(entry) != Py_None) visit(referent(entry), (uint32_t)PyLong_AsSize_t(PyTuple_GET_ITEM(entry, 1)));
}
