/* What each kind of object holds, and by which edges. */
#include "walk.h"

#include <structmember.h>

#include "containers.h"

#define NAMED_KEYS 48  /* a bigger dict is a table, not a record */
#define NAMED_ITEMS 12 /* likewise a tuple */
#define LARGE_CONTAINER 64
#define RECENT_KEYS 256
#define ALWAYS_IN_ORDER 70000 /* items at a container's start: rows.c compares neighbours among those */

struct traversal {
    uint32_t node;
    PyObject *type;
    frame *frame;
};

static int on_referent(PyObject *object, void *argument) {
    struct traversal *traversal = argument;
    if (object != traversal->type) /* or a class would be held by whichever instance came first */
        reach_inline(object, traversal->node, (struct label){INSIDE});
    return 0;
}

static int on_frames_referent(PyObject *object, void *argument) {
    struct traversal *traversal = argument;
    struct label label = {INSIDE};
    if (object == traversal->type) return 0;
    if ((void *)object == (void *)traversal->frame) label.edge = SAME; /* a generator's frame is an object in 3.10 */
    /* Only what the type's own traversal yields is known to be alive; the slots just give it a name. */
    PyCodeObject *code = frame_code(traversal->frame);
    for (int index = 0; code && index < code_slot_count(code); index++)
        if (frame_slot(traversal->frame, index) == object) label = (struct label){LOCAL, code_slot_name(code, index)};
    reach(object, traversal->node, label);
    return 0;
}

static void reach_referents(PyObject *object, uint32_t node, frame *frame) {
    PyTypeObject *type = Py_TYPE(object);
    if (PyObject_IS_GC(object) && type->tp_traverse)
        type->tp_traverse(object, frame ? on_frames_referent : on_referent,
                          &(struct traversal){node, (PyObject *)type, frame});
}

void reach_frame(PyObject *frame_object, uint32_t node) {
    reach_referents(frame_object, node, frame_owned_by(frame_object));
}

ALWAYS_INLINE void charge_dict_table(PyObject *dict, uint32_t node) {
    PyDictObject *raw = (PyDictObject *)dict;
    size_t size = dict_table_size(dict);
    void *table = raw->ma_values ? (void *)raw->ma_values : (void *)raw->ma_keys;
    charge_in(chunk_of(table, 0), node, table, size, size > 256 ? STORAGE : RECYCLED);
}

struct dict_cursor {
    PyObject *dict;
    struct entries entries;
    Py_ssize_t position;
};

/* PyDict_Next, which also fetches the entries ahead. */
ALWAYS_INLINE int next_entry(struct dict_cursor *cursor, PyObject **key, PyObject **value) {
    if (!cursor->entries.first) {
        Py_ssize_t position = cursor->position;
        PyObject *its_key = NULL, *its_value = NULL;
        int found = PyDict_Next(cursor->dict, &position, &its_key, &its_value);
        return cursor->position = position, *key = its_key, *value = its_value, found;
    }
    while (cursor->position < cursor->entries.count) {
        PyObject **entry = cursor->entries.first + cursor->entries.words * cursor->position++;
        if (cursor->position % BATCH == 1 && cursor->entries.count > FEWEST_FETCHED) {
            size_t left = cursor->entries.count - (size_t)cursor->position + 1;
            fetch_items((struct batch){entry, left, cursor->entries.words});
            fetch_items((struct batch){entry + 1, left, cursor->entries.words});
        }
        if (entry[1]) return *key = entry[0], *value = entry[1], 1;
    }
    return 0;
}

void reach_attributes(PyObject *dict, uint32_t node) {
    charge(node, dict, object_size(dict), RECYCLED);
    charge_dict_table(dict, node);
    if (PyDict_GET_SIZE(dict) > NAMED_KEYS && !expansion.flat) NODE(node)->crowded = 1;
    PyObject *key, *value;
    for (struct dict_cursor cursor = {dict, dict_entries(dict)}; next_entry(&cursor, &key, &value);) {
        if (PyUnicode_CheckExact(key)) reach_inline(value, node, (struct label){ATTRIBUTE, key});
        else reach(value, node, (struct label){OTHERS});
    }
}

