/* Array data. Each buffer is charged once, to the holder that uses most of it, and what no holder uses is "pinned". */
#include "census.h"

#define NUMPY_CACHED 1024 /* NumPy keeps freed blocks below this size for its next arrays */
#define SMALLEST_PIN 256

struct buffer {
    const void *start;
    size_t size, used, most_used;
    uint32_t node;
    uint8_t foreign, charged;
};
static struct vector buffers;
static struct map buffer_numbers;

/* Whether a buffer is too small to pin. Such a one needs no entry if its owner comes before any view: the visited set
 * will do. */
static int is_slight(const void *start, size_t size) { return size && size < SMALLEST_PIN && !((uintptr_t)start & 15); }

int charge_if_slight(uint32_t node, const void *start, size_t size, enum role role) {
    if (!is_slight(start, size) || (buffer_numbers.used && map_find(&buffer_numbers, (uintptr_t)start))) return 0;
    struct chunk *chunk = chunk_of(start, 1);
    if (!visit_once_in(chunk, start)) return 0;
    return charge_in(chunk, node, start, size, role), 1;
}

int use_buffer(uint32_t node, const void *start, size_t size, size_t used, int foreign, struct block **joined) {
    if (!start || !size) return 0;
    if (is_slight(start, size) && was_visited(start)) return NODE(node)->shared++, 0;
    uint64_t *number = map_at(&buffer_numbers, (uintptr_t)start);
    int is_new = !*number;
    if (is_new) {
        *ADD(buffers, struct buffer) = (struct buffer){start, .node = node, .foreign = (uint8_t)foreign};
        *number = buffers.count;
    }
    struct buffer *buffer = AT(buffers, struct buffer, *number - 1);
    if (node != buffer->node) NODE(node)->shared++, NODE(buffer->node)->shared++;
    if (used > size) used = size; /* a broadcast */
    if (size > buffer->size) buffer->size = size;
    if (used > buffer->most_used) buffer->most_used = used, buffer->node = node;
    buffer->used += used;
    if (joined) *joined = block_around(start);
    return is_new;
}

void buffers_finish(void) {
    for (size_t index = 0; index < buffers.count; index++) {
        struct buffer *buffer = AT(buffers, struct buffer, index);
        if (buffer->charged) continue;
        buffer->charged = 1;
        if (buffer->foreign && use_ray_store_array(buffer->node, buffer->start, buffer->size)) continue;
        if (buffer->foreign && buffer->size >= LAZY_SIZE && !block_around(buffer->start) &&
            is_mapped_file(buffer->start))
            continue;
        int64_t bytes = charge(buffer->node, buffer->start, buffer->size,
                               buffer->size < NUMPY_CACHED && !buffer->foreign ? RECYCLED : OWN);
        int64_t unused = bytes - (int64_t)buffer->used;
        if (unused >= SMALLEST_PIN && 2 * buffer->used <= buffer->size) NODE(buffer->node)->pinned += unused;
    }
    charge_pointed_to();
}

int wants_detail(uint32_t node, size_t size) { return (int64_t)size >= 2 * NODE(node)->detail_size; }

void describe_array(uint32_t node, size_t size, const char *dtype, const Py_ssize_t *shape, int rank) {
    char text[256];
    const char *dot = strrchr(dtype, '.');
    int used = snprintf(text, 64, "%.60s (", dot ? dot + 1 : dtype);
    for (int axis = 0; axis < rank && axis < 8; axis++)
        used += snprintf(text + used, 23, axis ? ", %zd" : "%zd", shape[axis]);
    strcpy(text + used, rank == 1 ? ",)" : ")");
    uint32_t detail = copy_text(text);
    NODE(node)->detail = detail;
    NODE(node)->detail_size = (int64_t)size + 1;
}

size_t dtype_size(const struct dtype *dtype) {
    static int is_numpy_2 = -1;
    if (is_numpy_2 < 0) is_numpy_2 = declared("numpy", "wide_dtypes") == Py_True;
    return (size_t)(is_numpy_2 ? dtype->size_in_numpy_2 : dtype->size_in_numpy_1);
}

static size_t data_size(struct ndarray *array) {
    size_t size = dtype_size(array->dtype);
    for (int axis = 0; axis < array->rank; axis++)
        if (array->strides[axis] || !array->shape[axis]) size *= (size_t)array->shape[axis];
    return size;
}

static void read_rows(struct ndarray *array, uint32_t node, size_t buffer_size, int foreign) {
    char kind = array->dtype->kind;
    if (array->rank > MOST_AXES || !strchr("fiub", kind)) return;
    struct table table = {array->data, array->rank, (int)dtype_size(array->dtype), kind == 'f', foreign, buffer_size};
    memcpy(table.shape, array->shape, (size_t)array->rank * sizeof *array->shape);
    memcpy(table.strides, array->strides, (size_t)array->rank * sizeof *array->strides);
    rows_read(node, table);
}

void size_ndarray(PyObject *object, uint32_t node) {
    struct ndarray *array = (struct ndarray *)object, *root = array;
    if (!array->dtype || !array->data) return;
    if (array->shape)
        charge_in(chunk_of(array->shape, 0), node, array->shape, 2 * (size_t)array->rank * sizeof *array->shape + 8,
                  RECYCLED);
    /* Bases are sized through their views, and stay unvisited so that a holder of their own can still claim them. */
    while (root->base && type_of(root->base).kind == NDARRAY) {
        root = (struct ndarray *)root->base;
        if (Py_REFCNT(root) == 1 && visit_once(root)) charge(node, root, object_size((PyObject *)root), OWN);
    }
    size_t used = data_size(array), size = data_size(root);
    if (wants_detail(node, size)) describe_array(node, size, array->dtype->scalar->tp_name, array->shape, array->rank);
    int owned = root->flags & NDARRAY_OWNS_DATA;
    int in_bytes = !owned && root->base && PyBytes_Check(root->base);
    int is_new = (owned && root == array && charge_if_slight(node, root->data, size, RECYCLED)) ||
                 (!in_bytes && use_buffer(node, root->data, size, used, !owned, NULL));
    if (is_new && owned) credit_owner(root, size, size < NUMPY_CACHED);
    else if (is_new) credit_owner(array, used, 0);
    if (rows_wanted(node, used) && !in_bytes && (is_new || 2 * used <= size)) read_rows(array, node, size, !owned);
    if (root->base && type_of(root->base).kind == TENSOR) {
        if (visit_once(root->base)) {
            charge(node, root->base, object_size(root->base), OWN);
            *ADD(deferred, struct deferred) = (struct deferred){root->base, node, TENSOR, .passive = 1};
        }
    } else if (root->base) {
        reach(root->base, node, (struct label){SAME});
    }
    if (owned && root->dtype->kind == 'O' && (root == array || Py_REFCNT(root) == 1)) {
        PyObject **items = (PyObject **)root->data;
        size_t count = size / sizeof *items;
        NODE(node)->items += (int64_t)count;
        for (size_t index = 0; index < count; index++) reach(items[index], node, (struct label){ITEMS});
    }
}
