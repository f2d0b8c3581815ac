/* Turns rows back into arrays. */
#include "codec.h"

enum { CACHED_KEYS = 4, ROWS_AHEAD = 4, LINES_AHEAD = 6 };

struct span {
    const uint8_t *data;
    size_t size, slack; /* the bytes after it that can be read too */
    PyObject *owner;    /* NULL if it lies in the open block */
};

struct record {
    uint32_t flags, key, palette;
    struct span payload;
};

struct decoded {
    size_t count;
    uint32_t offsets[MOST_PARTS * MOST_PLANES];
    const uint8_t *planes[MOST_PARTS * MOST_PLANES];
};

struct reader {
    PyObject *blocks, *data_name, *data;
    uint64_t first, number;
    Py_buffer view; /* unless the block is on disk, and `data` gives slices of it */
    struct cut cut;
    uint8_t *scratch;
    uintptr_t plane, twin; /* where the plane being decoded goes, and its place in the last part */
    /* What is known of this block. */
    struct decoded rows[2];
    struct span keys[CACHED_KEYS];
    uint32_t key_offsets[CACHED_KEYS], palette_offset;
    size_t next_key;
    int has_palette;
    uint8_t palette[8 * COLOURS];
};

static int damaged(void) {
    PyErr_SetString(PyExc_ValueError, "a stored record is damaged");
    return 0;
}

static void drop(struct span *span) {
    Py_XDECREF(span->owner);
    *span = (struct span){0};
}

static int own(struct span *span, PyObject *bytes, size_t size) {
    if (!bytes) return 0;
    if (!PyBytes_Check(bytes) || (size_t)PyBytes_GET_SIZE(bytes) != size) {
        Py_DECREF(bytes);
        return damaged();
    }
    *span = (struct span){(uint8_t *)PyBytes_AS_STRING(bytes), size, 0, bytes};
    return 1;
}

static void close_block(struct reader *reader) {
    for (size_t index = 0; index < CACHED_KEYS; index++) drop(reader->keys + index);
    reader->rows[0].count = reader->rows[1].count = 0, reader->has_palette = 0;
    if (reader->view.obj) PyBuffer_Release(&reader->view);
    Py_CLEAR(reader->data);
}

static PyObject *data_of(struct reader *reader, uint64_t number) {
    if (number - reader->first >= (uint64_t)PyList_GET_SIZE(reader->blocks)) return damaged(), NULL;
    return PyObject_GetAttr(PyList_GET_ITEM(reader->blocks, number - reader->first), reader->data_name);
}

static int open_block(struct reader *reader, uint64_t number) {
    if (reader->data && reader->number == number) return 1;
    close_block(reader);
    reader->number = number;
    if (!(reader->data = data_of(reader, number))) return 0;
    return !PyObject_CheckBuffer(reader->data) || !PyObject_GetBuffer(reader->data, &reader->view, 0);
}

/* A row's newest planes lie just before it. For a short vector, waiting for them is most of the work. */
static void prefetch(struct reader *reader, uint64_t address) {
    PyObject *data = data_of(reader, address >> 32);
    Py_buffer view;
    if (data && PyObject_CheckBuffer(data) && !PyObject_GetBuffer(data, &view, 0)) {
        size_t offset = (uint32_t)address;
        for (size_t line = 0; line < LINES_AHEAD && CACHE_LINE * line <= offset; line++)
            prefetch_line((uintptr_t)view.buf + offset - CACHE_LINE * line);
        PyBuffer_Release(&view);
    } else {
        PyErr_Clear(); /* the row's own turn meets it again */
    }
    Py_XDECREF(data);
}

static inline int fetch(struct reader *reader, uint64_t offset, size_t size, struct span *span) {
    if (!reader->view.obj)
        return own(span, PySequence_GetSlice(reader->data, (Py_ssize_t)offset, (Py_ssize_t)(offset + size)), size);
    if (offset + size > (uint64_t)reader->view.len) return damaged();
    *span = (struct span){(uint8_t *)reader->view.buf + offset, size, (size_t)reader->view.len - offset - size, NULL};
    return 1;
}

static inline int fetch_copy(struct reader *reader, uint64_t offset, size_t size, void *to) {
    struct span span;
    if (!fetch(reader, offset, size, &span)) return 0;
    memcpy(to, span.data, size);
    drop(&span);
    return 1;
}

