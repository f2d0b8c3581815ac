/* torch tensors, sized from their C++ fields. Nothing here calls torch, whose accessors are not harmless: `shape` is
 * recorded by torch.jit.trace, `grad_fn`, `is_leaf` and `grad` rebuild a stale view's graph and may warn, and modes
 * intercept them all.
 *
 * The GIL keeps a Python object's own TensorImpl alive. A backward pass on another thread needs no GIL to free a
 * gradient or a saved tensor, so those are read with peek(). */
#include "census.h"
#include "torch_layout.h"

#define LEAST_IMPL_SIZE 160 /* samples add the rest */

struct torch_layout torch_layout;

struct tensor {
    char *impl;
    int64_t words[MOST_TENSOR_WORDS]; /* a copy of the TensorImpl */
    struct storage storage;           /* no data if it has none that can be sized */
    const struct torch_dtype *dtype;
    char memory;
    int is_held; /* by a Python object, so that nothing can free it now */
};

PyObject *tensors_set_layout(PyObject *module, PyObject *packed) {
    if (!PyBytes_Check(packed) || PyBytes_GET_SIZE(packed) != sizeof torch_layout)
        return PyErr_Format(PyExc_ValueError, "this is no layout of torch's tensors");
    memcpy(&torch_layout, PyBytes_AS_STRING(packed), sizeof torch_layout);
    Py_RETURN_NONE;
}

static int load(const struct tensor *tensor, const void *address, void *into, size_t words) {
    if (!address) return 0;
    return tensor->is_held ? memcpy(into, address, 8 * words) != NULL : peek(address, into, 8 * words);
}

/* Copies a TensorImpl's fields, and returns false if they cannot be read. Sparse, meta and fake tensors, and the
 * wrappers of vmap and of subclasses, have no storage or no data in it. */
static int read_impl(char *impl, int is_held, struct tensor *tensor) {
    int64_t storage[STORAGE_WORDS];
    tensor->impl = impl, tensor->is_held = is_held, tensor->storage = (struct storage){0};
    if (!load(tensor, impl, tensor->words, (size_t)torch_layout.end)) return 0;
    const uint8_t *bytes = (uint8_t *)tensor->words;
    tensor->dtype = &torch_layout.dtypes[bytes[torch_layout.dtype]];
    tensor->memory = torch_layout.memories[bytes[torch_layout.device_type]];
    char *storage_impl = (char *)tensor->words[torch_layout.storage];
    if (tensor->memory &&
        load(tensor, storage_impl, storage, (size_t)Py_MAX(torch_layout.data, torch_layout.size) + 1) &&
        storage[torch_layout.size] > 0) /* a symbolic size is negative */
        tensor->storage =
            (struct storage){storage_impl, (char *)storage[torch_layout.data], (size_t)storage[torch_layout.size]};
    return 1;
}

static int read_tensor(PyObject *object, struct tensor *tensor) {
    return read_impl(((char **)object)[torch_layout.impl], 1, tensor);
}

int find_host_storage(char *impl, struct storage *storage) {
    struct tensor tensor;
    int64_t vtable;
    if (!peek(impl, &vtable, sizeof vtable) || vtable != torch_layout.vtable || !read_impl(impl, 0, &tensor)) return 0;
    *storage = tensor.storage;
    return storage->data && tensor.memory == 'h';
}

/* Reads a tensor's shape, and its strides in bytes. False if it has too many axes, or does not lie within its storage.
 */
static int read_axes(const struct tensor *tensor, struct table *table) {
    int64_t rank = tensor->words[torch_layout.rank], item_size = tensor->dtype->item_size, separate[2 * MOST_AXES];
    const int64_t *sizes = &tensor->words[torch_layout.rank + 1], *strides = sizes + INLINE_AXES;
    if (rank < 0 || rank > MOST_AXES || !item_size) return 0;
    if (rank > INLINE_AXES) {
        if (!load(tensor, (void *)sizes[0], separate, 2 * (size_t)rank)) return 0;
        sizes = separate, strides = separate + rank;
    }
    int64_t first = tensor->words[torch_layout.offset] * item_size;
    double end = (double)(first + item_size);
    *table = (struct table){tensor->storage.data + first, (int)rank, (int)item_size,
                            tensor->dtype->is_float,      1,         tensor->storage.size};
    for (int axis = 0; axis < rank; axis++) {
        if (sizes[axis] < 0 || strides[axis] < 0) return 0;
        table->shape[axis] = sizes[axis],
        table->strides[axis] = (Py_ssize_t)((uint64_t)strides[axis] * (uint64_t)item_size);
        end += (double)(sizes[axis] - 1) * (double)table->strides[axis];
    }
    return first >= 0 && end <= (double)tensor->storage.size;
}

