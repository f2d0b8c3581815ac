/* `_core.tables`: what the files in probe/libraries declare about their libraries, for the C to look up. */
#include "base.h"

static PyObject *tables;

int declared_prepare(PyObject *module) {
    tables = PyDict_New();
    return tables ? PyModule_AddObjectRef(module, "tables", tables) : -1;
}

PyObject *declared_table(const char *table) {
    PyObject *entries = PyDict_GetItemString(tables, table);
    return entries && PyDict_Check(entries) ? entries : NULL;
}

PyObject *declared(const char *table, const char *key) {
    PyObject *entries = declared_table(table);
    return entries ? PyDict_GetItemString(entries, key) : NULL;
}
