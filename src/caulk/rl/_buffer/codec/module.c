#include "codec.h"

PyObject *lz4_compress, *lz4_decompress;

static PyMethodDef functions[] = {{"decode", decode, METH_VARARGS, NULL}, {NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "caulk.rl._c_codec", NULL, -1, functions};

PyMODINIT_FUNC PyInit__c_codec(void) {
    PyObject *lz4 = PyImport_ImportModule("lz4.block");
    if (!lz4) return NULL;
    lz4_compress = PyObject_GetAttrString(lz4, "compress");
    lz4_decompress = lz4_compress ? PyObject_GetAttrString(lz4, "decompress") : NULL;
    Py_DECREF(lz4);
    PyObject *encoder = lz4_decompress ? PyType_FromSpec(&encoder_spec) : NULL;
    PyObject *module = encoder ? PyModule_Create(&definition) : NULL;
    if (module && PyModule_AddObjectRef(module, "Encoder", encoder)) Py_CLEAR(module);
    Py_XDECREF(encoder);
    return module;
}
