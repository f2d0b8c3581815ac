/* The walk over Python objects. It reads their memory directly and changes no reference count. */
#include "census.h"

#include <structmember.h>

#include "containers.h"

#define NAMED_KEYS 48  /* a bigger dict is a table, not a record */
#define NAMED_ITEMS 12 /* likewise a tuple */
#define LARGE_CONTAINER 64
#define NOTABLE_ATOM 4096
#define DEEPEST_RECURSION 16
#define AHEAD 6
#define MOST_NUMBERS 16384
#define MOST_OTHER_NUMBERS 4096
#define SMALLEST_CAPACITY 8
#define ENDLESS 1e15 /* stands for any larger number, as in supervisor/source/arithmetic.py */

struct vector numbers;

struct visit {
    PyObject *object;
    uint32_t node;
    uint8_t flat;  /* whatever it leads to is charged to this same node */
    uint8_t owner; /* the node stands for this object, and not for one that led to it */
};
static struct vector levels[2], postponed;
static int next_level, postponing;
static struct vector runners_objects;
static PyObject *entering; /* the one of those whose turn it is */
static int postponing_runners;

/* The state of the expansion in progress. */
static struct {
    int flat, eager, depth;
} now;

static void expand(struct visit, struct type);

static int is_number_or_none(PyObject *object) {
    return PyLong_CheckExact(object) || PyFloat_CheckExact(object) || PyBool_Check(object) || object == Py_None;
}

/* Notes a named number, flag or None, since one may be a container's capacity, or switch its eviction off. Those that
 * cannot be a capacity have an allowance of their own, so that they crowd none out. */
static void note_number(PyObject *value, uint32_t node, struct label label) {
    static size_t others;
    if (now.flat || NODE(node)->module_of_library || NODE(node)->objects > 16) return;
    if (!numbers.count) others = 0;
    int overflow = 0;
    double number = value == Py_None            ? 0
                    : PyFloat_CheckExact(value) ? PyFloat_AS_DOUBLE(value)
                                                : (double)PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow > 0 || number > ENDLESS) number = ENDLESS;
    if (overflow < 0 || !(number >= -ENDLESS)) return;
    int is_whole = number == (double)(int64_t)number;
    if (is_whole && number >= SMALLEST_CAPACITY && number < ENDLESS) {
        if (numbers.count - others >= MOST_NUMBERS) return cap_reached(NODE(node)->library ? 0 : CAP_NUMBERS);
    } else {
        if (others >= MOST_OTHER_NUMBERS) return;
        others++;
    }
    struct number noted = {node, label.name ? copy_name(label.name) : copy_text(label.text), (int64_t)number};
    if (value == Py_None) noted.form = IS_NONE;
    else if (!is_whole && fabs(number) < 1e9) noted.form = MILLIONTHS, noted.value = (int64_t)(number * 1e6 + 0.5);
    *ADD(numbers, struct number) = noted;
}

/* Whether it is a library's function, a descriptor or the like. Those are most of a young heap and never a useful name,
 * so they get no nodes. */
static int is_library_code(PyObject *object, struct type type, uint32_t from) {
    if (!type.is_code || (finding_retainers && !NODE(from)->module_of_library)) return 0;
    if (type.kind != FUNCTION || NODE(from)->module_of_library) return 1;
    return !is_user_file(((PyCodeObject *)((PyFunctionObject *)object)->func_code)->co_filename) &&
           NODE(from)->edge != FRAME;
}

