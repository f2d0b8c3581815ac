/* What pins Ray's object store: references, and arrays that were read from it without a copy. Each becomes a row
 * beside the GPU's buffers, and supervisor/ray_census.py charges the objects to their holders. */
#include "census.h"

#define BY_REFERENCE -2
#define BY_ARRAY -3

void size_ray_reference(PyObject *reference, uint32_t node) {
    PyObject *name_of = declared("ray", "name_of"), *objects = declared("ray", "objects");
    PyObject *name = name_of && objects ? PyObject_CallOneArg(name_of, reference) : NULL;
    PyObject *known = name && PyUnicode_CheckExact(name) ? PyDict_GetItem(objects, name) : NULL;
    unsigned long long number;
    long long size;
    if (known && PyArg_ParseTuple(known, "KL", &number, &size))
        use_device_buffer(
            (struct device_buffer){number, node, .bytes = size, .ordinal = BY_REFERENCE, .framework = RAY}, size);
    Py_XDECREF(name);
    PyErr_Clear();
}

int use_ray_store_array(uint32_t node, const void *start, size_t size) {
    PyObject *ranges = declared("ray", "ranges");
    for (Py_ssize_t index = 0; ranges && index < PyTuple_GET_SIZE(ranges); index++) {
        PyObject *range = PyTuple_GET_ITEM(ranges, index);
        if (start >= PyLong_AsVoidPtr(PyTuple_GET_ITEM(range, 0)) &&
            start < PyLong_AsVoidPtr(PyTuple_GET_ITEM(range, 1))) {
            struct device_buffer row = {(uintptr_t)start, node, .bytes = (int64_t)size, .ordinal = BY_ARRAY,
                                        .framework = RAY};
            use_device_buffer(row, (int64_t)size);
            return 1;
        }
    }
    return 0;
}

PyObject *address_of(PyObject *module, PyObject *exporter) {
    Py_buffer view;
    if (PyObject_GetBuffer(exporter, &view, PyBUF_SIMPLE)) return PyErr_Clear(), PyLong_FromLong(0);
    void *start = view.buf;
    PyBuffer_Release(&view);
    return PyLong_FromVoidPtr(start);
}
