/* A quick way to send what most steps have: numbers, arrays of them, and tuples and dicts of those. It is exact, types
 * included. Right after a switch between processes, pickle takes longer than the switch itself.
 *
 * - It is optional: whatever it does not take goes by pickle.
 * - Only a fork of the process that wrote a message reads it, so the format is native and has no version.
 * - A message is its size, and then one value: a tag, and what that tag needs. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <string.h>

enum { NONE, NO, YES, INTEGER, REAL, TEXT, TUPLE, DICT, ARRAY, SCALAR };
enum { DEEPEST = 8, MOST_AXES = 16 };

static const char CODES[] = "?bBhHiIlLqQefd"; /* NumPy's, which are the buffer protocol's too */
static PyObject *ndarray, *empty, *dtypes[sizeof CODES - 1], *scalars[sizeof CODES - 1];

struct cursor {
    char *at, *end;
};

static int put(struct cursor *to, const void *data, size_t size) {
    if (size > (size_t)(to->end - to->at)) return 0;
    memcpy(to->at, data, size);
    to->at += size;
    return 1;
}

static int put_head(struct cursor *to, char tag, long long number) {
    return put(to, &tag, 1) && put(to, &number, sizeof number);
}

static int put_array(struct cursor *to, PyObject *value) {
    int is_array = (PyObject *)Py_TYPE(value) == ndarray, done = 0;
    size_t kind = 0;
    while (!is_array && kind < sizeof CODES - 1 && (PyObject *)Py_TYPE(value) != scalars[kind]) kind++;
    Py_buffer view;
    if (kind == sizeof CODES - 1 || PyObject_GetBuffer(value, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) return 0;
    const char *code = view.format[0] && !view.format[1] ? strchr(CODES, view.format[0]) : NULL;
    if (code && view.ndim <= MOST_AXES && view.len)
        done = put_head(to, is_array ? ARRAY : SCALAR, view.ndim) && put(to, &(char){(char)(code - CODES)}, 1) &&
               (!view.ndim || put(to, view.shape, view.ndim * sizeof *view.shape)) && put(to, view.buf, view.len);
    PyBuffer_Release(&view);
    return done;
}

/* 0 if the value is of another kind, or does not fit. An error may then be set. */
static int put_value(struct cursor *to, PyObject *value, int depth) {
    if (depth > DEEPEST) return 0;
    if (value == Py_None) return put_head(to, NONE, 0);
    if (PyBool_Check(value)) return put_head(to, value == Py_True ? YES : NO, 0);
    if (PyFloat_CheckExact(value)) return put(to, &(char){REAL}, 1) && put(to, &(double){PyFloat_AsDouble(value)}, 8);
    if (PyLong_CheckExact(value)) {
        int overflow;
        long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow && put_head(to, INTEGER, number);
    }
    if (PyUnicode_CheckExact(value)) {
        Py_ssize_t size;
        const char *text = PyUnicode_AsUTF8AndSize(value, &size);
        return text && put_head(to, TEXT, size) && put(to, text, size);
    }
    if (PyTuple_CheckExact(value)) {
        int done = put_head(to, TUPLE, PyTuple_GET_SIZE(value));
        for (Py_ssize_t index = 0; done && index < PyTuple_GET_SIZE(value); index++)
            done = put_value(to, PyTuple_GET_ITEM(value, index), depth + 1);
        return done;
    }
    if (PyDict_CheckExact(value)) {
        PyObject *key, *part;
        int done = put_head(to, DICT, PyDict_GET_SIZE(value));
        for (Py_ssize_t place = 0; done && PyDict_Next(value, &place, &key, &part);)
            done = put_value(to, key, depth + 1) && put_value(to, part, depth + 1);
        return done;
    }
    return put_array(to, value);
}

static int has_left(const struct cursor *from, size_t size) {
    if (size > (size_t)(from->end - from->at)) return PyErr_SetString(PyExc_ValueError, "a message is damaged"), 0;
    return 1;
}

static const char *take(struct cursor *from, size_t size) {
    if (!has_left(from, size)) return NULL;
    from->at += size;
    return from->at - size;
}

static PyObject *take_array(struct cursor *from, size_t axes, int is_scalar) {
    const char *head = take(from, axes <= MOST_AXES ? 1 + axes * sizeof(Py_ssize_t) : SIZE_MAX);
    PyObject *shape = head ? PyTuple_New(axes) : NULL;
    for (size_t axis = 0; shape && axis < axes; axis++) {
        Py_ssize_t length;
        memcpy(&length, head + 1 + axis * sizeof length, sizeof length);
        PyObject *number = has_left(from, (size_t)length) ? PyLong_FromSsize_t(length) : NULL;
        if (number) PyTuple_SET_ITEM(shape, axis, number);
        else Py_CLEAR(shape);
    }
    if (!shape) return NULL;
    PyObject *arguments[] = {shape, dtypes[(unsigned char)*head % (sizeof CODES - 1)]};
    PyObject *array = PyObject_Vectorcall(empty, arguments, 2, NULL);
    Py_buffer view;
    const char *data = NULL;
    if (array && !PyObject_GetBuffer(array, &view, PyBUF_WRITABLE)) {
        if ((data = take(from, view.len))) memcpy(view.buf, data, view.len);
        PyBuffer_Release(&view);
    }
    PyObject *result = !data ? NULL : is_scalar ? PyObject_GetItem(array, shape) : Py_NewRef(array);
    Py_XDECREF(array);
    Py_DECREF(shape);
    return result;
}

static PyObject *take_value(struct cursor *from) {
    const char *head = take(from, 9), *text;
    if (!head) return NULL;
    union {
        long long whole;
        double real;
    } number;
    memcpy(&number, head + 1, 8);
    PyObject *result = NULL;
    switch (*head) {
    case NONE:
        Py_RETURN_NONE;
    case NO:
        Py_RETURN_FALSE;
    case YES:
        Py_RETURN_TRUE;
    case INTEGER:
        return PyLong_FromLongLong(number.whole);
    case REAL:
        return PyFloat_FromDouble(number.real);
    case TEXT:
        return (text = take(from, number.whole)) ? PyUnicode_FromStringAndSize(text, number.whole) : NULL;
    case TUPLE:
        result = has_left(from, (size_t)number.whole) ? PyTuple_New(number.whole) : NULL;
        for (Py_ssize_t index = 0; result && index < number.whole; index++) {
            PyObject *part = take_value(from);
            if (part) PyTuple_SET_ITEM(result, index, part);
            else Py_CLEAR(result);
        }
        return result;
    case DICT:
        result = PyDict_New();
        for (Py_ssize_t index = 0; result && index < number.whole; index++) {
            PyObject *key = take_value(from), *part = key ? take_value(from) : NULL;
            if (!part || PyDict_SetItem(result, key, part)) Py_CLEAR(result);
            Py_XDECREF(key);
            Py_XDECREF(part);
        }
        return result;
    default:
        return take_array(from, number.whole, *head == SCALAR);
    }
}

/* write(memory, value) says whether it took the value. */
static PyObject *write_message(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    Py_buffer memory;
    if (count != 2) return PyErr_Format(PyExc_TypeError, "write() takes memory and a value");
    if (PyObject_GetBuffer(arguments[0], &memory, PyBUF_WRITABLE)) return NULL;
    struct cursor to = {memory.buf, (char *)memory.buf + memory.len};
    int done = put(&to, &(size_t){0}, sizeof(size_t)) && put_value(&to, arguments[1], 0);
    if (done) memcpy(memory.buf, &(size_t){to.at - (char *)memory.buf}, sizeof(size_t));
    else PyErr_Clear();
    PyBuffer_Release(&memory);
    return PyBool_FromLong(done);
}

/* read(memory) gives the value, or raises BufferError if the message goes on beyond the memory. */
static PyObject *read_message(PyObject *module, PyObject *source) {
    Py_buffer memory;
    if (PyObject_GetBuffer(source, &memory, PyBUF_SIMPLE)) return NULL;
    size_t size = SIZE_MAX;
    if ((size_t)memory.len >= sizeof size) memcpy(&size, memory.buf, sizeof size);
    PyObject *result = NULL;
    if (size > (size_t)memory.len) PyErr_SetString(PyExc_BufferError, "the message is longer than the memory");
    else result = take_value(&(struct cursor){(char *)memory.buf + sizeof size, (char *)memory.buf + memory.len});
    PyBuffer_Release(&memory);
    return result;
}

static PyMethodDef functions[] = {{"write", (PyCFunction)(void (*)(void))write_message, METH_FASTCALL, NULL},
                                  {"read", read_message, METH_O, NULL},
                                  {NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "caulk.rl._c_plain", NULL, -1, functions};

PyMODINIT_FUNC PyInit__c_plain(void) {
    PyObject *numpy = PyImport_ImportModule("numpy");
    int done = numpy && (ndarray = PyObject_GetAttrString(numpy, "ndarray")) &&
               (empty = PyObject_GetAttrString(numpy, "empty"));
    for (size_t kind = 0; done && CODES[kind]; kind++)
        done = (dtypes[kind] = PyObject_CallMethod(numpy, "dtype", "C", CODES[kind])) &&
               (scalars[kind] = PyObject_GetAttrString(dtypes[kind], "type"));
    Py_XDECREF(numpy);
    return done ? PyModule_Create(&definition) : NULL;
}