static int read_record(struct reader *reader, uint64_t offset, struct record *record) {
    uint32_t word;
    if (!fetch_copy(reader, offset, 4, &word)) return 0;
    size_t links = (word & PATCH ? 4 : 0) + (word & PALETTE ? 4 : 0), size = word >> FLAG_BITS;
    struct span span;
    if (size > reader->cut.plane_size) return damaged();
    if (!fetch(reader, offset + 4, links + size, &span)) return 0;
    *record = (struct record){word & ((1 << FLAG_BITS) - 1), 0, 0, {span.data + links, size, span.slack, span.owner}};
    if (word & PATCH) record->key = read_u32(span.data);
    if (word & PALETTE) record->palette = read_u32(span.data + links - 4);
    if (!(word & COMPRESSED)) return 1;
    size_t whole = size >= 4 ? read_u32(record->payload.data) : 0;
    int done = whole && whole <= reader->cut.plane_size ? 1 : damaged();
    PyObject *bytes = done ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(whole + SLACK)) : NULL;
    uint8_t *to = bytes ? (uint8_t *)PyBytes_AS_STRING(bytes) : NULL;
    done = to && (expand(record->payload.data + 4, size - 4, to, whole, reader->plane) || damaged());
    if (done) record->payload = (struct span){to, whole, SLACK, bytes};
    else Py_XDECREF(bytes);
    drop(&span);
    return done;
}

static struct span *cached_key(struct reader *reader, uint32_t offset) {
    for (size_t index = 0; index < CACHED_KEYS; index++)
        if (reader->keys[index].data && reader->key_offsets[index] == offset) return reader->keys + index;
    return NULL;
}

/* Takes the span over. */
static struct span *cache_key(struct reader *reader, uint32_t offset, struct span *span) {
    size_t index = reader->next_key++ % CACHED_KEYS;
    drop(reader->keys + index);
    reader->keys[index] = *span, reader->key_offsets[index] = offset, span->owner = NULL;
    return reader->keys + index;
}

static int apply_patch(struct reader *reader, const struct record *record, uint8_t *to, size_t size) {
    struct span *key = cached_key(reader, record->key), patch = record->payload;
    if (!key) {
        struct record whole;
        if (!read_record(reader, record->key, &whole)) return 0;
        key = cache_key(reader, record->key, &whole.payload);
        if (whole.flags & PATCH) return damaged();
    }
    if (key->size != size) return damaged();
    return patch_over(to, key->data, size, patch.data, patch.size, patch.slack, reader->twin) || damaged();
}

static inline void widen_as(uint8_t *restrict to, const uint8_t *restrict codes, const uint8_t *restrict palette,
                            size_t count, size_t item_size) {
    for (size_t index = 0; index < count; index++)
        memcpy(to + index * item_size, palette + codes[index] * item_size, item_size);
}

static int widen(struct reader *reader, uint32_t offset, uint8_t *to, const uint8_t *codes, size_t count) {
    size_t item_size = reader->cut.item_size;
    if (!reader->has_palette || reader->palette_offset != offset) {
        uint32_t colours;
        if (!fetch_copy(reader, offset, 4, &colours)) return 0;
        if (colours > COLOURS || !can_have_palette(item_size)) return damaged();
        if (!fetch_copy(reader, (uint64_t)offset + 4, colours * item_size, reader->palette)) return 0;
        reader->has_palette = 1, reader->palette_offset = offset;
    }
    if (item_size == 2) widen_as(to, codes, reader->palette, count, 2);
    else if (item_size == 4) widen_as(to, codes, reader->palette, count, 4);
    else widen_as(to, codes, reader->palette, count, 8);
    return 1;
}

/* Five arrays of scratch: the two parts of two rows as planes, and a plane's codes. */
static uint8_t *scratch(struct reader *reader, size_t array) {
    if (!reader->scratch && !(reader->scratch = PyMem_Malloc(5 * reader->cut.size))) return PyErr_NoMemory(), NULL;
    return reader->scratch + array * reader->cut.size;
}

static int decode_plane(struct reader *reader, uint32_t offset, uint8_t *to) {
    struct record record;
    if (!read_record(reader, offset, &record)) return 0;
    int coloured = record.flags & PALETTE, done = 1;
    size_t size = coloured ? reader->cut.plane_size / reader->cut.item_size : reader->cut.plane_size;
    const uint8_t *codes = record.payload.data;
    if (record.flags & PATCH) {
        uint8_t *patched = coloured ? scratch(reader, 4) : to;
        done = patched && apply_patch(reader, &record, patched, size);
        codes = patched;
    } else if (record.payload.size != size) {
        done = damaged();
    } else {
        if (!coloured) memcpy(to, codes, size);
        if (record.flags & COMPRESSED) cache_key(reader, offset, &record.payload);
    }
    if (done && coloured) done = widen(reader, record.palette, to, codes, size);
    drop(&record.payload);
    return done;
}

static inline void weave_as(const struct cut *cut, uint8_t *restrict to, const uint8_t *restrict from, size_t trail,
                            size_t width) {
    size_t lines = cut->lines, plane_size = cut->plane_size;
    for (size_t lead = 0; lead < cut->lead; lead++, to += trail * plane_size, from += trail * plane_size)
        for (size_t line = 0; line < lines; line++)
            for (size_t plane = 0; plane < trail; plane++)
                memcpy(to + (line * trail + plane) * width, from + plane * plane_size + line * width, width);
}

