/* A leak test: censuses at counts that the caller chooses, with or without a supervisor. They go to the log that
 * base/leak_test_log.c keeps. Guarded by the GIL. */
#include "hooks.h"

#include <dlfcn.h>

#define FINE_INTERVAL 1024 /* bytes between samples of Python's objects */

static struct counters at_start;
static PyObject *callback;
static int64_t due = INT64_MAX, steps_at_last_call;

static int64_t steps_so_far(void) {
    int64_t manual = counters->manual_steps - at_start.manual_steps;
    return manual ? manual : counters->steps - at_start.steps;
}

/* Calls the leak test back, if its count of steps and updates is reached. Steps see the loop at one place each time, so
 * an update serves only where there has been no step since. */
int leak_test_on_progress(int is_step) {
    if (due == INT64_MAX) return 0;
    int64_t steps = steps_so_far();
    if (steps + counters->updates - at_start.updates < due || (!is_step && steps > steps_at_last_call + 1)) return 0;
    due = INT64_MAX, steps_at_last_call = steps; /* not again meanwhile, from another thread or a finalizer */
    if (!leak_test_began_here()) return 0;
    PyObject *kept = Py_NewRef(callback), *answer = guest_call(kept, NULL, 0);
    Py_DECREF(kept);
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}

static PyObject *begin(PyObject *module, PyObject *arguments) {
    int fd;
    if (!PyArg_ParseTuple(arguments, "i", &fd)) return NULL;
    if (!sampler || leak_test_is_on()) return PyErr_Format(PyExc_RuntimeError, "a leak test cannot begin now");
    if (leak_test_log_open(fd)) return PyErr_SetFromErrno(PyExc_OSError);
    at_start = *counters, steps_at_last_call = 0;
    windows_end_stretch();
    Py_RETURN_NONE;
}

static PyObject *end(PyObject *module, PyObject *unused) {
    int ours = leak_test_log_fd() >= 0;
    if (sampler) {
        sampler->lock();
        leak_test_log_detach();
        sampler->unlock();
        sampler->fix_python_interval(0);
    }
    due = INT64_MAX;
    Py_CLEAR(callback);
    return PyBool_FromLong(ours);
}

static PyObject *call_at(PyObject *module, PyObject *arguments) {
    long long steps_and_updates;
    PyObject *function;
    if (!PyArg_ParseTuple(arguments, "LO", &steps_and_updates, &function)) return NULL;
    Py_XSETREF(callback, Py_NewRef(function));
    due = steps_and_updates;
    Py_RETURN_NONE;
}

static PyObject *counts(PyObject *module, PyObject *unused) {
    return Py_BuildValue("LLL", (long long)steps_so_far(), (long long)(counters->episodes - at_start.episodes),
                         (long long)(counters->updates - at_start.updates));
}

static PyObject *note(PyObject *module, PyObject *message) {
    const char *text = PyUnicode_AsUTF8(message);
    if (!text) return NULL;
    return leak_test_log_write(text) ? PyErr_Format(PyExc_OSError, "its temporary file cannot be written")
                                     : Py_NewRef(Py_None);
}

static PyObject *census(PyObject *module, PyObject *unused) {
    int fd = leak_test_log_fd();
    if (fd < 0) return PyErr_Format(PyExc_OSError, "its temporary file was closed");
    closed_prune(); /* or our own notes of dead envs would read as growth */
    return schedule_census_into(fd, "count") ? NULL : Py_NewRef(Py_None);
}

static PyObject *sample_finely(PyObject *module, PyObject *unused) {
    if (leak_test_is_on()) sampler->fix_python_interval(FINE_INTERVAL), windows_draw_gap();
    Py_RETURN_NONE;
}

static PyObject *malloc_in_use(PyObject *module, PyObject *unused) {
    int64_t in_use = malloc_figures().in_use;
    return PyLong_FromLongLong(Py_MAX(in_use, 0));
}

static PyObject *size_of_process(PyObject *module, PyObject *arguments) {
    int pid;
    return PyArg_ParseTuple(arguments, "i", &pid) ? PyLong_FromLongLong(process_bytes(pid)) : NULL;
}

static PyObject *trim(PyObject *module, PyObject *unused) {
    int (*malloc_trim)(size_t) = dlsym(RTLD_DEFAULT, "malloc_trim");
    if (malloc_trim) malloc_trim(0);
    Py_RETURN_NONE;
}

PyMethodDef leak_test_functions[] = {
    {"leak_test_begin", begin, METH_VARARGS, NULL},
    {"leak_test_end", end, METH_NOARGS, NULL},
    {"leak_test_call_at", call_at, METH_VARARGS, NULL},
    {"leak_test_counts", counts, METH_NOARGS, NULL},
    {"leak_test_note", note, METH_O, NULL},
    {"leak_test_census", census, METH_NOARGS, NULL},
    {"leak_test_sample_finely", sample_finely, METH_NOARGS, NULL},
    {"malloc_in_use", malloc_in_use, METH_NOARGS, NULL},
    {"process_bytes", size_of_process, METH_VARARGS, NULL},
    {"malloc_trim", trim, METH_NOARGS, NULL},
    {0},
};
