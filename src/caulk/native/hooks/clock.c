/* The step clock. It intercepts step(), reset(), render() and close() of env classes, an optimizer's end of step and
 * caulk.step(), and counts only the outermost call of a nest. Guarded by the GIL. */
#include "hooks.h"

#include "../base/ndarray.h"

enum role { RESET, STEP, RENDER, CLOSE, UPDATE, MANUAL_STEP, EAGER_UPDATE }; /* as in probe/library.py */
enum result { ONE_ENV, VECTOR, OTHER };                                      /* what step() returns; likewise */

/* A base class of envs. */
#define MOST_FAMILIES 32
static struct family {
    PyTypeObject *base;
    PyObject *reader;
    enum result result;
} families[MOST_FAMILIES];
static int family_count;
static struct latest_family {
    PyTypeObject *type;
    unsigned version;
    const struct family *family;
} latest;

static int checked_driver;

/* Vector envs whose next step spends some of its slots on resets. Addresses only: no env is kept alive. */
#define VECTOR_ENVS 16
static struct {
    void *env;
    int64_t resets;
} upcoming[VECTOR_ENVS];

/* The env whose last step was truncated, until any env is reset. A loop that ignores the flag gets it at every further
 * step, and those end no more episodes. */
static void *overrun;

#define OPTIMIZERS 32
static void *stepped[OPTIMIZERS];
static int stepped_count;

