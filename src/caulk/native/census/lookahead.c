/* Has the processor fetch what the walk will read next. Objects lie all over memory, and one that is in no cache takes
 * as long to fetch as ten take to count.
 *
 * Many can be fetched at once, but only by instructions that are close together: a prefetch holds up all that follows
 * until its page has been looked up. So each stage is one tight loop over a batch, and reads what the last fetched. */
#include "walk.h"

#define IN_A_ROW 512   /* bytes from one object to the next, up to which the processor needs no hints */
#define MOST_OF_ONE 16 /* referents */
#define MOST_GATHERED (BATCH * MOST_OF_ONE)

/* How far into a block to fetch, in bytes: to an object's size, to the fields that lead to its table, or to a table's
 * first entries. */
enum depth { HEADER = 24, FIELDS = 40, TABLE = 128 };

static const char *gathered[MOST_GATHERED + 1];
static size_t gathered_count;

/* Any address will do. Without the empty asm, GCC drops the calls of a function that only prefetches. */
ALWAYS_INLINE void prefetch(const void *address, uintptr_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)address + offset));
    __asm__ volatile("");
}

ALWAYS_INLINE void gather(const void *address) {
    gathered[gathered_count] = address;
    gathered_count += address && gathered_count < MOST_GATHERED;
}

ALWAYS_INLINE void gather_batch(struct batch batch, size_t most) {
    for (size_t index = 0; index < Py_MIN(batch.count, most); index++) gather(batch.first[index * batch.words]);
}

/* Fetches all that was gathered, and forgets it. */
static void fetch_gathered(enum depth depth) {
    size_t count = gathered_count;
    gathered_count = 0;
    for (size_t index = 0; index < count; index++) prefetch(gathered[index], 0);
    for (uintptr_t offset = depth; offset; offset -= Py_MIN(offset, 64))
        for (size_t index = 0; index < count; index++) prefetch(gathered[index], offset);
}

/* Fetches what the census knows of the addresses that were gathered. If a chunk is not among the recent ones,
 * the hint is only wasted. */
static void fetch_marks(void) {
    for (size_t index = 0; index < gathered_count; index++) {
        uintptr_t address = (uintptr_t)gathered[index];
        const struct chunk *chunk = recent_chunks[chunk_key(gathered[index]) % RECENT_CHUNKS].chunk;
        prefetch(chunk, offsetof(struct chunk, visited) + address % CHUNK_SIZE / 16 / 8);
        prefetch(chunk, offsetof(struct chunk, sampled) + address % CHUNK_SIZE / MARK_GRAIN / 8);
    }
}

static void gather_table(PyObject *object) {
    int count, separate;
    if (PyTuple_CheckExact(object)) return;
    if (PyDict_Check(object)) gather(((PyDictObject *)object)->ma_keys);
    else if (PyList_Check(object)) gather(((PyListObject *)object)->ob_item);
    else if (PyType_Check(object)) gather(&((PyTypeObject *)object)->tp_dict);
    else if (PyFunction_Check(object)) gather(&((PyFunctionObject *)object)->func_closure);
    else if (Py_TYPE(object)->tp_flags & Py_TPFLAGS_HEAPTYPE) gather(instance_values(object, &count, &separate));
}

static int on_referent(PyObject *referent, void *left) {
    gather(referent);
    return --*(int *)left == 0;
}

static void gather_referents(PyObject *object) {
    if (PyTuple_Check(object)) {
        gather_batch((struct batch){((PyTupleObject *)object)->ob_item, (size_t)Py_SIZE(object), 1}, MOST_OF_ONE);
    } else if (PyList_Check(object)) {
        gather_batch((struct batch){((PyListObject *)object)->ob_item, (size_t)Py_SIZE(object), 1}, MOST_OF_ONE);
    } else if (PyDict_Check(object)) {
        struct entries entries = dict_entries(object);
        for (uint32_t index = 0; index < Py_MIN(entries.count, FEWEST_FETCHED); index++)
            gather(entries.first[entries.words * index]), gather(entries.first[entries.words * index + 1]);
    } else if (PyType_IS_GC(Py_TYPE(object)) && Py_TYPE(object)->tp_traverse) {
        const struct type *type = known_type_of(object);
        int is_pythons = type && (type->kind == FUNCTION || type->kind == TYPE || (type->kind == PLAIN && !type->in_c));
        if (is_pythons && PyObject_IS_GC(object))
            Py_TYPE(object)->tp_traverse(object, on_referent, &(int){MOST_OF_ONE});
    }
}

ALWAYS_INLINE void for_each(struct batch batch, void (*each)(PyObject *)) {
    for (size_t index = 0; index < Py_MIN(batch.count, BATCH); index++)
        if (batch.first[index * batch.words]) each(batch.first[index * batch.words]);
}

static int is_in_a_row(struct batch batch) {
    size_t last = Py_MIN(batch.count, BATCH) - 1;
    intptr_t span = (intptr_t)batch.first[last * batch.words] - (intptr_t)batch.first[0];
    return batch.first[0] && (size_t)Py_ABS(span) <= last * IN_A_ROW;
}

void fetch_objects(struct batch batch) {
    gather_batch(batch, BATCH);
    fetch_gathered(FIELDS);
}

static void fetch_referents(struct batch batch) {
    for_each(batch, gather_table);
    fetch_gathered(TABLE);
    for_each(batch, gather_referents);
    fetch_marks();
    fetch_gathered(HEADER);
}

void fetch_visits(const struct visit *visits, size_t count) {
    for (size_t index = 0; index < Py_MIN(count, BATCH); index++)
        prefetch(NODE(visits[index].node), 0), prefetch(&NODE(visits[index].node)->objects, 0);
    struct batch batch = {&visits->object, count, sizeof *visits / sizeof(PyObject *)};
    fetch_objects(batch);
    fetch_referents(batch);
}

void fetch_items(struct batch batch) {
    if (batch.count <= FEWEST_FETCHED || is_in_a_row(batch)) return;
    gather_batch(batch, BATCH);
    fetch_marks();
    fetch_gathered(HEADER);
    if (expansion.eager) fetch_referents(batch);
}

static PyObject *namespace_of(PyObject *module) {
    PyObject *globals = PyModule_Check(module) ? PyModule_GetDict(module) : NULL;
    return globals && PyDict_Check(globals) ? globals : NULL;
}

static void gather_namespace(PyObject *module) { gather(namespace_of(module)); }

static void gather_keys(PyObject *module) {
    if (namespace_of(module)) gather_table(namespace_of(module));
}

static void gather_entries(PyObject *module) {
    if (namespace_of(module)) gather(dict_entries(namespace_of(module)).first);
}

void fetch_namespaces(struct batch modules) {
    fetch_objects(modules);
    for_each(modules, gather_namespace);
    fetch_gathered(FIELDS);
    for_each(modules, gather_keys);
    fetch_gathered(TABLE);
    for_each(modules, gather_entries);
    fetch_gathered(TABLE);
}
