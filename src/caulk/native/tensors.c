/* torch tensors and JAX arrays, sized through the accessors that probe/libraries declares. Those are all C and
 * run no bytecode, but we hold a reference to each object meanwhile, in case one of them lets the GIL go. */
#include "census.h"

#define STORAGE_WORDS 10

struct vector deferred;
static size_t held;
static PyObject *function_guard, *gradient;
static struct {
    PyObject *is_cpu, *is_leaf, *requires_grad, *grad, *impl, *bytes, *storage_impl, *storage, *storage_bytes;
    PyObject *data, *offset, *element_size, *shape, *dtype, *strides, *is_float, *is_cuda, *ordinal;
} torch;

PyObject *ask(PyObject *accessor, PyObject *object) {
    if (!accessor || !object) return NULL;
    PyObject *answer = Py_IS_TYPE(accessor, &PyGetSetDescr_Type)
                           ? PyGetSetDescr_Type.tp_descr_get(accessor, object, (PyObject *)Py_TYPE(object))
                           : PyObject_CallOneArg(accessor, object);
    if (!answer) PyErr_Clear();
    return answer;
}

int64_t ask_integer(PyObject *accessor, PyObject *object) {
    PyObject *answer = ask(accessor, object);
    int64_t value = answer && PyLong_Check(answer) ? PyLong_AsLongLong(answer) : -1;
    Py_XDECREF(answer);
    PyErr_Clear();
    return value;
}

/* untyped_storage() leaves a Python object behind for as long as the storage lives, which for a million tiny tensors
 * would be a leak of our own making. So it is called only until two storages agree on where the fields are. */
static struct {
    int size_word, data_word, agreed;
    size_t last_size;
} layout;

static int word_after(int after, const uintptr_t *words, uintptr_t value) {
    for (int index = after + 1; index < STORAGE_WORDS; index++)
        if (words[index] == value) return index;
    return 0;
}

static void learn_layout(const struct storage *storage) {
    uintptr_t words[STORAGE_WORDS];
    memcpy(words, storage->impl, sizeof words);
    int size_word = word_after(0, words, storage->size), data_word = word_after(0, words, (uintptr_t)storage->data);
    int is_ambiguous = word_after(size_word, words, storage->size); /* then only another size can tell */
    if (is_ambiguous && (storage->size < 4 || storage->size == layout.last_size)) return;
    layout.agreed = size_word && data_word && size_word == layout.size_word && data_word == layout.data_word;
    layout.size_word = size_word, layout.data_word = data_word, layout.last_size = storage->size;
}

static int read_storage(PyObject *tensor, struct storage *storage) {
    int64_t impl = ask_integer(torch.storage_impl, tensor);
    if (impl <= 0) return 0;
    storage->impl = (char *)impl;
    if (layout.agreed) {
        storage->data = ((char **)impl)[layout.data_word];
        storage->size = ((size_t *)impl)[layout.size_word];
        return storage->data && (int64_t)storage->size > 0;
    }
    PyObject *wrapper = ask(torch.storage, tensor);
    int64_t size = ask_integer(torch.storage_bytes, wrapper), first = ask_integer(torch.data, tensor);
    Py_XDECREF(wrapper);
    if (size <= 0 || first <= 0) return 0;
    storage->data = (char *)first - ask_integer(torch.offset, tensor) * ask_integer(torch.element_size, tensor);
    storage->size = (size_t)size;
    learn_layout(storage);
    return 1;
}

int find_storage(PyObject *tensor, struct storage *storage) {
    return ask_integer(torch.is_cpu, tensor) == 1 && read_storage(tensor, storage);
}

static int read_lengths(PyObject *accessor, PyObject *tensor, Py_ssize_t unit, Py_ssize_t *into) {
    PyObject *tuple = ask(accessor, tensor);
    int rank = tuple && PyTuple_Check(tuple) && Py_SIZE(tuple) <= MOST_AXES ? (int)Py_SIZE(tuple) : 0;
    for (int axis = 0; axis < rank; axis++)
        into[axis] =
            PyLong_Check(PyTuple_GET_ITEM(tuple, axis)) ? unit * PyLong_AsSsize_t(PyTuple_GET_ITEM(tuple, axis)) : -1;
    Py_XDECREF(tuple);
    PyErr_Clear();
    return rank;
}

