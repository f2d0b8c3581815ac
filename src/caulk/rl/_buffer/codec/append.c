/* Adds a routine step to a Store in one call: checks the values, writes the records and the columns, and commits.
 *
 * - It is a short cut for Store._add, and leaves the same bytes. Whatever is not routine it declines, without an error
 *   and with nothing committed. So every rule about blocks and budgets, and every message, is in Python alone.
 * - No Python code runs during the commit, and so no signal handler. Before it, only the encoder's call of LZ4 can let
 *   any run. The store is marked as unfinished then, as it is in Store._add.
 * - It keeps nothing between calls, since a program may replace a column. The caller holds the store's lock. */
#include "codec.h"

#include <float.h>
#include <math.h>

enum { CAST = 1, NO_ENV_AXIS = 2, EITHER_BEFORE = 4 }; /* the bits of a rule, as in routine.py */
enum { MOST_FIELDS = 64 };
enum outcome { FAILED = -1, DECLINED, DONE };

#define NAMES(X)                                                                                                      \
    X(steps)                                                                                                          \
    X(rows) X(columns) X(blocks) X(_layouts) X(_routine_steps) X(_routine_bytes) X(_is_unfinished) X(_snapshots)      \
        X(_commits) X(_added) X(_packers) X(encoder) X(resident_blocks) X(_committed) X(_gauge_reading) X(_gauge_end) \
            X(_gauge_scale) X(number) X(size) X(data)
#define DECLARE(name) PyObject *name;
#define INTERN(name) &&(names.name = PyUnicode_InternFromString(#name))

static struct {
    NAMES(DECLARE)
} names;
static PyObject *ndarray, *generic;

/* One part of a field. */
struct value {
    Py_buffer given, column; /* each is held if it has an `obj` */
    const uint8_t *bytes;    /* for the column's row, or for the encoder */
    uint8_t *made;           /* the numbers after a cast, or the addresses of the records */
    size_t size;
    union {
        double real;
        long long whole;
        uint8_t flag;
    } number; /* a Python number */
};

struct field {
    struct value values[MOST_PARTS];
    size_t parts;
    PyObject *encoder; /* NULL for a plain field */
};

struct step {
    PyObject *store, *blocks, *block;
    long long number, rows, n_envs;
    Py_buffer records; /* the open block's memory */
    size_t most_bytes, count;
    struct field *fields;
};

int set_up_append(void) {
    PyObject *numpy = PyImport_ImportModule("numpy");
    int done = numpy && (ndarray = PyObject_GetAttrString(numpy, "ndarray")) &&
               (generic = PyObject_GetAttrString(numpy, "generic")) NAMES(INTERN);
    Py_XDECREF(numpy);
    return done;
}

/* An attribute that counts something. Negative if it does not. */
static long long count_of(PyObject *owner, PyObject *name) {
    PyObject *value = PyObject_GetAttr(owner, name);
    long long count = value ? PyLong_AsLongLong(value) : -1;
    Py_XDECREF(value);
    return count;
}

static int is_false(PyObject *owner, PyObject *name) {
    PyObject *value = PyObject_GetAttr(owner, name);
    int result = value && !PyObject_IsTrue(value);
    Py_XDECREF(value);
    return result;
}

/* NumPy's `kind` for a buffer of native numbers, or 0. */
static char kind_of(const char *format) {
    if (!format || !format[0] || format[1]) return 0;
    return *format == '?'             ? 'b'
           : strchr("efd", *format)   ? 'f'
           : strchr("bhilq", *format) ? 'i'
           : strchr("BHILQ", *format) ? 'u'
                                      : 0;
}

