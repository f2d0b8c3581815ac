/* JAX arrays. JAX keeps them in C++ objects whose layout changes with each release, so they are sized through the
 * accessors that probe/libraries/jax.py declares, each only where it neither waits nor runs Python.
 *
 * `unsafe_buffer_pointer` does both. It waits for a result that is pending, which may need the GIL for a callback, and
 * it runs Python to split any array that the runtime does not keep as one buffer on one device. Such an array is
 * charged by its shape instead, and a sampled block of its size is taken for its own. */
#include "census.h"

#include <structmember.h>

#define MOST_ARRAY_WORDS 32
#define MOST_PADDING 128 /* bytes by which a block may exceed its array, for alignment */

static struct {
    PyObject *is_deleted, *is_ready, *platform, *pointer, *bytes, *aval, *sharding, *device, *ordinal, *traceback,
        *frames;
} jax;

/* The shards of arrays with no known address. Those of one size are a list through `next`. */
struct placeless {
    size_t entry, next; /* in `deferred`; 1 more than the index here, or 0 */
};
static struct vector placeless;
static struct map placeless_by_size;

/* Calls an accessor, and returns NULL if it is missing or fails. None runs Python or checks for signals, so an error
 * can only be its own. */
static PyObject *ask(PyObject *accessor, PyObject *object) {
    PyObject *answer = accessor && object ? PyObject_CallOneArg(accessor, object) : NULL;
    if (!answer) PyErr_Clear();
    return answer;
}

static int64_t ask_integer(PyObject *accessor, PyObject *object) {
    PyObject *answer = ask(accessor, object);
    int overflow;
    int64_t value = answer && PyLong_Check(answer) ? PyLong_AsLongLongAndOverflow(answer, &overflow) : -1;
    Py_XDECREF(answer);
    return value;
}

static PyObject *slot_of(PyObject *object, const char *key) {
    PyObject *name = declared("jax", key), *slot = object && name ? _PyType_Lookup(Py_TYPE(object), name) : NULL;
    if (!slot || !Py_IS_TYPE(slot, &PyMemberDescr_Type)) return NULL;
    return *(PyObject **)((char *)object + ((PyMemberDescrObject *)slot)->d_member->offset);
}

static int64_t size_by_shape(PyObject *array) {
    PyObject *aval = ask(jax.aval, array), *shape = slot_of(aval, "shape_name"), *dtype = slot_of(aval, "dtype_name");
    PyObject *dtypes = declared("numpy", "dtype");
    int is_known =
        shape && PyTuple_Check(shape) && dtype && dtypes && PyObject_TypeCheck(dtype, (PyTypeObject *)dtypes);
    int64_t size = is_known ? (int64_t)dtype_size((struct dtype *)dtype) : 0;
    for (Py_ssize_t axis = 0; size > 0 && axis < Py_SIZE(shape); axis++) {
        PyObject *length = PyTuple_GET_ITEM(shape, axis);
        size *= PyLong_CheckExact(length) ? PyLong_AsLongLongAndOverflow(length, &(int){0}) : 0;
    }
    Py_XDECREF(aval);
    return size;
}

/* An array's bytes. They include every device's copy, where JAX can tell that without Python. */
static int64_t size_of(PyObject *array) {
    int64_t size = ask_integer(jax.bytes, array);
    return size >= 0 ? size : size_by_shape(array);
}

/* The stack that asked for an array, from its traceback. Its samples have none: XLA allocates results on threads of its
 * own, which have no Python frames. */
static uint32_t stack_of_array(PyObject *array) {
    uint32_t stack = STACK_FRAMELESS;
    PyObject *traceback = ask(jax.traceback, array), *frames = traceback != Py_None ? ask(jax.frames, traceback) : NULL;
    if (frames && PyTuple_Check(frames) && Py_SIZE(frames) == 2)
        stack = stack_of_codes(PyTuple_GET_ITEM(frames, 0), PyTuple_GET_ITEM(frames, 1));
    Py_XDECREF(frames);
    Py_XDECREF(traceback);
    return stack;
}

/* The index of the first of an object's words that points to a C++ object with `part` in its class's name, or 0. */
static int word_pointing_to(const void *object, size_t size, const char *part) {
    void *words[MOST_ARRAY_WORDS];
    size = Py_MIN(size, sizeof words);
    for (int index = peek(object, words, size) ? 1 : INT_MAX; index < (int)(size / sizeof *words); index++)
        if (is_cxx_object(words[index], part)) return index;
    return 0;
}

/* Whether the runtime's own array has a SingleDeviceSharding, which the Python object's sharding does not tell. */
static int is_one_buffer(PyObject *array) {
    static struct {
        int array_word, sharding_word, attempts;
        void *array_vtable, *single_vtable, *other_vtable;
    } known;
    if (!known.sharding_word && known.attempts++ < 16) {
        known.array_word = word_pointing_to(array, (size_t)Py_TYPE(array)->tp_basicsize, "4ifrt9PjRtArrayE");
        void **inner = known.array_word ? ((void ***)array)[known.array_word] : NULL;
        known.sharding_word = inner ? word_pointing_to(inner, SIZE_MAX, "ShardingE") : 0;
        known.array_vtable = inner ? *inner : NULL;
    }
    void ***inner = known.sharding_word ? ((void ****)array)[known.array_word] : NULL;
    void **sharding = inner && *inner == known.array_vtable ? inner[known.sharding_word] : NULL;
    if (!sharding || *sharding == known.other_vtable) return 0;
    if (*sharding != known.single_vtable)
        *(is_cxx_object(sharding, "20SingleDeviceShardingE") ? &known.single_vtable : &known.other_vtable) = *sharding;
    return *sharding == known.single_vtable;
}

