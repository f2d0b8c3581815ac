/* Python stacks for samples. This runs inside malloc, perhaps without the GIL: it reads only the calling thread's
 * own frames and allocates nothing. The tables are guarded by the sampler's lock. */
#include "hooks.h"

#define NAME_CAPACITY 32768
#define TEXT_CAPACITY (4 << 20)
#define LONGEST_NAME 2048
#define DEEPEST_WALK 256
#define MAX_PREFIXES 16
#define RECENT_FUNCTIONS 1024
#define RECENT_LINES 2048
#define MOST_PACKAGES 3 /* in a stack, besides the innermost frame's */

enum origin { LIBRARY, USER, IMPORTER };

static struct name {
    uint64_t hash;
    uint32_t text;
    uint32_t package;              /* of a file: the same for all files of one installed package, and 0 outside any */
    uint8_t origin, evaluation[2]; /* as a library's function, and as the user's */
} names[NAME_CAPACITY];
static uint32_t name_slots[2 * NAME_CAPACITY], name_count = 1;
static char texts[TEXT_CAPACITY];
static size_t text_used = 1;

static struct stack stacks[STACK_CAPACITY];
static uint32_t stack_slots[2 * STACK_CAPACITY], stack_count = STACK_FIRST;

static char prefixes[MAX_PREFIXES][LONGEST_NAME];
static int prefix_count;

static size_t escape_unit(char *into, unsigned unit) {
    into[0] = '\\', into[1] = 'u';
    for (int digit = 0; digit < 4; digit++) into[2 + digit] = "0123456789abcdef"[unit >> (12 - 4 * digit) & 15];
    return 6;
}

size_t escape_text(PyObject *text, char *into, size_t room) {
    size_t used = 0;
    for (Py_ssize_t index = 0; PyUnicode_IS_READY(text) && index < PyUnicode_GET_LENGTH(text) && used + 13 < room;
         index++) {
        Py_UCS4 point = PyUnicode_READ_CHAR(text, index);
        if (point >= ' ' && point < 127 && point != '"' && point != '\\') {
            into[used++] = (char)point;
        } else if (point < 0x10000) {
            used += escape_unit(into + used, point);
        } else {
            used += escape_unit(into + used, 0xD800 + ((point - 0x10000) >> 10));
            used += escape_unit(into + used, 0xDC00 + (point & 1023));
        }
    }
    into[used] = 0;
    return used;
}

int stacks_configure(PyObject *library_prefixes) {
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(library_prefixes) && index < MAX_PREFIXES; index++) {
        PyObject *prefix = PyTuple_GET_ITEM(library_prefixes, index);
        if (!PyUnicode_Check(prefix)) return PyErr_SetString(PyExc_TypeError, "a prefix must be a str"), -1;
        escape_text(prefix, prefixes[index], LONGEST_NAME);
        prefix_count = (int)index + 1;
    }
    return 0;
}

static enum origin classify(const char *file) {
    if (!strncmp(file, "<frozen importlib", 17)) return IMPORTER;
    if (!strncmp(file, "<ipython-input", 14) || !strncmp(file, "<python-input", 13) || !strncmp(file, "<stdin", 6))
        return USER;
    if (file[0] == '<' || strstr(file, "/site-packages/") || strstr(file, "/dist-packages/")) return LIBRARY;
    for (int index = 0; index < prefix_count; index++)
        if (!strncmp(file, prefixes[index], strlen(prefixes[index]))) return LIBRARY;
    return USER;
}

static uint64_t hash_bytes(const void *data, size_t size) {
    uint64_t hash = size, word;
    for (; size >= 8; size -= 8, data = (const char *)data + 8) memcpy(&word, data, 8), hash = mix(hash ^ word);
    word = 0;
    memcpy(&word, data, size);
    return mix(hash ^ word);
}

