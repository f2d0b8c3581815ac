/* A trial: censuses at counts that the caller chooses, written to a file of the caller's, with or without a supervisor.
 *
 * The file has one message a line. It is not on the heap, so the evidence does not read as growth. All state is guarded
 * by the GIL, but for the descriptor, which an event may use from inside malloc, under the sampler's lock. */
#include "core.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <sys/uio.h>

#define FINE_INTERVAL 1024 /* bytes between samples of Python's objects */

static volatile int notes = -1;
static struct stat notes_status;
static pid_t owner;
static struct counters at_start;
static PyObject *callback;
static int64_t due = INT64_MAX, steps_at_last_call;

/* A forked child has the descriptor too, and the program may have closed it and got its number for a file of its own.
 */
static int notes_are_ours(void) {
    struct stat status;
    return notes >= 0 && getpid() == owner && !fstat(notes, &status) && status.st_ino == notes_status.st_ino &&
           status.st_dev == notes_status.st_dev;
}

int trial_is_on(void) { return notes >= 0; }

int trial_note(const char *message) {
    struct iovec parts[] = {{"\n", 1}, {(void *)message, strlen(message)}, {"\n", 1}};
    return notes_are_ours() && writev(notes, parts, 3) == (ssize_t)parts[1].iov_len + 2 ? 0 : -1;
}

static int64_t steps_so_far(void) {
    int64_t manual = counters->manual_steps - at_start.manual_steps;
    return manual ? manual : counters->steps - at_start.steps;
}

/* Steps see the loop at one place each time, so an update serves only where there has been no step since. */
int trial_on_pulse(int is_step) {
    if (due == INT64_MAX) return 0;
    int64_t steps = steps_so_far();
    if (steps + counters->updates - at_start.updates < due || (!is_step && steps > steps_at_last_call + 1)) return 0;
    due = INT64_MAX, steps_at_last_call = steps; /* not again meanwhile, from another thread or a finalizer */
    if (getpid() != owner) return 0;
    PyObject *kept = Py_NewRef(callback), *answer = guest_call(kept, NULL, 0);
    Py_DECREF(kept);
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}

static PyObject *begin(PyObject *module, PyObject *arguments) {
    int fd;
    if (!PyArg_ParseTuple(arguments, "i", &fd)) return NULL;
    if (!sampler || notes >= 0) return PyErr_Format(PyExc_RuntimeError, "a trial cannot begin now");
    if (fstat(fd, &notes_status)) return PyErr_SetFromErrno(PyExc_OSError);
    at_start = *counters, steps_at_last_call = 0;
    owner = getpid(), notes = fd;
    Py_RETURN_NONE;
}

static PyObject *end(PyObject *module, PyObject *unused) {
    int ours = notes_are_ours();
    if (sampler) {
        sampler->lock();
        notes = -1;
        sampler->unlock();
        sampler->fix_python_interval(0);
    }
    due = INT64_MAX;
    Py_CLEAR(callback);
    return PyBool_FromLong(ours);
}

static PyObject *call_at(PyObject *module, PyObject *arguments) {
    long long pulses;
    PyObject *function;
    if (!PyArg_ParseTuple(arguments, "LO", &pulses, &function)) return NULL;
    Py_XSETREF(callback, Py_NewRef(function));
    due = pulses;
    Py_RETURN_NONE;
}

static PyObject *counts(PyObject *module, PyObject *unused) {
    return Py_BuildValue("LLL", (long long)steps_so_far(), (long long)(counters->episodes - at_start.episodes),
                         (long long)(counters->updates - at_start.updates));
}

static PyObject *note(PyObject *module, PyObject *message) {
    const char *text = PyUnicode_AsUTF8(message);
    if (!text) return NULL;
    return trial_note(text) ? PyErr_Format(PyExc_OSError, "its temporary file cannot be written") : Py_NewRef(Py_None);
}

static PyObject *census(PyObject *module, PyObject *unused) {
    if (!notes_are_ours()) return PyErr_Format(PyExc_OSError, "its temporary file was closed");
    closed_prune(); /* or our own notes of dead envs would read as growth */
    return schedule_census_into(notes, "count") ? NULL : Py_NewRef(Py_None);
}

static PyObject *sample_finely(PyObject *module, PyObject *unused) {
    if (notes >= 0) sampler->fix_python_interval(FINE_INTERVAL), pyalloc_sample_soon();
    Py_RETURN_NONE;
}

static PyObject *malloc_in_use(PyObject *module, PyObject *unused) {
    struct statistics {
        size_t before[4], mapped, between[2], in_heap, after[2];
    } (*mallinfo2)(void) = dlsym(RTLD_DEFAULT, "mallinfo2");
    struct statistics now = mallinfo2 ? mallinfo2() : (struct statistics){0};
    return PyLong_FromSize_t(now.mapped + now.in_heap);
}

static PyObject *trim(PyObject *module, PyObject *unused) {
    int (*malloc_trim)(size_t) = dlsym(RTLD_DEFAULT, "malloc_trim");
    if (malloc_trim) malloc_trim(0);
    Py_RETURN_NONE;
}

PyMethodDef trial_functions[] = {
    {"trial_begin", begin, METH_VARARGS, NULL},
    {"trial_end", end, METH_NOARGS, NULL},
    {"trial_call_at", call_at, METH_VARARGS, NULL},
    {"trial_counts", counts, METH_NOARGS, NULL},
    {"trial_note", note, METH_O, NULL},
    {"trial_census", census, METH_NOARGS, NULL},
    {"trial_sample_finely", sample_finely, METH_NOARGS, NULL},
    {"malloc_in_use", malloc_in_use, METH_NOARGS, NULL},
    {"malloc_trim", trim, METH_NOARGS, NULL},
    {0},
};
