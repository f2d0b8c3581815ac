/* The step clock. A Counter stands in a class's dict in place of step(), reset(), render() or close(), adds no Python
 * frame, and counts only the outermost call on each thread. Through the class, and in a pickle, it is the plain
 * function. */
#include "core.h"

#include <structmember.h>

#include "ndarray.h"

enum role { RESET, STEP, VECTOR_STEP, READ_STEP, RENDER, CLOSE, NOTIFY }; /* as in probe/library.py */

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *function, *reader;
    int role;
} Counter;

static __thread int inside;
static int checked_driver;

/* Vector envs whose next step spends some of its slots on resets. Addresses only: no env is kept alive. */
#define VECTOR_ENVS 16
static struct {
    void *env;
    int64_t resets;
} upcoming[VECTOR_ENVS];

#define OPTIMIZERS 32
static void *stepped[OPTIMIZERS];
static int stepped_count;

void clock_restart(void) {
    inside = checked_driver = stepped_count = 0;
    memset(upcoming, 0, sizeof upcoming);
}

static int64_t swap_upcoming(void *env, int64_t resets) {
    int64_t before = 0;
    for (int index = 0; index < VECTOR_ENVS; index++)
        if (upcoming[index].env == env) before = upcoming[index].resets, upcoming[index].env = NULL;
    for (int index = 0; resets && index < VECTOR_ENVS; index++)
        if (!upcoming[index].env) upcoming[index].env = env, upcoming[index].resets = resets, resets = 0;
    return before;
}

/* Is this process a vector env's worker, whose steps the parent counts? */
static void check_driver(void) {
    checked_driver = 1;
    for (frame *current = frame_innermost(PyThreadState_Get()); current; current = frame_caller(current)) {
        PyCodeObject *code = frame_code(current);
        const char *name = PyUnicode_IS_ASCII(code->co_name) ? PyUnicode_DATA(code->co_name) : "";
        PyObject *suffix = declared("workers", name);
        if (suffix && PyUnicode_Tailmatch(code->co_filename, suffix, 0, PY_SSIZE_T_MAX, 1) == 1) counters->driven = 1;
    }
}

/* Never asks an array or a user's object for its truth: that could run code, or wait for a GPU. */
static int is_true(PyObject *flag) {
    if (flag == Py_False) return 0;
    if (flag == Py_True) return 1;
    return (PyLong_CheckExact(flag) || !strncmp(Py_TYPE(flag)->tp_name, "numpy.bool", 10)) &&
           PyObject_IsTrue(flag) == 1;
}

static struct ndarray *as_flags(PyObject *object) {
    struct ndarray *array = (struct ndarray *)object;
    return !strcmp(Py_TYPE(object)->tp_name, "numpy.ndarray") && array->rank == 1 && array->dtype->kind == 'b' ? array
                                                                                                               : NULL;
}

/* A reader returns (steps, episodes, slots of the next step that are resets). It catches its own errors, so an
 * exception here is the program's, from a signal handler, and must go on. */
static int count_by_reader(Counter *self, PyObject *env, PyObject *result, int64_t ended) {
    PyObject *answer = PyObject_CallFunction(self->reader, "OOL", env, result, (long long)ended);
    long long steps, episodes, resets;
    int parsed = answer && PyArg_ParseTuple(answer, "LLL", &steps, &episodes, &resets);
    Py_XDECREF(answer);
    if (!parsed) return -1;
    int64_t spent = swap_upcoming(env, resets);
    counters->steps += steps - spent;
    counters->vector_steps += steps - spent;
    counters->resets += spent;
    counters->episodes += episodes;
    return 0;
}

static int count(Counter *self, PyObject *env, PyObject *result) {
    if (self->role == RESET) {
        counters->resets++;
        swap_upcoming(env, 0);
        return 0;
    }
    if (self->role == READ_STEP) return count_by_reader(self, env, result, 0);
    /* (obs, reward, terminated, truncated, info), or (obs, reward, done, info) */
    Py_ssize_t size = PyTuple_Check(result) ? PyTuple_GET_SIZE(result) : 0;
    PyObject *first = size >= 4 ? PyTuple_GET_ITEM(result, 2) : Py_False;
    PyObject *second = size >= 5 ? PyTuple_GET_ITEM(result, 3) : first;
    if (self->role == STEP) {
        counters->steps++;
        counters->episodes += is_true(first) || is_true(second);
        return 0;
    }
    struct ndarray *terminated = as_flags(first), *truncated = as_flags(second);
    if (!terminated || !truncated || terminated->shape[0] != truncated->shape[0])
        return count_by_reader(self, env, result, 0);
    int64_t slots = terminated->shape[0], ended = 0;
    for (int64_t slot = 0; slot < slots; slot++)
        ended += terminated->data[slot * terminated->strides[0]] || truncated->data[slot * truncated->strides[0]];
    if (ended) return count_by_reader(self, env, result, ended);
    int64_t spent = swap_upcoming(env, 0);
    counters->steps += slots - spent;
    counters->vector_steps += slots - spent;
    counters->resets += spent;
    return 0;
}

static PyObject *call_counted(Counter *self, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    if (inside) return PyObject_Vectorcall(self->function, arguments, flags, keywords);
    inside = 1;
    self->role == RESET ? occasions_on_reset() : occasions_on_progress();
    if (self->role != RESET && !counters->manual_steps) {
        if (UNLIKELY(!checked_driver)) check_driver();
        if (schedule_on_step()) return inside = 0, NULL;
    }
    if (self->role != RESET && trial_on_pulse(1)) return inside = 0, NULL;
    PyObject *result = PyObject_Vectorcall(self->function, arguments, flags, keywords);
    if (result && count(self, arguments[0], result)) Py_CLEAR(result);
    inside = 0;
    return result;
}