/* Fills `given` for an array, a NumPy scalar or a Python number. Gives its kind, or 0 for anything else. */
static char look_at(PyObject *object, struct value *value) {
    Py_buffer *view = &value->given;
    PyTypeObject *type = Py_TYPE(object);
    if (PyFloat_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object)) {
        int overflow = 0;
        char kind = PyBool_Check(object) ? 'b' : PyFloat_CheckExact(object) ? 'f' : 'i';
        if (kind == 'b') value->number.flag = object == Py_True;
        else if (kind == 'f') value->number.real = PyFloat_AS_DOUBLE(object);
        else value->number.whole = PyLong_AsLongLongAndOverflow(object, &overflow);
        view->buf = &value->number, view->ndim = 0, view->len = view->itemsize = kind == 'b' ? 1 : 8;
        return overflow ? 0 : kind;
    }
    int is_array = (PyObject *)type == ndarray;
    if (!is_array && (type->tp_flags & Py_TPFLAGS_HEAPTYPE || !PyType_IsSubtype(type, (PyTypeObject *)generic)))
        return 0;
    if (PyObject_GetBuffer(object, view, PyBUF_RECORDS_RO)) return view->obj = NULL, 0;
    /* A scalar that is no number, such as a date, shows itself as a row of bytes. */
    return (is_array ? PyBuffer_IsContiguous(view, 'C') : !view->ndim) ? kind_of(view->format) : 0;
}

static int has_shape(const Py_buffer *view, PyObject *shape, Py_ssize_t first_axis) {
    if (view->ndim != PyTuple_GET_SIZE(shape) - first_axis) return 0;
    for (int axis = 0; axis < view->ndim; axis++)
        if (view->shape[axis] != PyLong_AsSsize_t(PyTuple_GET_ITEM(shape, first_axis + axis))) return 0;
    return 1;
}

/* Reads a number, if a double holds it exactly. */
static int read_real(const uint8_t *from, char kind, Py_ssize_t item_size, double *real) {
    float single;
    long long whole;
    if (kind == 'b') return *real = *from != 0, 1;
    if (kind == 'f' && item_size == 8) return memcpy(real, from, 8), 1;
    if (kind == 'f' && item_size == 4) return memcpy(&single, from, 4), *real = single, 1;
    if (kind != 'i' || item_size != 8) return 0;
    memcpy(&whole, from, 8);
    *real = (double)whole;
    return -(1LL << DBL_MANT_DIG) <= whole && whole <= 1LL << DBL_MANT_DIG;
}

/* Converts to floats or doubles. What is outside a float's normal range is left to NumPy, which may warn of it. */
static int cast(struct value *value, char kind, size_t item_size) {
    const Py_buffer *view = &value->given;
    size_t count = (size_t)(view->len / view->itemsize);
    if ((item_size != 4 && item_size != 8) || !(value->made = PyMem_Malloc(count * item_size))) return 0;
    for (size_t index = 0; index < count; index++) {
        double real;
        if (!read_real(value->bytes + index * view->itemsize, kind, view->itemsize, &real)) return 0;
        if (real != 0 && !(FLT_MIN <= fabs(real) && fabs(real) <= FLT_MAX)) return 0;
        if (item_size == 4) memcpy(value->made + 4 * index, &(float){(float)real}, 4);
        else memcpy(value->made + 8 * index, &real, 8);
    }
    value->bytes = value->made, value->size = count * item_size;
    return 1;
}

/* A layout is routine.Layout: kind, item size, shape with the env axis, parts, and whether it is packed. */
static int take_value(struct step *step, struct value *value, PyObject *object, PyObject *layout, int rule) {
    long kind = PyLong_AsLong(PyTuple_GET_ITEM(layout, 0)), item_size = PyLong_AsLong(PyTuple_GET_ITEM(layout, 1));
    char given = look_at(object, value);
    if (!given || (rule & NO_ENV_AXIS && step->n_envs != 1)) return 0;
    if (!has_shape(&value->given, PyTuple_GET_ITEM(layout, 2), rule & NO_ENV_AXIS ? 1 : 0)) return 0;
    value->bytes = value->given.buf, value->size = (size_t)value->given.len;
    if (given == kind && value->given.itemsize == item_size) return 1;
    return rule & CAST && kind == 'f' && PyTuple_GET_ITEM(layout, 4) != Py_True &&
           cast(value, given, (size_t)item_size);
}