/* Whether a key reads like a field's name. Only those go into a path: other keys are the program's data. */
static int reads_like_a_field(PyObject *key) {
    if (!PyUnicode_CheckExact(key) || !PyUnicode_IS_ASCII(key) || PyUnicode_GET_LENGTH(key) > 32) return 0;
    int digits = 0;
    for (const char *letter = PyUnicode_DATA(key); *letter; letter++) {
        if (Py_ISDIGIT(*letter)) digits++;
        else if (!Py_ISALPHA(*letter) && !strchr("_/", *letter)) return 0;
    }
    return digits <= 1;
}

static struct recent_key {
    PyObject *key;
    int is_field_name;
} recent_keys[RECENT_KEYS];

void expand_begin(void) {
    memset(recent_keys, 0, sizeof recent_keys);
    scattered_begin();
}

ALWAYS_INLINE int is_field_name(PyObject *key) {
    struct recent_key *recent = &recent_keys[(uintptr_t)key / 16 % RECENT_KEYS];
    if (UNLIKELY(recent->key != key)) *recent = (struct recent_key){key, reads_like_a_field(key)};
    return recent->is_field_name;
}

static NEVER_INLINE void expand_dict(PyObject *dict, uint32_t node) {
    charge_dict_table(dict, node);
    int record = PyDict_GET_SIZE(dict) <= NAMED_KEYS;
    PyObject *key, *value;
    for (struct dict_cursor cursor = {dict, dict_entries(dict)}; next_entry(&cursor, &key, &value);) {
        if (NODE(node)->module_of_library && !finding_retainers && was_visited(value) && was_visited(key)) continue;
        if (record && is_field_name(key)) reach_inline(value, node, (struct label){KEY, key});
        else reach_inline(value, node, (struct label){ITEMS});
        reach_inline(key, node, (struct label){KEYS});
    }
}

void reach_in_order(PyObject *const *items, size_t count, uint32_t node) {
    for (size_t index = 0; index < count; index++) {
        if (index % BATCH == 0) fetch_items((struct batch){items + index, count - index, 1});
        reach_inline(items[index], node, (struct label){ITEMS});
    }
}

/* Reaches a batch of a container's items, or puts them off. `before` of them came earlier. */
static void reach_batch(const void *container, size_t before, PyObject *const *items, size_t count, uint32_t node) {
    if (before < ALWAYS_IN_ORDER || !put_off_if_scattered(container, items, count, node))
        reach_in_order(items, count, node);
}

static void reach_items(PyObject *const *items, Py_ssize_t size, uint32_t node) {
    size_t count = (size_t)size;
    if (count <= ALWAYS_IN_ORDER) return reach_in_order(items, count, node);
    for (size_t index = 0; index < count; index += BATCH)
        reach_batch(items, index, items + index, Py_MIN(count - index, BATCH), node);
    reach_those_put_off(items, node);
}

static void expand_list(PyObject *list, uint32_t node) {
    PyListObject *raw = (PyListObject *)list;
    size_t size = (size_t)raw->allocated * sizeof(PyObject *);
    /* Spare room at the end is not a promise to fill it, so it is not measured as lazy. */
    int64_t reserved = NODE(node)->reserved;
    charge(node, raw->ob_item, size, STORAGE);
    NODE(node)->reserved = reserved;
    reach_items(raw->ob_item, Py_SIZE(list), node);
}

static NEVER_INLINE void expand_tuple(PyObject *tuple, uint32_t node) {
    if (Py_SIZE(tuple) > NAMED_ITEMS) return reach_items(&PyTuple_GET_ITEM(tuple, 0), Py_SIZE(tuple), node);
    for (int index = 0; index < Py_SIZE(tuple); index++)
        reach_inline(PyTuple_GET_ITEM(tuple, index), node, (struct label){INDEX, .index = index});
}

static void expand_deque(struct deque *deque, uint32_t node) {
    Py_ssize_t left = Py_SIZE(deque), index = deque->left_index;
    for (struct deque_block *block = deque->leftmost; block; block = left ? block->right : NULL, index = 0) {
        charge(node, block, sizeof *block, STORAGE);
        Py_ssize_t count = Py_MIN(DEQUE_BLOCK - index, left);
        reach_batch(deque, (size_t)(Py_SIZE(deque) - left), block->items + index, (size_t)count, node);
        left -= count;
    }
    reach_those_put_off(deque, node);
}

