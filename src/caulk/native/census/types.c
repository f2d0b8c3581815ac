/* Sorts types by how their instances are walked. */
#include "census.h"

#include <structmember.h>

static struct map known;
_Static_assert(sizeof(struct type) <= 16, "a type is copied by value");
static struct vector types;
struct recent_type recent_types[RECENT_TYPES];

static int derives_from(PyTypeObject *type, const char *table) {
    PyObject *base = declared(table, "type");
    return base && PyType_Check(base) && PyType_IsSubtype(type, (PyTypeObject *)base);
}

static int derives_from_any(PyTypeObject *type, const char *table) {
    PyObject *classes = declared_table(table), *key, *base;
    for (Py_ssize_t position = 0; classes && PyDict_Next(classes, &position, &key, &base);)
        if (PyType_Check(base) && PyType_IsSubtype(type, (PyTypeObject *)base)) return 1;
    return 0;
}

/* The standard extension type of that name among a type's bases, or NULL. Standard extension types are static or
 * immutable, so a class of the program's cannot pass for one by its name. */
static PyTypeObject *base_named(PyTypeObject *type, const char *name) {
    for (; type; type = type->tp_base)
        if ((type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE) && !strcmp(type->tp_name, name)) return type;
    return NULL;
}

static enum kind kind_of(PyTypeObject *type) {
    if (type->tp_flags & Py_TPFLAGS_LIST_SUBCLASS) return LIST;
    if (type->tp_flags & Py_TPFLAGS_TUPLE_SUBCLASS) return TUPLE;
    if (type->tp_flags & Py_TPFLAGS_DICT_SUBCLASS) return DICT;
    if (type->tp_flags & Py_TPFLAGS_TYPE_SUBCLASS) return TYPE;
    if (is_function_type(type)) return FUNCTION;
    if (type == &PyCell_Type) return CELL;
    if (type == &PyGen_Type || type == &PyCoro_Type || type == &PyAsyncGen_Type || type == &PyFrame_Type)
        return SUSPENDED;
    if (PyType_IsSubtype(type, &PySet_Type) || PyType_IsSubtype(type, &PyFrozenSet_Type)) return SET;
    if (base_named(type, "collections.deque")) return DEQUE;
    if (base_named(type, "functools._lru_cache_wrapper")) return LRU_CACHE;
    if (base_named(type, "functools._lru_list_elem")) return LRU_LINK;
    if (type == &PyByteArray_Type || (base_named(type, "array.array") == type) ||
        (base_named(type, "mmap.mmap") == type))
        return BYTE_BUFFER;
    if (base_named(type, "_io.StringIO")) return STRING_IO;
    if (derives_from(type, "numpy")) return NDARRAY;
    if (derives_from(type, "torch")) return TENSOR;
    if (derives_from(type, "jax")) return JAX_ARRAY;
    if (derives_from(type, "ray")) return RAY_REFERENCE;
    PyObject *edges = declared("torch", "edges_name");
    if (edges && _PyType_Lookup(type, edges)) return GRAPH_NODE;
    return PyType_IS_GC(type) || type->tp_dictoffset || type == &PyCode_Type ? PLAIN : ATOM;
}

/* The name of the nearest base that an extension defines. Such a type has its package in tp_name, or at least a
 * destructor of its own; the built-ins and class statements have neither. */
static const char *c_name(PyTypeObject *type) {
    PyTypeObject *plain = (PyTypeObject *)declared("python", "plain_class");
    for (; type; type = type->tp_base) {
        int own_destructor = plain && (type->tp_flags & Py_TPFLAGS_HEAPTYPE) && type->tp_dealloc != plain->tp_dealloc;
        if (own_destructor || strchr(type->tp_name, '.')) return type->tp_name;
    }
    return NULL;
}

static int is_opaque(const char *name) {
    PyObject *transparent = declared("python", "transparent_packages");
    char package[64];
    snprintf(package, sizeof package, "%.*s", (int)strcspn(name, "."), name);
    return transparent && !PyDict_GetItemString(transparent, package);
}

