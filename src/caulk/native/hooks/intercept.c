/* Intercepts the calls of a Python function in place, by replacing its vectorcall pointer. The function stays the same
 * object, with the same code and attributes, in the same class or module, and a call gets no extra Python frame. So
 * inspect, pickle, mock and torch.compile see what they would see without caulk. Guarded by the GIL. */
#include "hooks.h"

vectorcallfunc call_unintercepted;
static PyObject *plain_function;

#if PY_MINOR_VERSION == 11
/* Python 3.11 alone inlines a call of anything whose type is exactly `function`, without a look at that pointer. There
 * an intercepted function gets a subtype, which has the same name and compares and hashes as `function` does. So only
 * `type(f) is FunctionType` can tell the difference, and tables that dispatch by type, as copy's and dill's do, still
 * work. */
static PyTypeObject InterceptedFunction;

static PyObject *as_plain_type(PyObject *type) {
    return type == (PyObject *)&InterceptedFunction ? (PyObject *)&PyFunction_Type : type;
}

static Py_hash_t hash_type(PyObject *type) { return PyBaseObject_Type.tp_hash(as_plain_type(type)); }

static PyObject *compare_types(PyObject *left, PyObject *right, int operation) {
    if (operation != Py_EQ && operation != Py_NE) Py_RETURN_NOTIMPLEMENTED;
    return PyBool_FromLong((as_plain_type(left) == as_plain_type(right)) == (operation == Py_EQ));
}

static PyTypeObject InterceptedFunctionType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "type",
    .tp_base = &PyType_Type,
    .tp_hash = hash_type,
    .tp_richcompare = compare_types,
};

static PyObject *get_class(PyObject *function, void *unused) { return Py_NewRef(&PyFunction_Type); }

/* __reduce__: the function's name, which tells pickle to store a reference, as it does for any function. */
static PyObject *reduce(PyObject *function, PyObject *unused) {
    return Py_NewRef(((PyFunctionObject *)function)->func_qualname);
}

static PyTypeObject InterceptedFunction = {
    .ob_base = {PyObject_HEAD_INIT(&InterceptedFunctionType) 0},
    .tp_name = "function",
    .tp_base = &PyFunction_Type,
    .tp_getset = (PyGetSetDef[]){{"__class__", get_class}, {0}},
    .tp_methods = (PyMethodDef[]){{"__reduce__", reduce, METH_NOARGS, NULL}, {0}},
};

static int prepare_subtype(void) {
    if (PyType_Ready(&InterceptedFunctionType) || PyType_Ready(&InterceptedFunction)) return -1;
    return PyDict_DelItemString(InterceptedFunction.tp_dict, "__doc__"); /* it would hide each function's own */
}

int is_function_type(PyTypeObject *type) { return type == &PyFunction_Type || type == &InterceptedFunction; }

static PyObject *call_with_plain_type(PyObject *test, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    if (PyVectorcall_NARGS(flags) != 2 || keywords || !Py_IS_TYPE(arguments[0], &InterceptedFunction))
        return call_unintercepted(test, arguments, flags, keywords);
    return call_unintercepted(test, (PyObject *[]){plain_function, arguments[1]}, 2, NULL);
}

PyObject *intercept_type_test(PyObject *module, PyObject *test) {
    intercept(test, call_with_plain_type);
    Py_RETURN_NONE;
}
#else
static int prepare_subtype(void) { return 0; }
int is_function_type(PyTypeObject *type) { return type == &PyFunction_Type; }
PyObject *intercept_type_test(PyObject *module, PyObject *test) { Py_RETURN_NONE; }
#endif

int intercept(PyObject *function, vectorcallfunc interceptor) {
    if (!PyFunction_Check(function) || ((PyFunctionObject *)function)->vectorcall != call_unintercepted) return 0;
#if PY_MINOR_VERSION >= 12
    PyFunction_SetVectorcall((PyFunctionObject *)function, interceptor);
#elif PY_MINOR_VERSION == 11 && defined(Py_DEBUG)
    return 0; /* a debug build asserts the exact type */
#else
    ((PyFunctionObject *)function)->vectorcall = interceptor;
#if PY_MINOR_VERSION == 11
    Py_SET_TYPE(function, &InterceptedFunction);
#endif
#endif
    journal_note(function, interceptor);
    return 1;
}