static void expand_function(PyFunctionObject *function, uint32_t node) {
    PyCodeObject *code = (PyCodeObject *)function->func_code;
    PyObject *cells = function->func_closure, *defaults = function->func_defaults;
    for (int index = 0, count = cells ? (int)Py_SIZE(cells) : 0; index < count && count <= code_slot_count(code);
         index++)
        reach(PyTuple_GET_ITEM(cells, index), node,
              (struct label){CLOSURE, code_slot_name(code, code_slot_count(code) - count + index)});
    for (int index = 0, count = defaults ? (int)Py_SIZE(defaults) : 0; index < count && count <= code->co_argcount;
         index++)
        reach(PyTuple_GET_ITEM(defaults, index), node,
              (struct label){DEFAULT, code_slot_name(code, code->co_argcount - count + index)});
    PyObject *key, *value;
    for (Py_ssize_t position = 0;
         function->func_kwdefaults && PyDict_Next(function->func_kwdefaults, &position, &key, &value);)
        if (PyUnicode_CheckExact(key)) reach(value, node, (struct label){DEFAULT, key});
}

static void expand_string_io(struct string_io *stream, uint32_t node) {
    uintptr_t text;
    if (PY_MINOR_VERSION < 12) {
        reach(stream->long_parts, node, (struct label){SAME});
        reach(stream->short_parts, node, (struct label){SAME});
    } else if (PY_MINOR_VERSION >= 14 && stream->long_parts && peek(stream->long_parts, &text, sizeof text)) {
        follow_pointer(node, text);
    }
}

static void expand_byte_buffer(PyObject *object, uint32_t node) {
    Py_buffer view;
    if (PyObject_GetBuffer(object, &view, PyBUF_SIMPLE)) return PyErr_Clear();
    void *start = view.buf;
    size_t size = (size_t)view.len;
    PyBuffer_Release(&view);
    use_buffer(node, start, size, size, 1, NULL);
}

static void reach_members(PyObject *object, uint32_t node) {
    for (PyTypeObject *type = Py_TYPE(object); type; type = type->tp_base) {
        if (!PyType_IS_GC(type) || is_function_type(type) || type == &PyType_Type) break;
        Py_ssize_t slots = type->tp_flags & Py_TPFLAGS_HEAPTYPE ? Py_SIZE(type) : 0;
        if (slots > NAMED_KEYS && !expansion.flat) NODE(node)->crowded = 1;
        for (PyMemberDef *member = type->tp_members; member && member->name; member++)
            if ((member->type == T_OBJECT || member->type == T_OBJECT_EX) && member->offset > 0)
                reach(*(PyObject **)((char *)object + member->offset), node,
                      (struct label){ATTRIBUTE, .text = member->name});
    }
}

/* Reaches what an object holds by name, and then whatever else its type's traversal yields. */
static NEVER_INLINE void expand_instance(PyObject *object, uint32_t node, struct type type) {
    PyObject *dict = instance_dict(object);
    if (dict && visit_once(dict)) reach_attributes(dict, node);
    int count = 0, separate;
    PyObject **values = dict ? NULL : instance_values(object, &count, &separate);
    if (values && separate) charge_in(chunk_of(values, 0), node, values, (size_t)count * sizeof *values + 8, OWN);
    PyObject **names = values ? instance_value_names(object) : NULL;
    for (int index = 0; values && index < count; index++)
        reach_inline(values[index], node, (struct label){ATTRIBUTE, names[2 * index]});
    if (type.has_members) reach_members(object, node);
    expansion.flat |= type.kind == FUNCTION;
    if (!values || !type.is_bare_class || finding_retainers) return reach_referents(object, node, NULL);
    /* The traversal would yield the same values again. That counts only for one that is shared, or closes a cycle. */
    for (int index = 0; index < count; index++) {
        PyObject *value = values[index];
        if (value && (Py_REFCNT(value) > 1 || value == garbage_start) && value != (PyObject *)Py_TYPE(object))
            reach_inline(value, node, (struct label){INSIDE});
    }
}