static uint32_t package_of(const char *file) {
    const char *start = NULL;
    for (const char *found = file; (found = strstr(found, "-packages/"));) start = found += sizeof "-packages/" - 1;
    return start ? (uint32_t)hash_bytes(start, strcspn(start, "/")) | 1 : 0;
}

/* The number of a file's or function's name, which is added if it is new. 0 when the table is full. */
static uint32_t intern_name(PyObject *text) {
    if (!PyUnicode_IS_READY(text)) return 0;
    uint64_t hash = hash_bytes(PyUnicode_DATA(text), (size_t)PyUnicode_GET_LENGTH(text) * PyUnicode_KIND(text));
    size_t slot = hash & (2 * NAME_CAPACITY - 1);
    for (; name_slots[slot]; slot = (slot + 1) & (2 * NAME_CAPACITY - 1))
        if (names[name_slots[slot]].hash == hash) return name_slots[slot];
    if (name_count == NAME_CAPACITY || text_used + LONGEST_NAME > TEXT_CAPACITY) return cap_reached(CAP_NAMES), 0;
    char *copy = texts + text_used;
    size_t length = escape_text(text, copy, LONGEST_NAME);
    names[name_count] = (struct name){hash,
                                      (uint32_t)text_used,
                                      package_of(copy),
                                      classify(copy),
                                      {names_evaluation(copy, 0), names_evaluation(copy, 1)}};
    text_used += length + 1;
    return name_slots[slot] = name_count++;
}

static uint32_t intern_stack(const struct stack *stack) {
    if (!stack->places[0].file) return STACK_FRAMELESS;
    size_t slot = hash_bytes(stack, sizeof *stack) & (2 * STACK_CAPACITY - 1);
    for (; stack_slots[slot]; slot = (slot + 1) & (2 * STACK_CAPACITY - 1))
        if (!memcmp(&stacks[stack_slots[slot]], stack, sizeof *stack)) return stack_slots[slot];
    if (stack_count == STACK_CAPACITY) return cap_reached(CAP_STACKS), STACK_FRAMELESS;
    stacks[stack_count] = *stack;
    return stack_slots[slot] = stack_count++;
}

/* What a stack needs of a function. */
struct function {
    uint32_t file, name, package;
    uint8_t origin, is_evaluation;
};

static struct function read_function(PyCodeObject *code) {
    uint32_t file = intern_name(code->co_filename), name = intern_name(code->co_name);
    uint8_t origin = names[file].origin;
    return (struct function){file, name, names[file].package, origin, names[name].evaluation[origin == USER]};
}

/* The functions of libraries are most of each stack, and their names are seldom in the CPU's cache, so they are known
 * by their addresses. A new code object may take a freed one's, with its names' too, when one text is compiled again
 * and again under other file names. So the user's code, and a module's top level, are read each time. */
static struct function function_of(PyCodeObject *code) {
    static struct recent_function {
        const void *code, *filename, *name;
        int first_line;
        struct function function;
    } recent[RECENT_FUNCTIONS];
    struct recent_function *known = &recent[mix((uintptr_t)code) % RECENT_FUNCTIONS];
    if (known->code == code && known->filename == code->co_filename && known->name == code->co_name &&
        known->first_line == code->co_firstlineno)
        return known->function;
    struct function function = read_function(code);
    if (function.origin != USER && code->co_flags & CO_OPTIMIZED)
        *known = (struct recent_function){code, code->co_filename, code->co_name, code->co_firstlineno, function};
    return function;
}

struct builder {
    struct stack stack;
    int depth, packages, saw_user, importing;
    uint32_t package_at[STACK_DEPTH];
};

static int has_room(const struct builder *builder) {
    return builder->depth - builder->packages < STACK_DEPTH - MOST_PACKAGES;
}

/* Whether a frame is the first of another package between the innermost frame and the user's code. */
static int enters_a_package(const struct builder *builder, uint32_t package) {
    if (!package || builder->saw_user || builder->packages == MOST_PACKAGES) return 0;
    for (int depth = 0; depth < builder->depth; depth++)
        if (builder->package_at[depth] == package) return 0;
    return 1;
}