static void describe_tensor(PyObject *tensor, uint32_t node, size_t size) {
    PyObject *dtype = ask(torch.dtype, tensor), *name = dtype ? PyObject_Repr(dtype) : NULL;
    char text[64] = "";
    Py_ssize_t lengths[MOST_AXES];
    if (name) escape_text(name, text, sizeof text);
    Py_XDECREF(dtype);
    Py_XDECREF(name);
    PyErr_Clear();
    describe_array(node, size, text, lengths, read_lengths(torch.shape, tensor, 1, lengths));
}

static void read_rows(PyObject *tensor, uint32_t node, struct storage storage) {
    int64_t item_size = ask_integer(torch.element_size, tensor), offset = ask_integer(torch.offset, tensor);
    PyObject *dtype = ask(torch.dtype, tensor);
    struct table table = {storage.data + offset * item_size,       0, (int)item_size,
                          ask_integer(torch.is_float, dtype) == 1, 1, storage.size};
    Py_XDECREF(dtype);
    table.rank = read_lengths(torch.shape, tensor, 1, table.shape);
    if (offset >= 0 && read_lengths(torch.strides, tensor, item_size, table.strides) == table.rank)
        rows_read(node, table);
}

static void size_storage(PyObject *tensor, uint32_t node, int passive) {
    int64_t impl = ask_integer(torch.impl, tensor);
    if (impl > 0) charge(node, (void *)impl, 160, OWN); /* the least that a TensorImpl takes; samples add the rest */
    struct storage storage;
    int on_host = find_storage(tensor, &storage);
    if (!on_host && !(ask_integer(torch.is_cuda, tensor) == 1 && read_storage(tensor, &storage))) return;
    if (visit_once(storage.impl)) charge(node, storage.impl, STORAGE_WORDS * sizeof(void *), OWN);
    int64_t used = passive ? 0 : ask_integer(torch.bytes, tensor);
    if (wants_detail(node, storage.size)) describe_tensor(tensor, node, storage.size);
    if (!on_host) {
        struct device_buffer buffer = {(uintptr_t)storage.data, node, .bytes = (int64_t)storage.size,
                                       .framework = TORCH};
        buffer.ordinal = (int)ask_integer(torch.ordinal, tensor);
        return use_device_buffer(buffer, used < 0 ? buffer.bytes : used);
    }
    if (used == (int64_t)storage.size && charge_if_slight(node, storage.data, storage.size, OWN)) return;
    int is_new = use_buffer(node, storage.data, storage.size, used < 0 ? storage.size : (size_t)used, 1, NULL);
    if (used > 0 && rows_wanted(node, (size_t)used) && (is_new || 2 * (size_t)used <= storage.size))
        read_rows(tensor, node, storage);
}

static void size_tensor(struct deferred *entry) {
    size_storage(entry->object, entry->node, entry->passive);
    if (ask_integer(torch.requires_grad, entry->object) != 1) return;
    entry->has_graph = ask_integer(torch.is_leaf, entry->object) == 0;
    NODE(entry->node)->graphs += entry->has_graph;
    gradient = entry->has_graph ? NULL : ask(torch.grad, entry->object); /* asking a non-leaf warns */
    if (gradient && type_of(gradient).kind == TENSOR) size_storage(gradient, entry->node, 0);
    Py_CLEAR(gradient);
}

/* XLA allocates results on threads of its own, which have no Python frames, but an array remembers who asked for it. */
static uint32_t stack_of_array(PyObject *array) {
    uint32_t stack = STACK_FRAMELESS;
    PyObject *traceback = ask(declared("jax", "traceback"), array);
    PyObject *frames = traceback != Py_None ? ask(declared("jax", "frames"), traceback) : NULL;
    if (frames && PyTuple_Check(frames) && Py_SIZE(frames) == 2)
        stack = stack_of_codes(PyTuple_GET_ITEM(frames, 0), PyTuple_GET_ITEM(frames, 1));
    Py_XDECREF(frames);
    Py_XDECREF(traceback);
    return stack;
}

