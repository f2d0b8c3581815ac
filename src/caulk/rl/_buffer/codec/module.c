#include "codec.h"

PyObject *lz4_compress;
PyTypeObject *encoder_type;

static PyMethodDef functions[] = {{"append", (PyCFunction)(void (*)(void))append, METH_FASTCALL, NULL},
                                  {"decode", decode, METH_VARARGS, NULL},
                                  {NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "caulk.rl._c_codec", NULL, -1, functions};

PyMODINIT_FUNC PyInit__c_codec(void) {
    PyObject *lz4 = PyImport_ImportModule("lz4.block");
    if (!lz4) return NULL;
    lz4_compress = PyObject_GetAttrString(lz4, "compress");
    Py_DECREF(lz4);
    encoder_type = lz4_compress && set_up_append() ? (PyTypeObject *)PyType_FromSpec(&encoder_spec) : NULL;
    PyObject *module = encoder_type ? PyModule_Create(&definition) : NULL;
    if (module && PyModule_AddObjectRef(module, "Encoder", (PyObject *)encoder_type)) Py_CLEAR(module);
    return module;
}
