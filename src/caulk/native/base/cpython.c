/* Reads frames, instances and the collector's lists, in the private layout of each version of CPython. */
#include <patchlevel.h>
#if PY_VERSION_HEX >= 0x030B0000
#define Py_BUILD_CORE_MODULE
#endif
#include "cpython.h"

#define SINCE(minor) (PY_MINOR_VERSION >= (minor))

#if SINCE(11)
#include <internal/pycore_code.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#endif
#if SINCE(14)
#include <internal/pycore_interpframe.h>
#endif

#if SINCE(11)
#define RAW(pointer) ((_PyInterpreterFrame *)(pointer))

static frame *first_complete(_PyInterpreterFrame *raw) {
    for (; raw; raw = raw->previous) {
#if PY_MINOR_VERSION == 12
        if (raw->owner == FRAME_OWNED_BY_CSTACK) continue;
#elif PY_MINOR_VERSION == 13
        if (raw->owner == FRAME_OWNED_BY_CSTACK || !raw->f_executable || !PyCode_Check(raw->f_executable)) continue;
#endif
        if (!_PyFrame_IsIncomplete(raw)) break;
    }
    return (frame *)raw;
}

frame *frame_innermost(PyThreadState *thread) {
#if SINCE(13)
    return first_complete(thread->current_frame);
#else
    return thread->cframe ? first_complete(thread->cframe->current_frame) : NULL;
#endif
}

frame *frame_caller(frame *self) { return first_complete(RAW(self)->previous); }

frame *frame_owned_by(PyObject *owner) {
    if (PyFrame_Check(owner)) return (frame *)((PyFrameObject *)owner)->f_frame;
    PyGenObject *generator = (PyGenObject *)owner;
    return generator->gi_frame_state < FRAME_COMPLETED ? (frame *)&generator->gi_iframe : NULL;
}

PyCodeObject *frame_code(frame *self) {
#if SINCE(13)
    return _PyFrame_GetCode(RAW(self));
#else
    return RAW(self)->f_code;
#endif
}

PyObject *frame_globals(frame *self) { return RAW(self)->f_globals; }

int frame_offset(frame *self) { return 2 * _PyInterpreterFrame_LASTI(RAW(self)); }

PyObject *frame_slot(frame *self, int index) {
#if SINCE(14)
    _PyStackRef reference = RAW(self)->localsplus[index];
    if (PyStackRef_IsNull(reference) || PyStackRef_IsTaggedInt(reference)) return NULL;
    return PyStackRef_AsPyObjectBorrow(reference);
#else
    return RAW(self)->localsplus[index];
#endif
}

int code_slot_count(PyCodeObject *code) { return code->co_nlocalsplus; }

PyObject *code_slot_name(PyCodeObject *code, int index) { return PyTuple_GET_ITEM(code->co_localsplusnames, index); }

#else
#define RAW(pointer) ((PyFrameObject *)(pointer))

frame *frame_innermost(PyThreadState *thread) { return (frame *)thread->frame; }
frame *frame_caller(frame *self) { return (frame *)RAW(self)->f_back; }
frame *frame_owned_by(PyObject *owner) {
    return PyFrame_Check(owner) ? (frame *)owner : (frame *)((PyGenObject *)owner)->gi_frame;
}
PyCodeObject *frame_code(frame *self) { return RAW(self)->f_code; }
PyObject *frame_globals(frame *self) { return RAW(self)->f_globals; }
int frame_offset(frame *self) { return 2 * RAW(self)->f_lasti; }
PyObject *frame_slot(frame *self, int index) { return RAW(self)->f_localsplus[index]; }

int code_slot_count(PyCodeObject *code) {
    return code->co_nlocals + (int)(PyTuple_GET_SIZE(code->co_cellvars) + PyTuple_GET_SIZE(code->co_freevars));
}

PyObject *code_slot_name(PyCodeObject *code, int index) {
    Py_ssize_t cell = index - code->co_nlocals, cells = PyTuple_GET_SIZE(code->co_cellvars);
    if (cell < 0)
        return index < PyTuple_GET_SIZE(code->co_varnames) ? PyTuple_GET_ITEM(code->co_varnames, index) : code->co_name;
    return cell < cells ? PyTuple_GET_ITEM(code->co_cellvars, cell) : PyTuple_GET_ITEM(code->co_freevars, cell - cells);
}
#endif

const void *evaluation_on_c_stack(PyThreadState *thread) {
#if SINCE(13)
    _PyInterpreterFrame *raw = thread->current_frame;
    while (raw && raw->owner <= FRAME_OWNED_BY_FRAME_OBJECT)
        raw = raw->previous; /* the entry frame has a later owner */
    return raw;
#else
    return thread->cframe == &thread->root_cframe ? NULL : thread->cframe;
#endif
}

PyObject *instance_dict(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    PyObject *dict = NULL;
#if SINCE(11)
    if (type->tp_flags & Py_TPFLAGS_MANAGED_DICT) {
        dict = ((PyObject **)object)[-3];
        return (uintptr_t)dict & 1 ? NULL : dict; /* 3.12 keeps tagged values in the same word */
    }
#endif
    if (type->tp_dictoffset > 0) dict = *(PyObject **)((char *)object + type->tp_dictoffset);
    return dict && PyDict_Check(dict) ? dict : NULL;
}

