/* Tells an outermost step or reset from one that it makes in turn, as a wrapper does. Guarded by the GIL.
 *
 * A flag for each thread would not do: under gevent, many steps are under way on one thread. So each outermost call is
 * known by the frame that made it, and a call is nested if such a frame is on its own stack. */
#include "hooks.h"

static struct open_call {
    const void *mark;             /* its caller's frame or, at the bottom of a stack, its own code */
    PyThreadState *vector_thread; /* of a vector env's call */
} *calls;
static size_t count, room;

void nesting_restart(void) { count = 0; }

static int is_open(const void *mark) {
    for (size_t index = 0; index < count; index++)
        if (calls[index].mark == mark) return 1;
    return 0;
}

int nesting_is_inside_call(void) {
    frame *current = count ? frame_innermost(PyThreadState_Get()) : NULL;
    while (current && !is_open(current)) {
        frame *caller = frame_caller(current);
        if (!caller) return is_open(frame_code(current));
        current = caller;
    }
    return current != NULL;
}

int nesting_is_beside_vector_call(void) {
    for (size_t index = 0; index < count; index++)
        if (calls[index].vector_thread == PyThreadState_Get()) return 1;
    return 0;
}

const void *nesting_enter(PyObject *function, int is_vector) {
    if (count == room) {
        struct open_call *larger = PyMem_RawRealloc(calls, (2 * room + 8) * sizeof *calls);
        if (!larger) return NULL;
        calls = larger, room = 2 * room + 8;
    }
    PyThreadState *thread = PyThreadState_Get();
    const void *caller = frame_innermost(thread), *mark = caller ? caller : ((PyFunctionObject *)function)->func_code;
    calls[count++] = (struct open_call){mark, is_vector ? thread : NULL};
    return mark;
}

/* Ends an outermost call. The mark may be unknown: after a fork, the child leaves calls that nesting_restart has
 * forgotten. */
void nesting_leave(const void *mark) {
    for (size_t index = count; index-- > 0;) {
        if (calls[index].mark != mark) continue;
        calls[index] = calls[--count];
        return;
    }
}