void intercept_undo(PyObject *function, vectorcallfunc interceptor) {
    if (((PyFunctionObject *)function)->vectorcall != interceptor) return;
    ((PyFunctionObject *)function)->vectorcall = call_unintercepted;
#if PY_MINOR_VERSION == 11
    Py_SET_TYPE(function, &PyFunction_Type);
#endif
}

/* Listeners: the probe's Python, called with the positional arguments each time that a function has returned. */

static PyObject *listeners; /* by function */

static PyObject *tell_listener(PyObject *listener, PyObject *result, PyObject *const *arguments, Py_ssize_t count) {
    PyObject *answer = result && listener ? guest_try(listener, arguments, (size_t)count) : NULL;
    Py_XDECREF(answer);
    if (PyErr_Occurred()) Py_CLEAR(result);
    return result;
}

static PyObject *call_function_and_tell(PyObject *function, PyObject *const *arguments, size_t flags,
                                        PyObject *keywords) {
    PyObject *result = call_unintercepted(function, arguments, flags, keywords);
    PyObject *listener = result ? Py_XNewRef(PyDict_GetItem(listeners, function)) : NULL;
    result = tell_listener(listener, result, arguments, PyVectorcall_NARGS(flags));
    Py_XDECREF(listener);
    return result;
}

static PyObject *call_builtin_and_tell(PyObject *home, PyObject *const *arguments, Py_ssize_t count,
                                       PyObject *keywords) {
    PyObject *builtin = PyDict_GetItemString(PyModule_GetDict(home), "builtin");
    PyObject *listener = PyDict_GetItemString(PyModule_GetDict(home), "listener");
    if (!builtin) return PyErr_Format(PyExc_RuntimeError, "the interpreter is shutting down");
    return tell_listener(listener, PyObject_Vectorcall(builtin, arguments, (size_t)count, keywords), arguments, count);
}

/* Makes a built-in that calls this one and then the listener, with the same type, name and signature. The interpreter
 * calls a built-in's C function directly, so it cannot be intercepted in place. The stand-in is bound to a module of
 * its own, which holds the two. */
static PyObject *stand_in_for(PyCFunctionObject *builtin, PyObject *listener) {
    PyMethodDef *definition = PyMem_RawMalloc(sizeof *definition); /* never freed: the function refers to it */
    if (!definition) return PyErr_NoMemory();
    *definition = (PyMethodDef){builtin->m_ml->ml_name, (PyCFunction)(void (*)(void))call_builtin_and_tell,
                                METH_FASTCALL | METH_KEYWORDS, builtin->m_ml->ml_doc};
    PyObject *home = PyModule_New("caulk"), *stand_in = NULL;
    if (home && !PyModule_AddObjectRef(home, "builtin", (PyObject *)builtin) &&
        !PyModule_AddObjectRef(home, "listener", listener))
        stand_in = PyCFunction_NewEx(definition, home, builtin->m_module);
    Py_XDECREF(home);
    return stand_in;
}

PyObject *intercept_with_listener(PyObject *module, PyObject *arguments) {
    PyObject *function, *listener;
    if (!PyArg_ParseTuple(arguments, "OO", &function, &listener)) return NULL;
    if (PyCFunction_Check(function)) return stand_in_for((PyCFunctionObject *)function, listener);
    if (!is_function_type(Py_TYPE(function))) return PyErr_Format(PyExc_TypeError, "only a function has a listener");
    if (PyDict_SetItem(listeners, function, listener)) return NULL;
    intercept(function, call_function_and_tell);
    return Py_NewRef(function);
}

int intercept_prepare(void) {
    PyObject *code = (PyObject *)PyCode_NewEmpty("", "", 0), *globals = code ? PyDict_New() : NULL;
    plain_function = globals ? PyFunction_New(code, globals) : NULL;
    Py_XDECREF(code);
    Py_XDECREF(globals);
    if (!plain_function || !(listeners = PyDict_New())) return -1;
    call_unintercepted = ((PyFunctionObject *)plain_function)->vectorcall; /* not exported from 3.13 on */
    return prepare_subtype();
}