/* Makes the flags of a field that has this rule, from the two before it. */
static int take_either(struct step *step, struct field *field) {
    if (field - step->fields < 2 || !step->number) return 0;
    const struct value *one = field[-2].values, *other = field[-1].values;
    struct value *value = field->values;
    size_t size = (size_t)step->n_envs, at = (size_t)((step->number - 1) % step->rows) * size;
    if (field[-2].encoder || field[-1].encoder || one->size != size || other->size != size) return 0;
    if (!(value->made = PyMem_Malloc(size))) return 0;
    for (size_t env = 0; env < size; env++)
        value->made[env] = ((uint8_t *)one->column.buf)[at + env] || ((uint8_t *)other->column.buf)[at + env];
    value->bytes = value->made, value->size = size;
    return 1;
}

static int take_column(struct step *step, struct value *value, PyObject *columns, size_t part, size_t row_size) {
    if (!PyList_CheckExact(columns) || part >= (size_t)PyList_GET_SIZE(columns)) return 0;
    if (PyObject_GetBuffer(PyList_GET_ITEM(columns, part), &value->column, PyBUF_WRITABLE))
        return value->column.obj = NULL, 0;
    return (size_t)value->column.len == (size_t)step->rows * row_size;
}

static int take_encoder(struct step *step, struct field *field, size_t index) {
    PyObject *packers = PyObject_GetAttr(step->store, names._packers), *key = PyLong_FromSize_t(index);
    PyObject *packer = packers && key ? PyObject_GetItem(packers, key) : NULL;
    field->encoder = packer ? PyObject_GetAttr(packer, names.encoder) : NULL;
    Py_XDECREF(packers);
    Py_XDECREF(key);
    Py_XDECREF(packer);
    if (!field->encoder) return 0;
    size_t most = most_encoded(field->encoder, (size_t)step->n_envs, field->parts, field->values[0].size);
    step->most_bytes += most;
    return most != 0;
}

static int take_field(struct step *step, PyObject *parts, PyObject *layout, PyObject *columns, int rule) {
    if (!PyTuple_Check(layout) || PyTuple_GET_SIZE(layout) != 5 || !PyTuple_CheckExact(parts)) return 0;
    PyObject *shape = PyTuple_GET_ITEM(layout, 2);
    Py_ssize_t count = PyTuple_GET_SIZE(parts);
    if (count < 1 || count > MOST_PARTS || count != PyLong_AsSsize_t(PyTuple_GET_ITEM(layout, 3))) return 0;
    if (!PyTuple_Check(shape) || !PyTuple_GET_SIZE(shape)) return 0;
    step->n_envs = PyLong_AsLongLong(PyTuple_GET_ITEM(shape, 0));
    int is_packed = PyTuple_GET_ITEM(layout, 4) == Py_True;
    size_t index = step->count++;
    struct field *field = step->fields + index;
    field->parts = 0, field->encoder = NULL;
    for (Py_ssize_t part = 0; part < count; part++) {
        struct value *value = field->values + field->parts++;
        value->given.obj = value->column.obj = NULL, value->made = NULL;
        int is_taken = rule & EITHER_BEFORE ? count == 1 && !is_packed && take_either(step, field)
                                            : take_value(step, value, PyTuple_GET_ITEM(parts, part), layout, rule);
        if (!is_taken || (!is_packed && !take_column(step, value, columns, (size_t)part, value->size))) return 0;
    }
    if (!is_packed) return 1;
    size_t row_size = 8 * (size_t)step->n_envs;
    return take_encoder(step, field, index) && take_column(step, field->values, columns, 0, row_size) &&
           (field->values[0].made = PyMem_Malloc(row_size));
}