PyObject **instance_values(PyObject *object, int *count, int *separate_block) {
#if SINCE(11)
    PyTypeObject *type = Py_TYPE(object);
    if (!(type->tp_flags & Py_TPFLAGS_MANAGED_DICT) || !(type->tp_flags & Py_TPFLAGS_HEAPTYPE)) return NULL;
    PyDictKeysObject *keys = ((PyHeapTypeObject *)type)->ht_cached_keys;
    if (!keys) return NULL;
    *count = (int)keys->dk_nentries;
    *separate_block = !SINCE(13);
#if SINCE(13)
    PyDictValues *values = (PyDictValues *)((char *)object + type->tp_basicsize);
    if (!(type->tp_flags & Py_TPFLAGS_INLINE_VALUES) || !values->valid) return NULL;
    if (*count > values->capacity) *count = values->capacity;
    return values->values;
#elif SINCE(12)
    uintptr_t word = ((uintptr_t *)object)[-3];
    return word & 1 ? (PyObject **)(word + 1) : NULL;
#else
    return ((PyObject ***)object)[-4];
#endif
#else
    return NULL;
#endif
}

PyObject **instance_value_names(PyObject *object) {
#if SINCE(11)
    return &DK_UNICODE_ENTRIES(((PyHeapTypeObject *)Py_TYPE(object))->ht_cached_keys)->me_key;
#else
    return NULL;
#endif
}

size_t object_size(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    size_t size = (size_t)type->tp_basicsize;
    if (PyUnicode_CheckExact(object) && PyUnicode_IS_COMPACT(object)) {
        size = PyUnicode_IS_ASCII(object) ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject);
        return size + (size_t)(PyUnicode_GET_LENGTH(object) + 1) * PyUnicode_KIND(object);
    }
    if (PyLong_Check(object)) {
#if SINCE(12)
        size += (((PyLongObject *)object)->long_value.lv_tag >> 3) * (size_t)type->tp_itemsize;
#else
        size += (size_t)(Py_ABS(Py_SIZE(object)) * type->tp_itemsize);
#endif
    } else if (type->tp_itemsize && (PyTuple_Check(object) || PyBytes_Check(object) || PyCode_Check(object))) {
        size += (size_t)(Py_SIZE(object) * type->tp_itemsize); /* other types' ob_size may mean anything */
    }
    if (PyType_IS_GC(type)) size += 16;
#if SINCE(11)
    if (type->tp_flags & Py_TPFLAGS_MANAGED_DICT) size += 16;
#endif
#if SINCE(13)
    if (type->tp_flags & Py_TPFLAGS_INLINE_VALUES)
        size += 8 + 9u * ((PyDictValues *)((char *)object + type->tp_basicsize))->capacity;
#endif
    return size;
}

size_t common_size(PyTypeObject *type) {
    if (type->tp_itemsize || type == &PyUnicode_Type) return 0;
    size_t size = (size_t)type->tp_basicsize + (PyType_IS_GC(type) ? 16 : 0);
#if SINCE(11)
    if (type->tp_flags & Py_TPFLAGS_MANAGED_DICT) size += 16;
#endif
#if SINCE(13)
    if (type->tp_flags & Py_TPFLAGS_INLINE_VALUES) return 0;
#endif
    return size;
}

#if !SINCE(11)
struct _dictkeysobject { /* no header of 3.10 has it */
    Py_ssize_t dk_refcnt, dk_size;
    void *dk_lookup;
    Py_ssize_t dk_usable, dk_nentries;
    char dk_indices[];
};
#endif

struct entries dict_entries(PyObject *dict) {
    PyDictKeysObject *keys = ((PyDictObject *)dict)->ma_keys;
    if (((PyDictObject *)dict)->ma_values || keys->dk_nentries > INT32_MAX / 2) return (struct entries){0};
#if SINCE(11)
    size_t index_bytes = (size_t)1 << keys->dk_log2_index_bytes;
    uint32_t has_hashes = keys->dk_kind == DICT_KEYS_GENERAL;
#else
    size_t slots = (size_t)keys->dk_size;
    size_t index_bytes = slots * (slots <= 0xff ? 1 : slots <= 0xffff ? 2 : slots <= 0xffffffff ? 4 : 8);
    uint32_t has_hashes = 1;
#endif
    PyObject **table = (PyObject **)(keys->dk_indices + index_bytes);
    return (struct entries){table + has_hashes, 2 + has_hashes, (uint32_t)keys->dk_nentries};
}

size_t dict_table_size(PyObject *dict) {
    return (size_t)(_PyDict_SizeOf((PyDictObject *)dict) - Py_TYPE(dict)->tp_basicsize);
}

/* The interpreter's state moves between patch releases, so the generations are found from a new object instead:
 * it is the last in the youngest ring, and the three heads lie side by side. */
static struct generation {
    struct ring head;
    int threshold, count;
} *generations;

int tracked_begin(void) {
    PyObject *newest = PyList_New(0);
    if (!newest) return -1;
    generations = (struct generation *)ring_next((struct ring *)newest - 1);
    Py_DECREF(newest);
    return 0;
}

/* The generation that gc.freeze() fills. It follows the other three, before 3.14 after a pointer to the youngest. */
static struct generation *frozen(void) {
    uintptr_t *after = (uintptr_t *)&generations[3];
    return (struct generation *)(after + (*after == (uintptr_t)generations));
}

struct ring *tracked_ring(int number) {
    return number ? &generations[TRACKED_RINGS - 1 - number].head : &frozen()->head;
}