/* Asking for the address of a GPU's buffer may wait for it, so two arrays that share one are both counted. */
static void size_on_device(PyObject *array, uint32_t node) {
    PyObject *sharding = ask(declared("jax", "sharding"), array), *device = ask(declared("jax", "device"), sharding);
    struct device_buffer buffer = {(uintptr_t)array, node, stack_of_array(array),
                                   ask_integer(declared("jax", "bytes"), array)};
    buffer.ordinal = (int)ask_integer(declared("jax", "ordinal"), device), buffer.framework = JAX;
    Py_XDECREF(device);
    Py_XDECREF(sharding);
    if (buffer.bytes > 0) use_device_buffer(buffer, buffer.bytes);
}

static void size_jax_arrays(size_t first) {
    PyObject *deleted = declared("jax", "is_deleted"), *platform = declared("jax", "platform");
    PyObject *pointer = declared("jax", "pointer"), *bytes = declared("jax", "bytes");
    for (size_t index = first; index < deferred.count; index++) {
        struct deferred entry = *AT(deferred, struct deferred, index);
        if (entry.kind != JAX_ARRAY) continue;
        /* Its C++ half is a web of small blocks that we cannot follow, so those are tied to it by their line. */
        if (NODE(entry.node)->opaque++ == 0) NODE(entry.node)->opaque_type = type_of(entry.object).name;
        if (ask_integer(deleted, entry.object) != 0) continue;
        PyObject *name = ask(platform, entry.object);
        int on_host = name && PyUnicode_Check(name) && !PyUnicode_CompareWithASCIIString(name, "cpu");
        Py_XDECREF(name);
        if (!on_host && declared("devices", "read")) size_on_device(entry.object, entry.node);
        int64_t start = on_host ? ask_integer(pointer, entry.object) : -1,
                size = on_host ? ask_integer(bytes, entry.object) : -1;
        struct block *block = NULL;
        if (start > 0 && size > 0) use_buffer(entry.node, (void *)start, (size_t)size, (size_t)size, 1, &block);
        if (block && block->sample.stack == STACK_FRAMELESS) block->sample.stack = stack_of_array(entry.object);
    }
}

/* Without the guard, __torch_function__ modes and subclasses would see each call. */
static int enter_guard(void) {
    if (function_guard) return 1;
#define ACCESSOR(name) torch.name = declared("torch", #name)
    ACCESSOR(is_cpu), ACCESSOR(is_leaf), ACCESSOR(requires_grad), ACCESSOR(grad), ACCESSOR(impl), ACCESSOR(bytes);
    ACCESSOR(storage_impl), ACCESSOR(storage), ACCESSOR(storage_bytes), ACCESSOR(data), ACCESSOR(offset);
    ACCESSOR(element_size), ACCESSOR(shape), ACCESSOR(dtype), ACCESSOR(strides), ACCESSOR(is_float), ACCESSOR(is_cuda),
        ACCESSOR(ordinal);
    PyObject *guard_type = declared("torch", "guard");
    function_guard = guard_type ? PyObject_CallNoArgs(guard_type) : NULL;
    PyObject *entered = function_guard ? PyObject_CallMethod(function_guard, "__enter__", NULL) : NULL;
    if (!entered) Py_CLEAR(function_guard);
    Py_XDECREF(entered);
    PyErr_Clear();
    return function_guard != NULL;
}

void size_deferred(void) {
    size_t first = held;
    for (; held < deferred.count; held++) Py_INCREF(AT(deferred, struct deferred, held)->object);
    size_jax_arrays(first);
    for (size_t index = first; index < held; index++) {
        struct deferred entry = *AT(deferred, struct deferred, index);
        if (entry.kind == RAY_REFERENCE) size_reference(entry.object, entry.node);
    }
    for (size_t index = enter_guard() ? first : held; index < held; index++)
        if (AT(deferred, struct deferred, index)->kind == TENSOR) size_tensor(AT(deferred, struct deferred, index));
}

void release_deferred(void) {
    if (function_guard) Py_XDECREF(PyObject_CallMethod(function_guard, "__exit__", "OOO", Py_None, Py_None, Py_None));
    Py_CLEAR(function_guard);
    Py_CLEAR(gradient);
    while (held) Py_DECREF(AT(deferred, struct deferred, --held)->object);
    PyErr_Clear();
}