static void size_storage(const struct tensor *tensor, uint32_t node, int passive) {
    struct storage storage = tensor->storage;
    struct table table;
    charge(node, tensor->impl, LEAST_IMPL_SIZE, OWN);
    if (!storage.data) return;
    if (visit_once(storage.impl)) charge(node, storage.impl, STORAGE_WORDS * sizeof(void *), OWN);
    size_t used = passive ? 0 : (size_t)tensor->words[torch_layout.offset + 1] * tensor->dtype->item_size;
    if (wants_detail(node, storage.size) && read_axes(tensor, &table))
        describe_array(node, storage.size, tensor->dtype->name, table.shape, table.rank);
    if (tensor->memory == 'c') {
        struct device_buffer buffer = {(uintptr_t)storage.data, node, .bytes = (int64_t)storage.size,
                                       .ordinal = ((int8_t *)tensor->words)[torch_layout.device_index],
                                       .framework = TORCH};
        return use_device_buffer(buffer, (int64_t)Py_MIN(used, storage.size));
    }
    if (used == storage.size && charge_if_slight(node, storage.data, storage.size, OWN)) return;
    int is_new = use_buffer(node, storage.data, storage.size, used, 1, NULL);
    if (used && tensor->is_held && rows_wanted(node, used) && (is_new || 2 * used <= storage.size) &&
        read_axes(tensor, &table))
        rows_read(node, table);
}

char **grad_fn_of(PyObject *tensor) {
    void **impl = ((void **)tensor)[torch_layout.impl], **autograd = impl ? impl[torch_layout.autograd] : NULL;
    return autograd ? autograd[torch_layout.grad + 1] : NULL;
}

/* Claims the samples of a tensor's AutogradMeta, and of the base that a view keeps alive with no Python object. Many
 * results are views, such as a linear layer's of one row, and these two weigh as much as the rest of the C++ half. */
static void claim_autograd_meta(char **autograd, uint32_t node) {
    struct block *block = block_around(autograd);
    if (block && !block->role) block->node = node, block->role = OWN;
    if (!torch_layout.view_vtable || (int64_t)autograd[0] != torch_layout.view_vtable) return;
    char *base = autograd[torch_layout.base]; /* any bytes, in a view that only forward mode follows */
    int64_t vtable;
    block = block_around(base);
    if (block && !block->role && peek(base, &vtable, sizeof vtable) && vtable == torch_layout.vtable)
        block->node = node, block->role = OWN;
}

void size_tensor(struct deferred *entry) {
    struct tensor tensor, gradient;
    if (!read_tensor(entry->object, &tensor)) return;
    size_storage(&tensor, entry->node, entry->passive);
    if (tensor.memory != 'c' && tensor.storage.data && !entry->passive) {
        size_t used = (size_t)tensor.words[torch_layout.offset + 1] * tensor.dtype->item_size;
        credit_owner(entry->object, Py_MIN(used, tensor.storage.size), 0);
    }
    char **autograd = (char **)tensor.words[torch_layout.autograd];
    if (!autograd) return;
    entry->has_graph = grad_fn_of(entry->object) != NULL;
    NODE(entry->node)->graphs += entry->has_graph;
    if (!entry->has_graph) claim_autograd_meta(autograd, entry->node); /* otherwise they go with its graph's lines */
    char *grad = autograd[torch_layout.grad];
    if (grad != (char *)torch_layout.undefined && read_impl(grad, 0, &gradient) && gradient.storage.data)
        size_storage(&gradient, entry->node, 0);
}

static int64_t count_true(const struct table *flags, int axis, const char *data) {
    if (axis == flags->rank) return *data != 0;
    int64_t count = 0;
    for (Py_ssize_t index = 0; index < flags->shape[axis]; index++)
        count += count_true(flags, axis + 1, data + index * flags->strides[axis]);
    return count;
}

PyObject *tensors_read_flags(PyObject *module, PyObject *object) {
    PyObject *base = declared("torch", "type");
    struct tensor tensor;
    struct table flags;
    if (!base || !PyObject_TypeCheck(object, (PyTypeObject *)base) || !read_tensor(object, &tensor)) Py_RETURN_NONE;
    int64_t rank = tensor.words[torch_layout.rank], *sizes = &tensor.words[torch_layout.rank + 1];
    int64_t length = rank > INLINE_AXES ? *(int64_t *)sizes[0] : rank ? sizes[0] : 1;
    int is_readable =
        tensor.memory == 'h' && tensor.storage.data && tensor.dtype->item_size == 1 && read_axes(&tensor, &flags);
    return Py_BuildValue("LL", (long long)length, (long long)(is_readable ? count_true(&flags, 0, flags.data) : 0));
}