static PyObject *counter_call(PyObject *callable, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    Counter *self = (Counter *)callable;
    if (PyVectorcall_NARGS(flags) < 1 && self->role != NOTIFY)
        return PyObject_Vectorcall(self->function, arguments, flags, keywords);
    if (self->role >= STEP && self->role <= READ_STEP) return call_counted(self, arguments, flags, keywords);
    int began =
        (self->role == RESET || self->role == RENDER) && occasion_begin(self->role == RESET ? AT_RESET : AT_RENDER);
    if (self->role == RESET) closed_remove(arguments[0]); /* many envs work as well after close() */
    PyObject *result = self->role == RESET ? call_counted(self, arguments, flags, keywords)
                                           : PyObject_Vectorcall(self->function, arguments, flags, keywords);
    if (began) occasion_end();
    if (result && self->role == CLOSE) closed_add(arguments[0]);
    if (result && self->role == NOTIFY) {
        PyObject *answer = PyObject_Vectorcall(self->reader, arguments, (size_t)PyVectorcall_NARGS(flags), NULL);
        if (!answer) Py_CLEAR(result);
        Py_XDECREF(answer);
    }
    return result;
}

static PyObject *counter_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *function, *reader;
    int role;
    if (!PyArg_ParseTuple(arguments, "OiO", &function, &role, &reader)) return NULL;
    Counter *self = (Counter *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->call = counter_call;
    self->function = Py_NewRef(function);
    self->reader = Py_NewRef(reader);
    self->role = role;
    return (PyObject *)self;
}

static int counter_traverse(Counter *self, visitproc visit, void *arg) {
    Py_VISIT(self->function);
    Py_VISIT(self->reader);
    return 0;
}

static void counter_dealloc(Counter *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->function);
    Py_XDECREF(self->reader);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *counter_get(PyObject *self, PyObject *instance, PyObject *owner) {
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(((Counter *)self)->function);
}

static PyObject *counter_getattr(PyObject *self, PyObject *name) {
    static const char *const own[] = {"__wrapped__", "__reduce__", "__reduce_ex__", "__class__", "__get__", "__call__"};
    for (size_t index = 0; index < Py_ARRAY_LENGTH(own); index++)
        if (!PyUnicode_CompareWithASCIIString(name, own[index])) return PyObject_GenericGetAttr(self, name);
    return PyObject_GetAttr(((Counter *)self)->function, name);
}

static int counter_setattr(PyObject *self, PyObject *name, PyObject *value) {
    return PyObject_SetAttr(((Counter *)self)->function, name, value);
}

/* cloudpickle stores a script's classes by value, dict and all. This unpickles as operator.getitem((function,), 0). */
static PyObject *counter_reduce(Counter *self, PyObject *unused) {
    PyObject *module = PyImport_ImportModule("operator");
    PyObject *getitem = module ? PyObject_GetAttrString(module, "getitem") : NULL;
    Py_XDECREF(module);
    return getitem ? Py_BuildValue("N((O)i)", getitem, self->function, 0) : NULL;
}

PyTypeObject CounterType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "caulk.native._core.Counter",
    .tp_basicsize = sizeof(Counter),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_new = counter_new,
    .tp_dealloc = (destructor)counter_dealloc,
    .tp_traverse = (traverseproc)counter_traverse,
    .tp_vectorcall_offset = offsetof(Counter, call),
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = counter_get,
    .tp_getattro = counter_getattr,
    .tp_setattro = counter_setattr,
    .tp_members = (PyMemberDef[]){{"__wrapped__", T_OBJECT, offsetof(Counter, function), READONLY, NULL}, {0}},
    .tp_methods = (PyMethodDef[]){{"__reduce__", (PyCFunction)counter_reduce, METH_NOARGS, NULL}, {0}},
};

PyObject *clock_step(PyObject *module, PyObject *number) {
    long long steps = PyLong_AsLongLong(number);
    if (steps == -1 && PyErr_Occurred()) return NULL;
    if (schedule_on_step() || trial_on_pulse(1)) return NULL;
    counters->manual_steps += steps;
    Py_RETURN_NONE;
}

/* Called by torch's hook after each optimizer step. One update is one round of the optimizers, as SAC has three. */
PyObject *clock_update(PyObject *module, PyObject *optimizer) {
    frame *hook = frame_innermost(PyThreadState_Get()), *hook_runner = hook ? frame_caller(hook) : NULL;
    if (!hook_runner) Py_RETURN_NONE;
    for (frame *outer = frame_caller(hook_runner); outer; outer = frame_caller(outer))
        if (frame_code(outer) == frame_code(hook_runner)) Py_RETURN_NONE; /* super().step(): the outer call counts */
    int again = stepped_count == 0 || stepped_count == OPTIMIZERS;
    for (int index = 0; index < stepped_count; index++) again |= stepped[index] == optimizer;
    if (again) {
        stepped_count = 0;
        occasions_on_progress();
        if (schedule_on_update() || trial_on_pulse(0)) return NULL;
        counters->updates++;
    }
    if (stepped_count < OPTIMIZERS) stepped[stepped_count++] = optimizer;
    Py_RETURN_NONE;
}
