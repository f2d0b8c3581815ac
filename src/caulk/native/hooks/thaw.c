/* The entry in gc.callbacks for remedy/governor/. One written in Python would run the program's signal handlers when a
 * signal came during a collection, and the collector would then swallow their exceptions, Ctrl-C included. */
#include "hooks.h"

static long first_of(PyObject *gc, const char *function) {
    PyObject *figures = PyObject_CallMethod(gc, function, NULL);
    long first =
        figures && PyTuple_Check(figures) && Py_SIZE(figures) ? PyLong_AsLong(PyTuple_GET_ITEM(figures, 0)) : 0;
    Py_XDECREF(figures);
    return first;
}

static PyObject *on_collection(PyObject *state, PyObject *arguments) {
    const char *phase;
    PyObject *info;
    if (!PyArg_ParseTuple(arguments, "sO!", &phase, &PyDict_Type, &info)) return NULL;
    PyObject *generation = PyDict_GetItemString(info, "generation"), *gc = PyDict_GetItemString(state, "gc");
    if (strcmp(phase, "start") || !generation || PyLong_AsLong(generation) != 2 || !gc ||
        PyDict_GetItemString(state, "is_frozen") != Py_True || PyDict_GetItemString(state, "is_ours") == Py_True)
        Py_RETURN_NONE;
    long threshold = PyGC_IsEnabled() ? first_of(gc, "get_threshold") : 0;
    int is_automatic = threshold > 0 && first_of(gc, "get_count") > threshold; /* the youngest generation is full */
    if (PyErr_Occurred()) return NULL;
    if (is_automatic) Py_RETURN_NONE;
    return PyDict_SetItemString(state, "is_frozen", Py_False) ? NULL : PyObject_CallMethod(gc, "unfreeze", NULL);
}

PyObject *thawing_callback(PyObject *module, PyObject *state) {
    static PyMethodDef method = {"caulk_thaw", on_collection, METH_VARARGS, NULL};
    return PyDict_Check(state) ? PyCFunction_New(&method, state) : PyErr_Format(PyExc_TypeError, "not a dict");
}