void reach(PyObject *object, uint32_t from, struct label label) {
    if (!object || (UNLIKELY(finding_retainers) && retainers_on_reach(object, from, label))) return;
    if ((label.name || (label.text && label.edge == ATTRIBUTE)) && is_number_or_none(object))
        note_number(object, from, label);
    if (!visit_once(object)) {
        if (UNLIKELY(object == garbage_start)) note_closer(from, label, now.flat);
        else if (!NODE(from)->module_of_library && !now.flat) note_alias(from, object);
        return;
    }
    struct type type = type_of(object);
    if (type.kind == TYPE && is_left_to_its_library(object)) return unvisit(object);
    if (UNLIKELY(type.is_runners) && postponing_runners && object != entering) {
        *ADD(runners_objects, PyObject *) = object;
        return unvisit(object);
    }
    size_t size = object_size(object);
    if (type.kind == CELL && !(PyCell_GET(object) && PyCell_Check(PyCell_GET(object)))) { /* a chain must queue */
        charge(from, object, size, RECYCLED);
        return reach(PyCell_GET(object), from, label);
    }
    if (type.kind == LRU_LINK && Py_TYPE(object)->tp_basicsize == sizeof(struct lru_link)) {
        charge(from, object, size, OWN);
        return reach(((struct lru_link *)object)->result, from, label);
    }
    int flat = now.flat || is_library_code(object, type, from);
    int minor = type.kind == ATOM && !type.opaque && size < NOTABLE_ATOM && label.edge != ITEMS;
    struct visit visit = {object, from, (uint8_t)flat, 0};
    if (!flat && !minor && label.edge != SAME) {
        if (label.edge == INSIDE) label.text = Py_TYPE(object)->tp_name;
        visit.node = path_child(from, label, type.name);
        visit.owner = 1;
        NODE(visit.node)->shared += Py_REFCNT(object) > 1;
        if (NODE(visit.node)->objects++ == 0)
            NODE(visit.node)->address = (uintptr_t)object, NODE(visit.node)->first_type = Py_TYPE(object);
        else if (Py_REFCNT(object) > 1 && !NODE(from)->module_of_library) note_shared(visit.node, object);
    }
    if (type.opaque && !flat && NODE(visit.node)->opaque++ == 0) NODE(visit.node)->opaque_type = type.name;
    charge(visit.node, object, size, type.recycled ? RECYCLED : OWN);
    if (type.in_c && !flat) follow_pointers(visit.node, object);
    const uint64_t *closed_at = type.kind == PLAIN ? closed_by(object) : NULL;
    NODE(visit.node)->handles += type.is_handle;
    NODE(visit.node)->envs += type.is_env && !closed_at;
    if (type.kind == ATOM) return;
    if (UNLIKELY(closed_at) && visit.owner) {
        NODE(visit.node)->closed++, NODE(visit.node)->closed_by = (int64_t)*closed_at;
        if (postponing) {
            *ADD(postponed, struct visit) = visit;
            return;
        }
    }
    /* An item with one reference has no shorter path, so it need not wait in the queue. */
    if ((type.kind == NDARRAY || (now.eager && Py_REFCNT(object) == 1)) && now.depth < DEEPEST_RECURSION)
        return expand(visit, type);
    *ADD(levels[next_level], struct visit) = visit;
}

struct traversal {
    uint32_t node;
    struct label label;
    PyObject *type;
    frame *frame;
};

static int on_referent(PyObject *object, void *argument) {
    struct traversal *traversal = argument;
    struct label label = traversal->label;
    if (object == traversal->type) return 0; /* or a class would be held by whichever instance came first */
    if ((void *)object == (void *)traversal->frame) label.edge = SAME; /* a generator's frame is an object in 3.10 */
    /* Only what the type's own traversal yields is known to be alive; the slots just give it a name. */
    PyCodeObject *code = traversal->frame ? frame_code(traversal->frame) : NULL;
    for (int index = 0; code && index < code_slot_count(code); index++)
        if (frame_slot(traversal->frame, index) == object) label = (struct label){LOCAL, code_slot_name(code, index)};
    reach(object, traversal->node, label);
    return 0;
}

static void reach_referents(PyObject *object, uint32_t node, enum edge edge, frame *frame) {
    PyTypeObject *type = Py_TYPE(object);
    if (PyObject_IS_GC(object) && type->tp_traverse)
        type->tp_traverse(object, on_referent, &(struct traversal){node, {edge}, (PyObject *)type, frame});
}