/* Constants let the compiler use vector instructions for the usual stacks. */
static void weave(const struct cut *cut, uint8_t *to, const uint8_t *from) {
    if (cut->width == 1 && cut->trail == 4) weave_as(cut, to, from, 4, 1);
    else if (cut->width == 1 && cut->trail == 2) weave_as(cut, to, from, 2, 1);
    else if (cut->width == 4 && cut->trail == 4) weave_as(cut, to, from, 4, 4);
    else if (cut->width == 1) weave_as(cut, to, from, cut->trail, 1);
    else if (cut->width == 3) weave_as(cut, to, from, cut->trail, 3);
    else if (cut->width == 4) weave_as(cut, to, from, cut->trail, 4);
    else weave_as(cut, to, from, cut->trail, cut->width);
}

static const uint8_t *already_decoded(const struct decoded *row, uint32_t offset) {
    for (size_t index = 0; index < row->count; index++)
        if (row->offsets[index] == offset) return row->planes[index];
    return NULL;
}

static int decode_row(struct reader *reader, uint64_t address, const Py_buffer *outputs, size_t parts, size_t index) {
    struct cut *cut = &reader->cut;
    uint8_t counts[2];
    if (!open_block(reader, address >> 32) || !fetch_copy(reader, (uint32_t)address, 2, counts)) return 0;
    struct decoded *row = reader->rows + index % 2, *before = reader->rows + (index + 1) % 2;
    if (counts[0] != cut->lead || counts[1] != cut->trail) {
        if (!make_cut(cut, cut->size, cut->item_size, cut->tail, counts[0], counts[1])) return damaged();
        before->count = 0;
    }
    uint32_t offsets[MOST_PARTS * MOST_PLANES];
    if (!fetch_copy(reader, (uint64_t)(uint32_t)address + 2, 4 * parts * cut->planes, offsets)) return 0;
    row->count = 0;
    for (size_t part = 0; part < parts; part++) {
        if (!outputs[part].obj) continue;
        uint8_t *array = (uint8_t *)outputs[part].buf + index * cut->size;
        uint8_t *planar = cut->trail > 1 ? scratch(reader, index % 2 * 2 + part) : array;
        if (!planar) return 0;
        const uint8_t *twins = outputs[parts - 1].obj ? (uint8_t *)outputs[parts - 1].buf + index * cut->size : array;
        for (size_t place = 0; place < cut->planes; place++) {
            uint32_t offset = offsets[part * cut->planes + place];
            uint8_t *plane = planar + place * cut->plane_size;
            reader->plane = (uintptr_t)plane, reader->twin = (uintptr_t)twins + place * cut->plane_size;
            const uint8_t *same = already_decoded(row, offset);
            if (same || (same = already_decoded(before, offset))) memcpy(plane, same, cut->plane_size);
            else if (!decode_plane(reader, offset, plane)) return 0;
            row->offsets[row->count] = offset, row->planes[row->count++] = plane;
        }
        if (cut->trail > 1) weave(cut, array, planar);
    }
    return 1;
}

PyObject *decode(PyObject *module, PyObject *arguments) {
    static PyObject *data_name;
    if (!data_name && !(data_name = PyUnicode_InternFromString("data"))) return NULL;
    struct reader reader = {.data_name = data_name};
    unsigned long long first;
    PyObject *arrays;
    Py_buffer addresses, outputs[MOST_PARTS] = {0};
    Py_ssize_t size, item_size, tail;
    if (!PyArg_ParseTuple(arguments, "O!Ky*O!nnn", &PyList_Type, &reader.blocks, &first, &addresses, &PyTuple_Type,
                          &arrays, &size, &item_size, &tail))
        return NULL;
    reader.first = first;
    size_t count = (size_t)addresses.len / 8, parts = (size_t)PyTuple_GET_SIZE(arrays);
    int done = (parts <= MOST_PARTS && make_cut(&reader.cut, size, item_size, tail, 1, 1)) || damaged();
    for (size_t part = 0; done && part < parts; part++)
        if (PyTuple_GET_ITEM(arrays, part) != Py_None)
            done = !PyObject_GetBuffer(PyTuple_GET_ITEM(arrays, part), outputs + part, PyBUF_WRITABLE) &&
                   ((size_t)outputs[part].len == count * size || damaged());
    for (size_t index = 0; done && index < count; index++) {
        uint64_t address;
        if (index + ROWS_AHEAD < count) {
            memcpy(&address, (char *)addresses.buf + 8 * (index + ROWS_AHEAD), 8);
            prefetch(&reader, address);
        }
        memcpy(&address, (char *)addresses.buf + 8 * index, 8);
        done = decode_row(&reader, address, outputs, parts, index);
    }
    close_block(&reader);
    PyMem_Free(reader.scratch);
    for (size_t part = 0; part < MOST_PARTS; part++)
        if (outputs[part].obj) PyBuffer_Release(outputs + part);
    PyBuffer_Release(&addresses);
    return done ? Py_NewRef(Py_None) : NULL;
}