static int is_code(PyTypeObject *type) {
    return is_function_type(type) || type == &PyCode_Type || type == &PyCFunction_Type || type == &PyProperty_Type ||
           type == &PyStaticMethod_Type || type == &PyClassMethod_Type || type == &PyMethodDescr_Type ||
           type == &PyGetSetDescr_Type || type == &PyMemberDescr_Type || type == &PyWrapperDescr_Type ||
           type == &PyInstanceMethod_Type || type == &_PyWeakref_RefType;
}

/* Whether a type is a test runner's, by the module or the package of any of its classes. */
static int is_runners(PyTypeObject *type) {
    PyObject *runners = leak_test_is_on() ? declared_table("runners") : NULL;
    for (; runners && type && (type->tp_flags & Py_TPFLAGS_HEAPTYPE); type = type->tp_base) {
        PyObject *module = type->tp_dict ? PyDict_GetItemString(type->tp_dict, "__module__") : NULL;
        if (!module || !PyUnicode_CheckExact(module) || !PyUnicode_IS_ASCII(module)) continue;
        const char *name = PyUnicode_DATA(module);
        char package[64];
        snprintf(package, sizeof package, "%.*s", (int)strcspn(name, "."), name);
        if (PyDict_GetItemString(runners, name) || PyDict_GetItemString(runners, package)) return 1;
    }
    return 0;
}

static int has_members(PyTypeObject *type) {
    for (; type && PyType_IS_GC(type) && !is_function_type(type) && type != &PyType_Type; type = type->tp_base)
        for (PyMemberDef *member = type->tp_members; member && member->name; member++)
            if (member->type == T_OBJECT || member->type == T_OBJECT_EX) return 1;
    return 0;
}

static int is_bare_class(PyTypeObject *type) {
    PyTypeObject *plain = (PyTypeObject *)declared("python", "plain_class");
    while (plain && type && type->tp_traverse == plain->tp_traverse && !Py_SIZE(type)) type = type->tp_base;
    return type == &PyBaseObject_Type;
}

void types_begin(void) { memset(recent_types, 0, sizeof recent_types); }

struct type type_looked_up(PyTypeObject *type) {
    uint64_t *index = map_at(&known, (uintptr_t)type);
    if (UNLIKELY(!*index)) {
        enum kind kind = kind_of(type);
        const char *name = kind == ATOM || kind == PLAIN || kind == STRING_IO ? c_name(type) : NULL;
        int builtin = type == &PyList_Type || type == &PyTuple_Type || type == &PyDict_Type || type == &PySet_Type;
        struct type info = {
            .kind = kind,
            .name = copy_text(type->tp_name),
            .opaque = name && is_opaque(name),
            /* A datetime with no time zone is shorter than its type says. */
            .in_c = name && strncmp(name, "numpy.", 6) && strncmp(name, "datetime.", 9) && !is_code(type),
            .recycled = type == &PyFloat_Type || (builtin && kind != SET) || type == &PyMethod_Type ||
                        (PY_MINOR_VERSION >= 14 && type == &PyLong_Type),
            .is_code = is_code(type),
            .has_fields = !builtin && (PyType_IS_GC(type) || type->tp_dictoffset),
            .is_env = kind == PLAIN && derives_from_any(type, "envs") && !derives_from_any(type, "wrappers"),
            .is_handle = kind <= PLAIN && derives_from_any(type, "handles"),
            .is_runners = kind != TYPE && is_runners(type),
            .size = common_size(type) <= UINT32_MAX ? (uint32_t)common_size(type) : 0,
            .has_members = has_members(type),
            .is_bare_class = kind == PLAIN && is_bare_class(type),
        };
        info.is_ordinary = kind != TYPE && kind != CELL && kind != LRU_LINK && !info.opaque && !info.in_c &&
                           !info.is_env && !info.is_handle && !info.is_runners;
        info.is_leaf = info.is_ordinary && kind == ATOM;
        *ADD(types, struct type) = info;
        *index = types.count;
    }
    return *AT(types, struct type, *index - 1);
}