/* Offers the next frame outwards. Returns the place whose line is to be filled in, if the frame is kept. */
static struct place *offer(struct builder *builder, PyCodeObject *code) {
    struct function function = function_of(code);
    builder->importing |= function.origin == IMPORTER && !builder->saw_user;
    builder->saw_user |= function.origin == USER;
    if (function.is_evaluation) builder->stack.env_phases |= AT_EVALUATION;
    if (builder->depth && function.origin != USER) {
        if (!enters_a_package(builder, function.package)) return NULL;
        builder->packages++;
    }
    builder->package_at[builder->depth] = function.package;
    struct place *place = &builder->stack.places[builder->depth++];
    *place = (struct place){function.file, function.name, 0};
    return place;
}

/* The line that a frame is at. Python decodes a function's lines from its start, which is slow in a long one. */
static int line_of(frame *current, const struct place *place) {
    static struct recent_line {
        const void *code, *table;
        struct place place;
        int offset;
    } recent[RECENT_LINES];
    PyCodeObject *code = frame_code(current);
    int offset = frame_offset(current);
    struct recent_line *known = &recent[mix((uintptr_t)code + ((uint64_t)offset << 24)) % RECENT_LINES];
    if (known->code != code || known->table != code->co_linetable || known->offset != offset ||
        known->place.file != place->file || known->place.function != place->function)
        *known =
            (struct recent_line){code, code->co_linetable, {place->file, place->function, frame_line(current)}, offset};
    return known->place.line;
}

static uint32_t read_stack(int through_imports) {
    PyThreadState *thread = PyGILState_GetThisThreadState();
    struct builder builder = {.stack.env_phases = thread ? env_phase_of(thread) : 0};
    frame *current = thread ? frame_innermost(thread) : NULL;
    for (int walked = 0; current && has_room(&builder) && walked < DEEPEST_WALK; walked++) {
        struct place *place = offer(&builder, frame_code(current));
        if (builder.importing && !through_imports) return STACK_IMPORT;
        if (place) place->line = line_of(current, place);
        current = frame_caller(current);
    }
    return intern_stack(&builder.stack);
}

uint32_t stack_of_this_thread(void) { return read_stack(0); }

uint32_t current_stack(void) {
    sampler->lock();
    uint32_t stack = read_stack(1);
    sampler->unlock();
    return stack;
}

uint32_t stack_of_codes(PyObject *codes, PyObject *offsets) {
    if (!PyList_Check(codes) || !PyList_Check(offsets) || Py_SIZE(codes) != Py_SIZE(offsets)) return STACK_FRAMELESS;
    struct builder builder = {0};
    sampler->lock();
    for (Py_ssize_t index = 0; index < Py_SIZE(codes) && has_room(&builder); index++) {
        PyObject *code = PyList_GET_ITEM(codes, index), *offset = PyList_GET_ITEM(offsets, index);
        if (!PyCode_Check(code) || !PyLong_Check(offset)) break;
        struct place *place = offer(&builder, (PyCodeObject *)code);
        if (place) place->line = PyCode_Addr2Line((PyCodeObject *)code, (int)PyLong_AsLong(offset));
    }
    uint32_t id = intern_stack(&builder.stack);
    sampler->unlock();
    return id;
}

const struct stack *stack_at(uint32_t id) { return &stacks[id]; }
const char *name_text(uint32_t name) { return texts + names[name].text; }
int name_is_user_file(uint32_t name) { return names[name].origin == USER; }

int is_user_file(PyObject *filename) {
    sampler->lock();
    static char text[LONGEST_NAME];
    uint32_t name = intern_name(filename);
    int user = name ? name_is_user_file(name) : escape_text(filename, text, sizeof text) && classify(text) == USER;
    sampler->unlock();
    return user;
}
