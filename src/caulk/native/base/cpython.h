/* Everything that depends on CPython's private layout, for 3.10 to 3.14. None of it allocates or needs the GIL
 * when a thread reads its own frames. */
#ifndef CAULK_CPYTHON_H
#define CAULK_CPYTHON_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>

static inline int holds_the_gil(void) {
    PyThreadState *own = PyGILState_GetThisThreadState();
    return own && own == _PyThreadState_UncheckedGet();
}

typedef struct frame frame;

frame *frame_innermost(PyThreadState *thread); /* NULL if there is none */
frame *frame_caller(frame *);
const void *evaluation_on_c_stack(PyThreadState *);  /* a local of the innermost call of the evaluation loop, or NULL */
frame *frame_owned_by(PyObject *generator_or_frame); /* only its slots' addresses may be used */
PyCodeObject *frame_code(frame *);
PyObject *frame_globals(frame *);
int frame_offset(frame *); /* in its bytecode */
static inline int frame_line(frame *self) { return PyCode_Addr2Line(frame_code(self), frame_offset(self)); }
PyObject *frame_slot(frame *, int index); /* borrowed, NULL if unbound; a cell is not unwrapped */

/* Slots are a function's arguments, locals, cells and free variables, in that order. */
int code_slot_count(PyCodeObject *);
PyObject *code_slot_name(PyCodeObject *, int index);

/* An instance's attributes are in a dict or in a bare array of values. Neither is created by asking. */
PyObject *instance_dict(PyObject *);
PyObject **instance_values(PyObject *, int *count, int *separate_block);
PyObject **instance_value_names(PyObject *); /* of one that has such an array; two words apart */

size_t object_size(PyObject *);
/* The same for exactly a tuple, and exactly an int. */
static inline size_t tuple_size(PyObject *tuple) {
    return 16 + offsetof(PyTupleObject, ob_item) + (size_t)Py_SIZE(tuple) * sizeof(PyObject *);
}
static inline size_t int_size(PyObject *number) {
#if PY_MINOR_VERSION >= 12
    size_t digits = ((PyLongObject *)number)->long_value.lv_tag >> 3;
#else
    size_t digits = (size_t)Py_ABS(Py_SIZE(number));
#endif
    return sizeof(PyVarObject) + digits * sizeof(digit);
}
size_t common_size(PyTypeObject *); /* of each of its instances; 0 if they differ */
size_t dict_table_size(PyObject *);

/* A dict's entries where they lie: each is a key and then a value, which is NULL if the entry was deleted. */
struct entries {
    PyObject **first; /* NULL if the dict shares its keys with others, and only PyDict_Next knows their order */
    uint32_t words;   /* from one entry to the next */
    uint32_t count;
};
struct entries dict_entries(PyObject *);

/* The objects that the garbage collector tracks are in rings: the frozen ones, and then each generation from the
 * oldest. An object lies right after its link, and a ring's head has none. */
#define TRACKED_RINGS 4
struct ring {
    uintptr_t next, previous;
};
int tracked_begin(void);
struct ring *tracked_ring(int number);
static inline struct ring *ring_next(const struct ring *link) { return (struct ring *)(link->next & ~(uintptr_t)3); }

#endif