void reach_frame(PyObject *frame_object, uint32_t node) {
    reach_referents(frame_object, node, INSIDE, frame_owned_by(frame_object));
}

static void charge_dict_table(PyObject *dict, uint32_t node) {
    PyDictObject *raw = (PyDictObject *)dict;
    size_t size = dict_table_size(dict);
    charge(node, raw->ma_values ? (void *)raw->ma_values : (void *)raw->ma_keys, size, size > 256 ? STORAGE : RECYCLED);
}

void reach_attributes(PyObject *dict, uint32_t node) {
    charge(node, dict, object_size(dict), RECYCLED);
    charge_dict_table(dict, node);
    if (PyDict_GET_SIZE(dict) > NAMED_KEYS && !now.flat) NODE(node)->crowded = 1;
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value);) {
        reach(value, node, PyUnicode_CheckExact(key) ? (struct label){ATTRIBUTE, key} : (struct label){OTHERS});
    }
}

/* Whether a key reads like a field's name. Only those go into a path: other keys are the program's data. */
static int is_field_name(PyObject *key) {
    if (!PyUnicode_CheckExact(key) || !PyUnicode_IS_ASCII(key) || PyUnicode_GET_LENGTH(key) > 32) return 0;
    int digits = 0;
    for (const char *letter = PyUnicode_DATA(key); *letter; letter++) {
        if (Py_ISDIGIT(*letter)) digits++;
        else if (!Py_ISALPHA(*letter) && !strchr("_/", *letter)) return 0;
    }
    return digits <= 1;
}

static void expand_dict(PyObject *dict, uint32_t node) {
    charge_dict_table(dict, node);
    int record = PyDict_GET_SIZE(dict) <= NAMED_KEYS;
    PyObject *key, *value;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value);) {
        if (NODE(node)->module_of_library && !finding_retainers && was_visited(value) && was_visited(key)) continue;
        reach(value, node, record && is_field_name(key) ? (struct label){KEY, key} : (struct label){ITEMS});
        reach(key, node, (struct label){KEYS});
    }
}

/* Reaches each item of a sequence. Items may lie anywhere in memory, so some ahead are fetched meanwhile, and then what
 * the nearer ones hold. */
