/* Calls the probe's own Python from inside the program, and tells the probe's errors from the program's. */
#include "base.h"

#include <signal.h>

/* Calls the probe's Python with torch.compile switched off. Inside a compiled region, torch.compile compiles every new
 * Python frame on the thread, and would take ours too. */
PyObject *guest_call(PyObject *callable, PyObject *const *arguments, size_t count) {
    int is_hooked = _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) != _PyEval_EvalFrameDefault;
    PyObject *set_compiler = is_hooked ? declared("dynamo", "set_eval_frame") : NULL;
    PyObject *compiler = set_compiler ? PyObject_CallOneArg(set_compiler, Py_None) : NULL;
    if (set_compiler && !compiler) return NULL;
    PyObject *result = PyObject_Vectorcall(callable, arguments, count, NULL);
    if (compiler) {
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        Py_XDECREF(PyObject_CallOneArg(set_compiler, compiler));
        Py_DECREF(compiler);
        PyErr_Restore(type, error, traceback);
    }
    return result;
}

/* Whether one of the callee's variables is its caller's frame. That marks a signal handler, which is given the frame
 * that it interrupted. */
static int was_given(frame *callee, PyObject *caller) {
    for (int slot = 0; slot < code_slot_count(frame_code(callee)); slot++) {
        PyObject *value = frame_slot(callee, slot);
        if (value && PyCell_Check(value)) value = PyCell_GET(value);
        if (value && PyTuple_CheckExact(value) && Py_SIZE(value)) value = PyTuple_GET_ITEM(value, Py_SIZE(value) - 1);
        if (value == caller) return 1;
    }
    return 0;
}

static int is_installed_handler(PyCodeObject *code) {
    PyObject *signals = PyDict_GetItemString(PyImport_GetModuleDict(), "_signal");
    int found = 0;
    for (int number = 1; signals && number < NSIG && !found; number++) {
        PyObject *handler = PyObject_CallMethod(signals, "getsignal", "i", number);
        if (!handler) return PyErr_Clear(), 0;
        PyObject *function = PyMethod_Check(handler) ? PyMethod_GET_FUNCTION(handler) : handler;
        found = PyFunction_Check(function) && PyFunction_GET_CODE(function) == (PyObject *)code;
        Py_DECREF(handler);
    }
    return found;
}

/* Whether an error is the program's own. Those can surface in our code in two ways: a signal handler
 * raises one, or another thread sets one with PyThreadState_SetAsyncExc, as timeout libraries do. The second kind is
 * made from its class, with no arguments. */
static int is_programs(PyObject *error) {
    if (!PyErr_GivenExceptionMatches(error, PyExc_Exception)) return 1;
    PyBaseExceptionObject *fields = (PyBaseExceptionObject *)error;
    int is_bare = !fields->args || !Py_SIZE(fields->args);
    if (is_bare && !Py_IS_TYPE(error, (PyTypeObject *)PyExc_AssertionError) &&
        !Py_IS_TYPE(error, (PyTypeObject *)PyExc_MemoryError))
        return 1;
    PyTracebackObject *link =
        fields->traceback && PyTraceBack_Check(fields->traceback) ? (void *)fields->traceback : NULL;
    for (; link && link->tb_next; link = link->tb_next) {
        frame *callee = frame_owned_by((PyObject *)link->tb_next->tb_frame);
        if (was_given(callee, (PyObject *)link->tb_frame) || is_installed_handler(frame_code(callee))) return 1;
    }
    return 0;
}

PyObject *guest_is_programs_error(PyObject *module, PyObject *error) {
    return PyBool_FromLong(PyExceptionInstance_Check(error) && is_programs(error));
}

PyObject *guest_try(PyObject *callable, PyObject *const *arguments, size_t count) {
    static int told;
    PyObject *result = guest_call(callable, arguments, count), *type, *error, *traceback;
    if (result) return result;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    if (is_programs(error)) return PyErr_Restore(type, error, traceback), NULL;
    if (!told++) {
        char message[200];
        snprintf(message, sizeof message,
                 "problem A hook of caulk's failed (%.60s), so a count or an event is missing.",
                 Py_TYPE(error)->tp_name);
        channel_send(message, -1);
    }
    Py_DECREF(type);
    Py_DECREF(error);
    Py_XDECREF(traceback);
    return NULL;
}
