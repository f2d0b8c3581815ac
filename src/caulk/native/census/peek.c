/* Reads memory that may not be there. write() reports a bad address, where memcpy would crash. */
#include "census.h"

#include <sys/mman.h>

#define LOWEST_ADDRESS 65536

static int file = -1; /* kept open for the length of a census */

void peek_end(void) {
    if (file >= 0) close(file);
    file = -1;
}

int peek(const void *address, void *into, size_t size) {
    if ((uintptr_t)address < LOWEST_ADDRESS || (uintptr_t)address >> 56) return 0;
    if (file < 0) file = memory_file("caulk-peek");
    int copied =
        file >= 0 && pwrite(file, address, size, 0) == (ssize_t)size && pread(file, into, size, 0) == (ssize_t)size;
    if (!census_is_running) peek_end();
    return copied;
}

/* Whether the address is that of a C++ object with this in its class's name. By the C++ ABI, the word before a vtable
 * points to a type_info, whose second word points to the mangled name. */
int is_cxx_object(const void *address, const char *part_of_name) {
    char **vtable, **info, *name, text[64] = "";
    return !((uintptr_t)address & 7) && peek(address, &vtable, sizeof vtable) && vtable &&
           peek(vtable - 1, &info, sizeof info) && info && peek(info + 1, &name, sizeof name) &&
           peek(name, text, sizeof text - 1) && text[0] == 'N' && strstr(text, part_of_name);
}

PyObject *peek_from_python(PyObject *module, PyObject *arguments) {
    unsigned long long address;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "Kn", &address, &size)) return NULL;
    PyObject *copy = PyBytes_FromStringAndSize(NULL, size);
    if (!copy || peek((void *)(uintptr_t)address, PyBytes_AS_STRING(copy), (size_t)size)) return copy;
    Py_DECREF(copy);
    return PyErr_Format(PyExc_OSError, "that memory cannot be read");
}