/* Whether an array has been computed. `is_ready` takes a traceback, which JAX frees only when the program next calls
 * it. So tracebacks are off meanwhile; no other thread can take one without the GIL. */
static int is_ready(PyObject *array) {
    PyObject *are_on = declared("jax", "tracebacks_enabled"), *turn = declared("jax", "set_tracebacks_enabled");
    PyObject *were_on = are_on && turn ? PyObject_CallNoArgs(are_on) : NULL;
    if (were_on) Py_XDECREF(ask(turn, Py_False));
    int ready = !PyErr_Occurred() && ask_integer(jax.is_ready, array) == 1;
    if (were_on) Py_XDECREF(ask(turn, were_on));
    Py_XDECREF(were_on);
    return ready;
}

static int64_t count_devices(PyObject *array) {
    PyObject *sharding = ask(jax.sharding, array), *named = declared("jax", "named_sharding");
    int is_named = sharding && named && PyObject_TypeCheck(sharding, (PyTypeObject *)named);
    PyObject *devices = is_named ? ask(declared("jax", "devices"), sharding) : NULL;
    int64_t count = ask_integer(declared("jax", "device_count"), devices);
    Py_XDECREF(devices);
    Py_XDECREF(sharding);
    return Py_MAX(count, 1);
}

static void expect_blocks(size_t entry, int64_t size, int64_t count) {
    uint64_t *first = map_at(&placeless_by_size, (uint64_t)size);
    while (count--) *ADD(placeless, struct placeless) = (struct placeless){entry, *first}, *first = placeless.count;
}

static void size_on_host(size_t index) {
    struct deferred entry = *AT(deferred, struct deferred, index);
    int64_t size = size_of(entry.object);
    if (size <= 0) return;
    credit_owner(entry.object, (size_t)size, 0);
    int64_t start = is_one_buffer(entry.object) && is_ready(entry.object) ? ask_integer(jax.pointer, entry.object) : -1;
    if (start > 0) {
        struct block *block = NULL;
        use_buffer(entry.node, (void *)start, (size_t)size, (size_t)size, 1, &block);
        if (block && block->sample.stack == STACK_FRAMELESS) block->sample.stack = stack_of_array(entry.object);
        return;
    }
    NODE(entry.node)->bytes += size;
    expect_blocks(index, size, 1); /* its shards may lie in the one NumPy array that it was made from */
    int64_t shards = count_devices(entry.object);
    if (shards > 1 && size >= shards) expect_blocks(index, size / shards, shards);
}

/* Charges an array on a GPU to its holder. Asking for the address of a GPU's buffer may wait for it, so two arrays that
 * share one are both counted. */
static void size_on_device(PyObject *array, uint32_t node) {
    PyObject *sharding = ask(jax.sharding, array), *device = ask(jax.device, sharding);
    struct device_buffer buffer = {(uintptr_t)array, node, stack_of_array(array), size_of(array)};
    buffer.ordinal = (int)ask_integer(jax.ordinal, device), buffer.framework = JAX;
    Py_XDECREF(device);
    Py_XDECREF(sharding);
    if (buffer.bytes > 0) use_device_buffer(buffer, buffer.bytes);
}

/* Gives a sampled block to the first array that expects one of its size. A sample stands for several blocks, so it uses
 * up some of the shards: half as many, since chance may have sampled more blocks than its share. Their bytes are
 * charged already. */
static void give_block(struct block *block, uint64_t *first) {
    struct deferred *entry = AT(deferred, struct deferred, AT(placeless, struct placeless, *first - 1)->entry);
    block->node = entry->node, block->role = OWN, block->covered = block->sample.size;
    if (block->sample.size < LAZY_SIZE) block->covered += MOST_PADDING; /* so that no estimate is added for the rest */
    if (block->sample.stack == STACK_FRAMELESS) block->sample.stack = stack_of_array(entry->object);
    for (double left = block->sample.weight; *first && left > 0; left -= 2.0 * (double)block->sample.size)
        *first = AT(placeless, struct placeless, *first - 1)->next;
}

void jax_arrays_finish(void) {
    for (size_t index = 0; placeless.count && index < blocks.count; index++) {
        struct block *block = AT(blocks, struct block, index);
        if (block->sample.stream == STREAM_PYTHON) continue;
        for (uint64_t size = block->sample.size; !block->role && size && size + MOST_PADDING >= block->sample.size;
             size--) {
            uint64_t *first = map_find(&placeless_by_size, size);
            if (first && *first) give_block(block, first);
        }
    }
}

void size_jax_arrays(size_t first) {
#define ACCESSOR(name) jax.name = declared("jax", #name)
    ACCESSOR(is_deleted), ACCESSOR(is_ready), ACCESSOR(platform), ACCESSOR(pointer), ACCESSOR(bytes), ACCESSOR(aval);
    ACCESSOR(sharding), ACCESSOR(device), ACCESSOR(ordinal), ACCESSOR(traceback), ACCESSOR(frames);
    for (size_t index = first; index < deferred.count; index++) {
        struct deferred entry = *AT(deferred, struct deferred, index);
        if (entry.kind != JAX_ARRAY) continue;
        /* Its C++ half is a web of small blocks that we cannot follow, so those are tied to it by their line. */
        if (NODE(entry.node)->opaque++ == 0) NODE(entry.node)->opaque_type = type_of(entry.object).name;
        if (ask_integer(jax.is_deleted, entry.object) != 0) continue;
        PyObject *name = ask(jax.platform, entry.object);
        int on_host = name && PyUnicode_Check(name) && !PyUnicode_CompareWithASCIIString(name, "cpu");
        Py_XDECREF(name);
        if (on_host) size_on_host(index);
        else if (declared("devices", "read")) size_on_device(entry.object, entry.node);
    }
}