static void reach_items(PyObject **items, Py_ssize_t count, uint32_t node) {
    for (Py_ssize_t index = 0; index < count; index++) {
        if (index + 2 * AHEAD < count) {
            __builtin_prefetch(items[index + 2 * AHEAD]);
            PyObject *near = items[index + AHEAD];
            if (near) blocks_prefetch(near);
            for (int part = 0; near && PyTuple_CheckExact(near) && part < Py_MIN(Py_SIZE(near), AHEAD); part++)
                __builtin_prefetch(PyTuple_GET_ITEM(near, part));
        }
        reach(items[index], node, (struct label){ITEMS});
    }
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

static void expand_tuple(PyObject *tuple, uint32_t node) {
    if (Py_SIZE(tuple) > NAMED_ITEMS) return reach_items(&PyTuple_GET_ITEM(tuple, 0), Py_SIZE(tuple), node);
    for (int index = 0; index < Py_SIZE(tuple); index++)
        reach(PyTuple_GET_ITEM(tuple, index), node, (struct label){INDEX, .index = index});
}

static void expand_deque(struct deque *deque, uint32_t node) {
    Py_ssize_t left = Py_SIZE(deque), index = deque->left_index;
    for (struct deque_block *block = deque->leftmost; block; block = left ? block->right : NULL, index = 0) {
        charge(node, block, sizeof *block, STORAGE);
        Py_ssize_t count = Py_MIN(DEQUE_BLOCK - index, left);
        reach_items(block->items + index, count, node);
        left -= count;
    }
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

static void reach_fields(PyObject *object, uint32_t node) {
    PyObject *dict = instance_dict(object);
    if (dict && visit_once(dict)) reach_attributes(dict, node);
    int count, separate;
    PyObject **values = dict ? NULL : instance_values(object, &count, &separate);
    if (values && separate) charge(node, values, (size_t)count * sizeof *values + 8, OWN);
    for (int index = 0; values && index < count; index++)
        reach(values[index], node, (struct label){ATTRIBUTE, instance_value_name(object, index)});
    for (PyTypeObject *type = Py_TYPE(object); type; type = type->tp_base) {
        if (!PyType_IS_GC(type) || is_function_type(type) || type == &PyType_Type) break;
        Py_ssize_t slots = type->tp_flags & Py_TPFLAGS_HEAPTYPE ? Py_SIZE(type) : 0;
        if (slots > NAMED_KEYS && !now.flat) NODE(node)->crowded = 1;
        for (PyMemberDef *member = type->tp_members; member && member->name; member++)
            if ((member->type == T_OBJECT || member->type == T_OBJECT_EX) && member->offset > 0)
                reach(*(PyObject **)((char *)object + member->offset), node,
                      (struct label){ATTRIBUTE, .text = member->name});
    }
}

static void count_items(struct visit visit, Py_ssize_t items, Py_ssize_t capacity) {
    now.eager |= items >= LARGE_CONTAINER;
    if (!visit.owner) return;
    NODE(visit.node)->items += items;
    NODE(visit.node)->occupied += items > 0;
    if (capacity > 0) NODE(visit.node)->capacity += capacity;
}

static void expand(struct visit visit, struct type type) {
    PyObject *object = visit.object;
    uint32_t node = visit.node;
    __typeof__(now) outer = now;
    now.flat = visit.flat;
    now.depth++;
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
        for (Py_ssize_t index = 0; index <= set->mask; index++)
            if (set->table[index].hash != -1) reach(set->table[index].key, node, (struct label){ITEMS});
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
    if (!type.builtin) {
        if (type.kind != TYPE && type.kind != SUSPENDED) reach_fields(object, node);
        now.flat |= type.kind == TYPE || type.kind == FUNCTION;
        reach_referents(object, node, INSIDE, type.kind == SUSPENDED ? frame_owned_by(object) : NULL);
    }
    now = outer;
}

void postpone_closed(void) { postponing = 1; }

void walk_closed(void) {
    postponing = 0;
    for (size_t index = 0; index < postponed.count; index++)
        *ADD(levels[next_level], struct visit) = *AT(postponed, struct visit, index);
    walk_queue();
}

void postpone_runners(int value) { postponing_runners = value, entering = NULL; }

/* Walks the objects that postpone_runners put off. A test runner's objects lead everywhere. Walked last, they are
 * charged only with what nothing else holds. workflows/leak_test/runner_memory.py has the root's name. */
void walk_runners(void) {
    if (runners_objects.count) {
        uint32_t root = path_child(0, (struct label){MODULE, .text = "the test runner"}, 0);
        NODE(root)->library = NODE(root)->module_of_library = NODE(root)->keep = NODE(root)->objects = 1;
        for (size_t index = 0; index < runners_objects.count; index++) {
            entering = *AT(runners_objects, PyObject *, index);
            if (!was_visited(entering)) reach(entering, root, (struct label){INSIDE});
            entering = NULL;
            walk_queue();
        }
    }
    postpone_runners(0);
}

void walk_queue(void) {
    memset(&now, 0, sizeof now);
    while (levels[next_level].count) {
        struct vector *level = &levels[next_level];
        next_level ^= 1;
        for (size_t index = 0; index < level->count; index++) {
            struct visit visit = *AT(*level, struct visit, index);
            if (index + AHEAD < level->count) __builtin_prefetch(AT(*level, struct visit, index + AHEAD)->object);
            expand(visit, type_of(visit.object));
        }
        level->count = 0;
    }
}