static int take_fields(struct step *step, PyObject *values, PyObject *rules) {
    PyObject *layouts = PyObject_GetAttr(step->store, names._layouts);
    PyObject *columns = layouts ? PyObject_GetAttr(step->store, names.columns) : NULL;
    Py_ssize_t count = PyList_GET_SIZE(values), last_rule = PyBytes_GET_SIZE(rules) - 1;
    int done = columns && count <= MOST_FIELDS && PyList_CheckExact(layouts) && PyList_GET_SIZE(layouts) == count &&
               PyList_CheckExact(columns) && PyList_GET_SIZE(columns) == count;
    for (Py_ssize_t index = 0; done && index < count; index++)
        done = take_field(step, PyList_GET_ITEM(values, index), PyList_GET_ITEM(layouts, index),
                          PyList_GET_ITEM(columns, index), PyBytes_AS_STRING(rules)[Py_MIN(index, last_rule)]);
    Py_XDECREF(layouts);
    Py_XDECREF(columns);
    return done;
}

/* Gives the address at which the open block's records end, or -1 if this step's might not fit after them. */
static long long take_block(struct step *step) {
    step->blocks = PyObject_GetAttr(step->store, names.blocks);
    PyObject *resident = step->blocks ? PyObject_GetAttr(step->blocks, names.resident_blocks) : NULL;
    step->block = resident ? PySequence_GetItem(resident, -1) : NULL;
    PyObject *data = step->block ? PyObject_GetAttr(step->block, names.data) : NULL;
    if (data && PyObject_GetBuffer(data, &step->records, PyBUF_WRITABLE)) step->records.obj = NULL;
    Py_XDECREF(resident);
    Py_XDECREF(data);
    long long number, size, limit;
    if (!step->records.obj || (number = count_of(step->block, names.number)) < 0 || number > INT32_MAX) return -1;
    if ((size = count_of(step->block, names.size)) < 0 || size > INT32_MAX) return -1;
    if ((limit = count_of(step->store, names._routine_bytes)) < 0) return -1;
    return size + (long long)step->most_bytes <= Py_MIN(limit, step->records.len) ? number << 32 | size : -1;
}

/* Gives the address at which the records end now, or -1 with an error set. */
static long long pack(struct step *step, long long address) {
    if (PyObject_SetAttr(step->store, names._is_unfinished, Py_True)) return -1;
    for (struct field *field = step->fields; field < step->fields + step->count; field++) {
        if (!field->encoder) continue;
        struct value *first = field->values;
        const uint8_t *arrays[MOST_PARTS] = {first->bytes, first[field->parts - 1].bytes};
        uint8_t *to = (uint8_t *)step->records.buf + (uint32_t)address;
        Py_ssize_t size = encode_step(field->encoder, arrays, (uint64_t)address, to, first->made);
        if (size < 0) return -1;
        address += size, first->bytes = first->made, first->size = 8 * (size_t)step->n_envs;
    }
    return address;
}

/* As in Blocks.extend. */
static long long gauge_reading(struct step *step) {
    PyObject *scale = PyObject_GetAttr(step->blocks, names._gauge_scale);
    double reading = scale ? (double)step->number * PyFloat_AsDouble(scale) : -1;
    Py_XDECREF(scale);
    long long end = PyErr_Occurred() ? -1 : count_of(step->blocks, names._gauge_end);
    return 0 <= reading && reading < (double)end ? (long long)reading : end;
}

