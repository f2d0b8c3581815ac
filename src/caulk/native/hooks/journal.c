/* The hooks that an attach has put in, so that they can be taken off and put back. Switching runs no Python, so no signal
 * handler of the program's can cut it short. Guarded by the GIL. */
#include "hooks.h"

static PyObject *functions; /* the interceptor of each, by weak reference; NULL while there is no journal */
static PyObject *forget;    /* takes a dead reference out of that */
static PyObject *swaps;     /* (owner, name, ours), and then the attribute before, if there was one */
static int are_off;

int journal_begin(void) {
    if (functions) return 0;
    PyObject *table = PyDict_New();
    if (!table || !(forget = PyObject_GetAttrString(table, "__delitem__")) || !(swaps = PyList_New(0))) return -1;
    functions = table;
    return 0;
}

void journal_note(PyObject *function, vectorcallfunc interceptor) {
    if (!functions) return;
    PyObject *key = PyWeakref_NewRef(function, forget), *value = key ? PyLong_FromVoidPtr(interceptor) : NULL;
    if (!value || PyDict_SetItem(functions, key, value)) PyErr_Clear();
    Py_XDECREF(key);
    Py_XDECREF(value);
}

/* Borrowed, or NULL. */
static PyObject *own_attribute(PyObject *owner, PyObject *name) {
    PyObject *own = PyType_Check(owner) ? ((PyTypeObject *)owner)->tp_dict : PyModule_GetDict(owner);
    return own ? PyDict_GetItem(own, name) : NULL;
}

int journal_set_attribute(PyObject *owner, const char *text, PyObject *value) {
    PyObject *name = PyUnicode_InternFromString(text);
    int failed = !name;
    if (!failed && functions && (PyType_Check(owner) || PyModule_Check(owner))) {
        PyObject *before = own_attribute(owner, name);
        PyObject *swap = PyTuple_Pack(before ? 4 : 3, owner, name, value, before);
        failed = !swap || (before != value && PyList_Append(swaps, swap));
        Py_XDECREF(swap);
    }
    failed = failed || PyObject_SetAttr(owner, name, value);
    Py_XDECREF(name);
    return -failed;
}

PyObject *journal_swap(PyObject *module, PyObject *arguments) {
    PyObject *owner, *value;
    const char *name;
    if (!PyArg_ParseTuple(arguments, "OsO", &owner, &name, &value)) return NULL;
    return journal_set_attribute(owner, name, value) ? NULL : Py_NewRef(Py_None);
}

/* An attribute that the program has set since is left as it is. */
static void switch_attribute(PyObject *swap, int on) {
    PyObject *owner = PyTuple_GET_ITEM(swap, 0), *name = PyTuple_GET_ITEM(swap, 1), *ours = PyTuple_GET_ITEM(swap, 2);
    PyObject *theirs = PyTuple_GET_SIZE(swap) > 3 ? PyTuple_GET_ITEM(swap, 3) : NULL;
    setattrofunc set = PyType_Check(owner) ? PyType_Type.tp_setattro : PyObject_GenericSetAttr;
    if (own_attribute(owner, name) == (on ? theirs : ours) && set(owner, name, on ? ours : theirs)) PyErr_Clear();
}

void journal_switch(int on) {
    if (!functions) return;
    int collecting = PyGC_Disable();
    are_off = !on;
    PyObject *key, *value;
    for (Py_ssize_t place = 0; PyDict_Next(functions, &place, &key, &value);) {
        PyObject *function = PyObject_CallNoArgs(key);
        if (function && function != Py_None) {
            if (on) intercept(function, PyLong_AsVoidPtr(value)); /* it is noted again, under an equal key */
            else intercept_undo(function, PyLong_AsVoidPtr(value));
        }
        Py_XDECREF(function);
    }
    for (Py_ssize_t count = PyList_GET_SIZE(swaps), index = 0; index < count; index++)
        switch_attribute(PyList_GET_ITEM(swaps, on ? index : count - 1 - index), on);
    if (collecting) PyGC_Enable();
}

PyObject *journal_resume(PyObject *module, PyObject *unused) {
    int were_off = are_off;
    if (were_off) journal_switch(1);
    return PyBool_FromLong(were_off);
}

PyObject *journal_hooks_are_off(PyObject *module, PyObject *unused) { return PyBool_FromLong(are_off); }