void clock_restart(void) {
    checked_driver = stepped_count = 0;
    overrun = NULL;
    nesting_restart();
    env_ages_restart();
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

/* Sets `driven` if this process is a vector env's worker, whose steps the parent counts. */
static void check_driver(void) {
    checked_driver = 1;
    for (frame *current = frame_innermost(PyThreadState_Get()); current; current = frame_caller(current)) {
        PyCodeObject *code = frame_code(current);
        const char *name = PyUnicode_IS_ASCII(code->co_name) ? PyUnicode_DATA(code->co_name) : "";
        PyObject *suffixes = declared("workers", name);
        for (Py_ssize_t index = 0; suffixes && index < PyList_GET_SIZE(suffixes); index++)
            if (PyUnicode_Tailmatch(code->co_filename, PyList_GET_ITEM(suffixes, index), 0, PY_SSIZE_T_MAX, 1) == 1)
                counters->driven = 1;
    }
}

/* Whether a step's flag is a true bool or int. It never asks an array or a user's object for its truth: that could run
 * code, or wait for a GPU. */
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

static void count_slots(const struct family *family, PyObject *env, int64_t slots, int64_t episodes,
                        int64_t upcoming_resets) {
    int64_t spent = swap_upcoming(env, upcoming_resets);
    counters->steps += slots - spent;
    if (family->result == VECTOR || slots > 1) counters->vector_steps += slots - spent;
    counters->resets += spent;
    counters->episodes += episodes;
}

/* Counts a step through its library's reader, which returns (steps, episodes, slots of the next step that are resets).
 */
static int count_by_reader(const struct family *family, PyObject *env, PyObject *result, int64_t ended) {
    double began = seconds_now();
    PyObject *known = PyLong_FromLongLong(ended);
    PyObject *answer = known ? guest_try(family->reader, (PyObject *[]){env, result, known}, 3) : NULL;
    long long steps, episodes, resets;
    if (answer && PyArg_ParseTuple(answer, "LLL", &steps, &episodes, &resets))
        count_slots(family, env, steps, episodes, resets);
    Py_XDECREF(answer);
    Py_XDECREF(known);
    count_brief_work(seconds_now() - began);
    return PyErr_Occurred() ? -1 : 0;
}

static int count_step(const struct family *family, PyObject *env, PyObject *result) {
    if (family->result == OTHER) return count_by_reader(family, env, result, 0);
    /* (obs, reward, terminated, truncated, info), or (obs, reward, done, info) */
    Py_ssize_t size = PyTuple_Check(result) ? PyTuple_GET_SIZE(result) : 0;
    PyObject *first = size >= 4 ? PyTuple_GET_ITEM(result, 2) : Py_False;
    PyObject *second = size >= 5 ? PyTuple_GET_ITEM(result, 3) : first;
    /* A wrapper for one env may be around a batch, and then its reader decides. */
    int has_several = first != Py_False && (PyList_CheckExact(first) || as_flags(first));
    if (family->result == ONE_ENV && (!has_several || family->reader == Py_None)) {
        counters->steps++;
        int is_truncated = size >= 5 && is_true(second);
        counters->episodes += is_truncated ? overrun != env : is_true(first);
        if (is_truncated || overrun == env) overrun = is_truncated ? env : NULL;
        return 0;
    }
    struct ndarray *terminated = as_flags(first), *truncated = as_flags(second);
    if (!terminated || !truncated || terminated->shape[0] != truncated->shape[0])
        return count_by_reader(family, env, result, 0);
    int64_t slots = terminated->shape[0], ended = 0;
    for (int64_t slot = 0; slot < slots; slot++)
        ended += terminated->data[slot * terminated->strides[0]] || truncated->data[slot * truncated->strides[0]];
    if (ended || family->result == ONE_ENV) return count_by_reader(family, env, result, ended);
    count_slots(family, env, slots, 0, 0);
    return 0;
}

/* Of several families, a class has that of its nearest base, but ONE_ENV comes last: a vector env may be a plain env
 * too. Of two with the same base, it has the later. */
static const struct family *family_of_type(PyTypeObject *type) {
    PyObject *bases = type->tp_mro;
    const struct family *plain = NULL;
    for (Py_ssize_t place = 0; bases && place < PyTuple_GET_SIZE(bases); place++)
        for (int index = family_count; index-- > 0;) {
            if ((PyObject *)families[index].base != PyTuple_GET_ITEM(bases, place)) continue;
            if (families[index].result != ONE_ENV) return &families[index];
            if (!plain) plain = &families[index];
        }
    return plain;
}

/* The family of the env that a method was called on. NULL if the first argument is no env: a mixin's method may serve
 * other classes too. A class's version tag is never another's, changes with its bases, and is 0 while there is none. */
static const struct family *family_of(PyObject *const *arguments, size_t flags) {
    if (!PyVectorcall_NARGS(flags)) return NULL;
    PyTypeObject *type = Py_TYPE(arguments[0]);
    if (type != latest.type || !latest.version || type->tp_version_tag != latest.version)
        latest = (struct latest_family){type, type->tp_version_tag, family_of_type(type)};
    return latest.family;
}

/* The env's family if this call is to be counted, and NULL if it is part of another. A vector env may step its envs in
 * greenlets, on stacks of their own. */
static const struct family *family_if_outermost(PyObject *const *arguments, size_t flags) {
    const struct family *family = nesting_is_inside_call() ? NULL : family_of(arguments, flags);
    return family && family->result == ONE_ENV && nesting_is_beside_vector_call() ? NULL : family;
}

static int before_step(void) {
    if (!counters->manual_steps) {
        if (UNLIKELY(!checked_driver)) check_driver();
        if (schedule_on_step()) return -1;
    }
    return leak_test_on_progress(1);
}

/* Notes whose the steps are that have just been counted. */
static void attribute_steps(PyObject *env, int64_t steps_before, int is_evaluation) {
    if (is_evaluation) evaluation_steps.of_envs += counters->steps - steps_before;
    else if (counters->steps > steps_before) env_ages_on_step(env, steps_before);
}

static PyObject *on_step(PyObject *function, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    const struct family *family = family_if_outermost(arguments, flags);
    if (!family) return call_unintercepted(function, arguments, flags, keywords);
    const void *mark = nesting_enter(function, family->result == VECTOR);
    int is_evaluation = env_phase_on_progress();
    PyObject *result = before_step() ? NULL : call_unintercepted(function, arguments, flags, keywords);
    int64_t steps_before = counters->steps;
    if (result && count_step(family, arguments[0], result)) Py_CLEAR(result);
    attribute_steps(arguments[0], steps_before, is_evaluation);
    nesting_leave(mark);
    return result;
}

static PyObject *on_reset(PyObject *function, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    if (!family_of(arguments, flags)) return call_unintercepted(function, arguments, flags, keywords);
    int began = env_phase_begin(AT_RESET);
    overrun = NULL;
    closed_remove(arguments[0]); /* many envs work as well after close() */
    const struct family *outermost = family_if_outermost(arguments, flags);
    /* An inner env too: a wrapper that only relays steps leaves them to be counted there. */
    if (schedule_is_running() && (outermost || !nesting_is_beside_vector_call())) env_ages_on_reset(arguments[0]);
    const void *mark = outermost ? nesting_enter(function, outermost->result == VECTOR) : NULL;
    if (outermost) env_phase_on_reset();
    PyObject *result = call_unintercepted(function, arguments, flags, keywords);
    if (outermost && result) counters->resets++, swap_upcoming(arguments[0], 0);
    if (outermost) nesting_leave(mark);
    if (began) env_phase_end();
    return result;
}

static PyObject *on_render(PyObject *function, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    int began = family_of(arguments, flags) && env_phase_begin(AT_RENDER);
    PyObject *result = call_unintercepted(function, arguments, flags, keywords);
    if (began) env_phase_end();
    return result;
}

static PyObject *on_close(PyObject *function, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    PyObject *result = call_unintercepted(function, arguments, flags, keywords);
    if (result && family_of(arguments, flags)) closed_add(arguments[0]), env_ages_on_close(arguments[0]);
    return result;
}

/* Counts an optimizer's step, if it begins an update. One update is one round of the optimizers, as SAC has three. */
static int count_in_round(void *optimizer) {
    int again = stepped_count == 0 || stepped_count == OPTIMIZERS;
    for (int index = 0; index < stepped_count; index++) again |= stepped[index] == optimizer;
    if (again) {
        stepped_count = 0;
        env_phase_on_progress();
        if (schedule_on_update() || leak_test_on_progress(0)) return -1;
        counters->updates++;
    }
    if (stepped_count < OPTIMIZERS) stepped[stepped_count++] = optimizer;
    return 0;
}

PyObject *clock_end_round(PyObject *module, PyObject *unused) {
    stepped_count = 0;
    Py_RETURN_NONE;
}

/* Counts the step of a torch optimizer. The innermost frame is the wrapper around step(). */
static int count_update(PyObject *optimizer) {
    frame *wrapper = frame_innermost(PyThreadState_Get());
    if (!wrapper) return 0;
    for (frame *outer = frame_caller(wrapper); outer; outer = frame_caller(outer))
        if (frame_code(outer) == frame_code(wrapper)) return 0; /* super().step(): the outer call counts */
    return count_in_round(optimizer);
}

static PyObject *on_update(PyObject *function, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    if (PyVectorcall_NARGS(flags) && count_update(arguments[0])) return NULL;
    return call_unintercepted(function, arguments, flags, keywords);
}

/* Counts a call of optax's apply_updates(), unless JAX is only tracing it. There is no optimizer object, so the stack
 * that calls stands for one. */
static PyObject *on_eager_update(PyObject *function, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    PyObject *test = declared("optax", "is_eager"), *answer = test ? guest_try(test, NULL, 0) : NULL;
    int is_eager = answer == Py_True;
    Py_XDECREF(answer);
    if (PyErr_Occurred() || (is_eager && count_in_round((void *)(uintptr_t)current_stack()))) return NULL;
    return call_unintercepted(function, arguments, flags, keywords);
}

/* Counts the steps of a caulk.step(). The intercepted function is empty, so it is not called. */
static PyObject *on_manual_step(PyObject *function, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    long long steps = PyVectorcall_NARGS(flags) ? PyLong_AsLongLong(arguments[0]) : 0;
    if ((steps == -1 && PyErr_Occurred()) || schedule_on_step() || leak_test_on_progress(1)) return NULL;
    counters->manual_steps += steps;
    if (env_phase_on_progress()) evaluation_steps.manual += steps;
    Py_RETURN_NONE;
}

PyObject *clock_count_calls(PyObject *module, PyObject *arguments) {
    static const vectorcallfunc interceptors[] = {on_reset,  on_step,        on_render,      on_close,
                                                  on_update, on_manual_step, on_eager_update};
    PyObject *function;
    unsigned role;
    if (!PyArg_ParseTuple(arguments, "OI", &function, &role)) return NULL;
    if (role >= Py_ARRAY_LENGTH(interceptors)) return PyErr_Format(PyExc_ValueError, "there is no such role");
    intercept(function, interceptors[role]);
    Py_RETURN_NONE;
}

PyObject *clock_add_family(PyObject *module, PyObject *arguments) {
    struct family family;
    if (!PyArg_ParseTuple(arguments, "O!iO", &PyType_Type, &family.base, &family.result, &family.reader)) return NULL;
    if (family_count == MOST_FAMILIES) return PyErr_Format(PyExc_RuntimeError, "there are too many kinds of env");
    Py_INCREF(family.base);
    Py_INCREF(family.reader);
    families[family_count++] = family;
    latest.type = NULL;
    Py_RETURN_NONE;
}