/* `also` has more writes, as for write_at_once. They are to attributes that exist, like these, and so cannot fail. */
static enum outcome commit(struct step *step, long long end, PyObject *also) {
    struct write {
        PyObject *owner, *name, *value;
    } writes[7], *write = writes;
    long long commits = count_of(step->store, names._commits), added, reading;
    if (commits < 0) return DECLINED;
    if (step->block) {
        if ((added = count_of(step->store, names._added)) < 0 || (reading = gauge_reading(step)) < 0) return DECLINED;
        *write++ = (struct write){step->block, names.size, PyLong_FromLongLong((uint32_t)end)};
        *write++ = (struct write){step->blocks, names._committed, PyLong_FromLongLong(end)};
        *write++ = (struct write){step->blocks, names._gauge_reading, PyLong_FromLongLong(reading)};
        *write++ = (struct write){step->store, names._added, PyLong_FromLongLong(added + 1)};
        *write++ = (struct write){step->store, names._is_unfinished, Py_NewRef(Py_False)};
    }
    *write++ = (struct write){step->store, names.steps, PyLong_FromLongLong(step->number + 1)};
    *write++ = (struct write){step->store, names._commits, PyLong_FromLongLong((commits | 1) + 1)};
    int done = !PyErr_Occurred();
    for (Py_ssize_t index = 0; done && index < PySequence_Fast_GET_SIZE(also); index++) {
        PyObject **call = PySequence_Fast_ITEMS(PySequence_Fast_GET_ITEM(also, index));
        PyObject *result = PyObject_Vectorcall(call[0], call + 1, 3, NULL);
        done = result != NULL;
        Py_XDECREF(result);
    }
    size_t row = (size_t)(step->number % step->rows);
    for (struct field *field = step->fields; done && field < step->fields + step->count; field++)
        for (struct value *value = field->values; value < field->values + field->parts; value++)
            if (value->column.obj && value->size) /* the value may be a view of this very row */
                memmove((uint8_t *)value->column.buf + row * value->size, value->bytes, value->size);
    for (struct write *each = writes; each < write; each++) {
        done = done && !PyObject_SetAttr(each->owner, each->name, each->value);
        Py_XDECREF(each->value);
    }
    return done ? DONE : FAILED;
}

static enum outcome add(struct step *step, PyObject *values, PyObject *rules, PyObject *also) {
    PyObject *store = step->store;
    if ((step->number = count_of(store, names.steps)) < 0 || step->number >= count_of(store, names._routine_steps))
        return DECLINED;
    if (!is_false(store, names._is_unfinished) || !is_false(store, names._snapshots)) return DECLINED;
    if ((step->rows = count_of(store, names.rows)) < 1 || !take_fields(step, values, rules)) return DECLINED;
    long long end = 0;
    if (step->most_bytes) {
        if ((end = take_block(step)) < 0) return DECLINED;
        if ((end = pack(step, end)) < 0) return FAILED;
        if (!is_false(store, names._snapshots)) return DECLINED; /* Store._add undoes what is unfinished */
    }
    return commit(step, end, also);
}

static void release(struct step *step) {
    for (struct field *field = step->fields; field < step->fields + step->count; field++) {
        for (struct value *value = field->values; value < field->values + field->parts; value++) {
            if (value->given.obj) PyBuffer_Release(&value->given);
            if (value->column.obj) PyBuffer_Release(&value->column);
            if (value->made) PyMem_Free(value->made);
        }
        Py_XDECREF(field->encoder);
    }
    if (step->records.obj) PyBuffer_Release(&step->records);
    Py_XDECREF(step->block);
    Py_XDECREF(step->blocks);
}

static int are_writes(PyObject *also) {
    if (!PyList_CheckExact(also) && !PyTuple_CheckExact(also)) return 0;
    for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(also); index++) {
        PyObject *write = PySequence_Fast_GET_ITEM(also, index);
        if (!PyTuple_CheckExact(write) || PyTuple_GET_SIZE(write) != 4) return 0;
    }
    return 1;
}

/* append(store, values, rules, also) says whether it added the step. */
PyObject *append(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 4 || !PyList_CheckExact(arguments[1]) || !PyBytes_CheckExact(arguments[2]) ||
        !PyBytes_GET_SIZE(arguments[2]) || !are_writes(arguments[3]))
        return PyErr_Format(PyExc_TypeError, "append() takes a store, a list of values, rules and writes");
    struct field fields[MOST_FIELDS];
    struct step step = {.store = arguments[0], .fields = fields};
    enum outcome outcome = add(&step, arguments[1], arguments[2], arguments[3]);
    if (outcome == DECLINED) PyErr_Clear();
    release(&step);
    return outcome == FAILED ? NULL : PyBool_FromLong(outcome);
}