ALWAYS_INLINE void count_items(struct visit visit, Py_ssize_t items, Py_ssize_t capacity) {
    expansion.eager |= items >= LARGE_CONTAINER;
    if (!visit.owner) return;
    NODE(visit.node)->items += items;
    NODE(visit.node)->occupied += items > 0;
    if (capacity > 0) NODE(visit.node)->capacity += capacity;
}

static NEVER_INLINE void expand_any(struct visit visit, struct type type) {
    PyObject *object = visit.object;
    uint32_t node = visit.node;
    switch (type.kind) {
    case LIST:
        count_items(visit, Py_SIZE(object), 0);
        expand_list(object, node);
        break;
    case TUPLE:
        count_items(visit, Py_SIZE(object), 0);
        expand_tuple(object, node);
        break;
    case DICT:
        count_items(visit, PyDict_GET_SIZE(object), 0);
        expand_dict(object, node);
        break;
    case SET: {
        PySetObject *set = (PySetObject *)object;
        count_items(visit, set->used, 0);
        if (set->table != set->smalltable)
            charge(node, set->table, (size_t)(set->mask + 1) * sizeof(setentry), STORAGE);
        for (Py_ssize_t index = 0; index <= set->mask; index++) {
            if (index % BATCH == 0)
                fetch_items((struct batch){&set->table[index].key, (size_t)(set->mask + 1 - index), 2});
            if (set->table[index].hash != -1) reach(set->table[index].key, node, (struct label){ITEMS});
        }
        break;
    }
    case DEQUE:
        count_items(visit, Py_SIZE(object), ((struct deque *)object)->max_length);
        expand_deque((struct deque *)object, node);
        break;
    case LRU_CACHE: {
        struct lru_cache *cache = (struct lru_cache *)object;
        if (Py_TYPE(object)->tp_basicsize != sizeof *cache || !cache->cache || !visit_once(cache->cache)) break;
        count_items(visit, PyDict_GET_SIZE(cache->cache), cache->max_size);
        expand_dict(cache->cache, node);
        break;
    }
    case FUNCTION:
        if (!visit.flat) expand_function((PyFunctionObject *)object, node);
        break;
    case TYPE: {
        PyObject *dict = ((PyTypeObject *)object)->tp_dict;
        if (dict && visit_once(dict)) reach_attributes(dict, node);
        break;
    }
    case STRING_IO:
        expand_string_io((struct string_io *)object, node);
        break;
    case BYTE_BUFFER:
        expand_byte_buffer(object, node);
        break;
    case NDARRAY:
        size_ndarray(object, node);
        break;
    case TENSOR:
    case JAX_ARRAY:
    case RAY_REFERENCE:
        *ADD(deferred, struct deferred) = (struct deferred){object, node, (uint8_t)type.kind};
        break;
    default:
        break;
    }
    expansion.flat |= type.kind == TYPE;
    if (type.kind == TYPE) reach_referents(object, node, NULL);
    else if (type.kind == SUSPENDED) reach_referents(object, node, frame_owned_by(object));
    else if (type.has_fields) expand_instance(object, node, type);
}

void expand(struct visit visit, const struct type *type) {
    int was_flat = expansion.flat, was_eager = expansion.eager;
    expansion.flat = visit.flat;
    expansion.depth++;
    /* The commonest kinds first, by the shortest way. */
    if (PyTuple_CheckExact(visit.object)) {
        count_items(visit, Py_SIZE(visit.object), 0);
        expand_tuple(visit.object, visit.node);
    } else if (PyDict_CheckExact(visit.object)) {
        count_items(visit, PyDict_GET_SIZE(visit.object), 0);
        expand_dict(visit.object, visit.node);
    } else if (type->kind == NDARRAY && !type->has_fields) {
        size_ndarray(visit.object, visit.node);
    } else if (type->kind == PLAIN) {
        if (type->has_fields) expand_instance(visit.object, visit.node, *type);
    } else {
        expand_any(visit, *type);
    }
    expansion.flat = was_flat, expansion.eager = was_eager;
    expansion.depth--;
}
