/* The start of NumPy's array and dtype structs, which its ABI fixes. Building needs no NumPy. */
#ifndef CAULK_NDARRAY_H
#define CAULK_NDARRAY_H

#include "cpython.h"

#define NDARRAY_OWNS_DATA 4

struct dtype {
    PyObject_HEAD
    PyTypeObject *scalar;
    char kind, code, byte_order, old_flags;
    int number;
    union {
        int size_in_numpy_1;
        struct {
            uint64_t flags;
            Py_ssize_t size_in_numpy_2;
        };
    };
};

struct ndarray {
    PyObject_HEAD
    char *data;
    int rank;
    Py_ssize_t *shape, *strides;
    PyObject *base;
    struct dtype *dtype;
    int flags;
};

#endif
