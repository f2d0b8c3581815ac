/* Turns one step of every env into records. The rules, and their reasons, are in numpy_codec.py. */
#include "codec.h"

enum { LEAST_COMPRESSED = 256, LEAST_COMPRESSED_PATCH = 512, LONG_PATCH = 1024, SMALL_PLANE = 4096, REST = 31 };
enum { LEAST_COLOURED = 64, SLOTS = 1024, LONGEST_GAP = 2, LEAST_FILL = 6 };

struct key {
    uint32_t offset, flags, rest;
    uint64_t cost, excess, uses;
};

typedef struct {
    PyObject_HEAD
    struct cut cut;
    size_t n_envs, parts, colours;
    int remembers;
    uint8_t *recent, *key_planes;            /* each env's last row, and its key frames */
    uint8_t *planar, *codes, *patch, *bytes; /* scratch */
    uint32_t *recent_offsets, palette_offset, base;
    struct key *keys;
    uint64_t palette[COLOURS];
    uint8_t *start, *end; /* of the output, during a call */
} Encoder;

static void put(Encoder *self, const void *data, size_t size) {
    memcpy(self->end, data, size);
    self->end += size;
}

static void put_u32(Encoder *self, uint32_t value) { put(self, &value, 4); }
static uint32_t here(Encoder *self) { return self->base + (uint32_t)(self->end - self->start); }

static inline void separate_as(const struct cut *cut, uint8_t *restrict to, const uint8_t *restrict from, size_t trail,
                               size_t width) {
    size_t lines = cut->lines, plane_size = cut->plane_size;
    for (size_t lead = 0; lead < cut->lead; lead++, to += trail * plane_size, from += trail * plane_size)
        for (size_t plane = 0; plane < trail; plane++)
            for (size_t line = 0; line < lines; line++)
                memcpy(to + plane * plane_size + line * width, from + (line * trail + plane) * width, width);
}

static void separate(const struct cut *cut, uint8_t *to, const uint8_t *from) {
    if (cut->width == 1 && cut->trail == 4) separate_as(cut, to, from, 4, 1);
    else if (cut->width == 1) separate_as(cut, to, from, cut->trail, 1);
    else if (cut->width == 3) separate_as(cut, to, from, cut->trail, 3);
    else if (cut->width == 4) separate_as(cut, to, from, cut->trail, 4);
    else separate_as(cut, to, from, cut->trail, cut->width);
}

static inline uint16_t *slot_of(uint16_t *slots, const uint64_t *palette, uint64_t value) {
    size_t slot = (size_t)(value * 0x9E3779B97F4A7C15u >> 54);
    while (slots[slot] && palette[slots[slot] - 1] != value) slot = (slot + 1) % SLOTS;
    return slots + slot;
}

static inline int narrow_as(Encoder *self, const uint8_t *plane, size_t item_size) {
    uint16_t slots[SLOTS] = {0}, code = 0;
    size_t colours = self->colours, count = self->cut.plane_size / item_size;
    for (size_t index = 0; index < colours; index++)
        *slot_of(slots, self->palette, self->palette[index]) = (uint16_t)(index + 1);
    uint64_t previous = 0;
    for (size_t index = 0; index < count; index++) {
        uint64_t value = 0;
        memcpy(&value, plane + index * item_size, item_size);
        if (value != previous || !code) {
            uint16_t *slot = slot_of(slots, self->palette, value);
            if (!*slot) {
                if (colours == COLOURS) return 0;
                self->palette[colours++] = value;
                *slot = (uint16_t)colours;
            }
            code = *slot, previous = value;
        }
        self->codes[index] = (uint8_t)(code - 1);
    }
    if (colours > self->colours) {
        self->colours = colours, self->palette_offset = here(self);
        put_u32(self, (uint32_t)colours);
        for (size_t index = 0; index < colours; index++) put(self, self->palette + index, item_size);
    }
    return 1;
}

static int narrow(Encoder *self, const uint8_t *plane) {
    size_t item_size = self->cut.item_size;
    if (!can_have_palette(item_size) || self->cut.plane_size / item_size < LEAST_COLOURED) return 0;
    return item_size == 2   ? narrow_as(self, plane, 2)
           : item_size == 4 ? narrow_as(self, plane, 4)
                            : narrow_as(self, plane, 8);
}

struct patch {
    uint8_t *entries, *bytes;
    size_t entries_size, bytes_size, limit, done;
};

static int add_run(struct patch *patch, const uint8_t *plane, size_t at, size_t end, int fills) {
    for (size_t skip = at - patch->done; at < end; patch->done = at) {
        size_t skipped = Py_MIN(skip, LONGEST_SKIP), length = skip > skipped ? 0 : Py_MIN(end - at, LONGEST_RUN);
        size_t stored = fills && length ? 1 : length;
        if (4 + patch->entries_size + 2 + patch->bytes_size + stored > patch->limit) return 0;
        uint16_t entry = (uint16_t)(skipped << SKIP_SHIFT | (fills && length ? FILL : 0) | length);
        memcpy(patch->entries + patch->entries_size, &entry, 2);
        memcpy(patch->bytes + patch->bytes_size, plane + at, stored);
        patch->entries_size += 2, patch->bytes_size += stored, at += length, skip -= skipped;
    }
    return 1;
}

/* Its size, or 0 if that would be over the limit. */
static size_t make_patch(Encoder *self, const uint8_t *plane, const uint8_t *key, size_t size, size_t limit) {
    struct patch patch = {self->patch + 4, self->bytes, .limit = limit};
    for (size_t at = 0;;) {
        while (at + 32 <= size && !memcmp(plane + at, key + at, 32)) at += 32;
        while (at + 8 <= size && !memcmp(plane + at, key + at, 8)) at += 8;
        while (at < size && plane[at] == key[at]) at++;
        if (at == size) break;
        size_t end = at + 1;
        for (size_t next = end; next < size && next <= end + LONGEST_GAP; next++)
            if (plane[next] != key[next]) end = next + 1;
        for (size_t start = at, stop; start + LEAST_FILL <= end; start = stop) {
            for (stop = start + 1; stop < end && plane[stop] == plane[start];) stop++;
            if (stop - start < LEAST_FILL) continue;
            if (!add_run(&patch, plane, at, start, 0) || !add_run(&patch, plane, start, stop, 1)) return 0;
            at = stop;
        }
        if (!add_run(&patch, plane, at, end, 0)) return 0;
        at = end;
    }
    memcpy(self->patch, &(uint32_t){(uint32_t)patch.entries_size / 2}, 4);
    memcpy(patch.entries + patch.entries_size, patch.bytes, patch.bytes_size);
    return 4 + patch.entries_size + patch.bytes_size;
}

struct payload {
    const uint8_t *data;
    size_t size;
    PyObject *compressed;
};

static int compress_within(struct payload *payload, size_t limit) {
    PyObject *view = PyMemoryView_FromMemory((char *)payload->data, (Py_ssize_t)payload->size, PyBUF_READ);
    PyObject *result = view ? PyObject_CallOneArg(lz4_compress, view) : NULL;
    Py_XDECREF(view);
    Py_ssize_t size = result ? PyBytes_Size(result) : -1;
    if (size >= 0 && (size_t)size <= limit)
        *payload = (struct payload){(uint8_t *)PyBytes_AS_STRING(result), (size_t)size, result};
    else Py_XDECREF(result);
    return size >= 0;
}

static uint32_t emit(Encoder *self, struct payload payload, uint32_t flags, uint32_t key) {
    uint32_t offset = here(self);
    put_u32(self, (uint32_t)payload.size << FLAG_BITS | flags | (payload.compressed ? COMPRESSED : 0));
    if (flags & PATCH) put_u32(self, key);
    if (flags & PALETTE) put_u32(self, self->palette_offset);
    put(self, payload.data, payload.size);
    Py_XDECREF(payload.compressed);
    return offset;
}

static inline size_t count_changed_as(const uint8_t *these, const uint8_t *those, size_t count, size_t item_size) {
    enum { LANES = 32 }; /* counts of one byte each let the compiler use whole vectors */
    size_t changed = 0, at = 0;
    while (item_size == 1 && at + LANES <= count) {
        uint8_t lanes[LANES] = {0};
        for (size_t stop = at + LANES * Py_MIN((count - at) / LANES, UINT8_MAX); at < stop; at += LANES)
            for (size_t lane = 0; lane < LANES; lane++) lanes[lane] += these[at + lane] != those[at + lane];
        for (size_t lane = 0; lane < LANES; lane++) changed += lanes[lane];
    }
    for (; at < count; at++) changed += memcmp(these + at * item_size, those + at * item_size, item_size) != 0;
    return changed;
}

static size_t count_changed(const uint8_t *these, const uint8_t *those, size_t count, size_t item_size) {
    return item_size == 1   ? count_changed_as(these, those, count, 1)
           : item_size == 2 ? count_changed_as(these, those, count, 2)
           : item_size == 4 ? count_changed_as(these, those, count, 4)
                            : count_changed_as(these, those, count, 8);
}

/* As _Key.serves. */
static int serves(struct key *key, uint64_t patch_size, uint64_t since_key, uint64_t since_before) {
    if (since_key) {
        uint64_t anyway = patch_size * Py_MIN(3 * since_before, 4 * since_key) / (2 * since_key);
        key->excess += patch_size, key->excess -= Py_MIN(anyway, key->excess);
    }
    return patch_size < key->cost && 2 * key->excess < key->cost;
}

static int store(Encoder *self, const uint8_t *plane, const uint8_t *before, size_t place, uint32_t *offset) {
    const uint8_t *given = plane;
    size_t size = self->cut.plane_size;
    uint32_t flags = 0;
    struct key *key = self->keys + place;
    if (key->rest) return key->rest--, *offset = emit(self, (struct payload){plane, size, NULL}, 0, 0), 1;
    if (narrow(self, plane)) plane = self->codes, size /= self->cut.item_size, flags = PALETTE;
    struct payload whole = {plane, size, NULL};
    if (size < LEAST_COMPRESSED) return *offset = emit(self, whole, flags, 0), 1;
    uint8_t *key_plane = self->key_planes + place * self->cut.plane_size;
    size_t limit = size < SMALL_PLANE ? size / 2 : size - size / 8;
    struct payload patch = {self->patch, 0, NULL};
    if (key->uses && key->flags == flags && (patch.size = make_patch(self, plane, key_plane, size, limit))) {
        int is_long = patch.size >= Py_MIN(LONG_PATCH, Py_MAX(key->cost, LEAST_COMPRESSED_PATCH));
        if (is_long && !compress_within(&patch, patch.size * 4 / 5)) return 0;
        size_t since_key = count_changed(plane, key_plane, size, 1);
        size_t since_before = before ? count_changed(given, before, size, self->cut.plane_size / size) : since_key;
        if (serves(key, patch.size, since_key, since_before)) {
            key->uses++;
            return *offset = emit(self, patch, flags | PATCH, key->offset), 1;
        }
        Py_XDECREF(patch.compressed);
    }
    if (!compress_within(&whole, limit)) return 0;
    memcpy(key_plane, plane, size);
    *offset = emit(self, whole, flags, 0);
    int in_vain = size < SMALL_PLANE && !flags && whole.size == size && key->uses == 1 && key->cost == size;
    *key = (struct key){*offset, flags, in_vain ? REST : 0, whole.size, 0, 1};
    return 1;
}

static int encode_row(Encoder *self, const uint8_t *const *arrays, size_t env, uint32_t *row_offset) {
    const struct cut *cut = &self->cut;
    size_t count = self->parts * cut->planes, size = cut->plane_size, known = self->remembers ? count : 0;
    uint8_t *recent = self->recent + env * count * size;
    uint32_t *recent_offsets = self->recent_offsets + env * count, offsets[2 * MOST_PARTS * MOST_PLANES];
    const uint8_t *planes[2 * MOST_PARTS * MOST_PLANES];
    for (size_t index = 0; index < known; index++)
        planes[index] = recent + index * size, offsets[index] = recent_offsets[index];
    size_t first = known;
    for (size_t part = 0; part < self->parts; part++) {
        const uint8_t *array = arrays[part] + env * cut->size;
        if (cut->trail > 1) {
            separate(cut, self->planar + part * cut->size, array);
            array = self->planar + part * cut->size;
        }
        for (size_t place = 0; place < cut->planes; place++, known++) {
            const uint8_t *plane = planes[known] = array + place * size;
            /* Start at the same place in the array before, since the match is most often there or just after it. */
            size_t other = known >= cut->planes ? known - cut->planes : 0, tried = 0;
            for (; tried < known && memcmp(planes[other], plane, size); tried++) other = (other + 1) % known;
            const uint8_t *before = known >= cut->planes ? planes[known - cut->planes] : NULL;
            if (tried < known) offsets[known] = offsets[other];
            else if (!store(self, plane, before, env * cut->planes + place, offsets + known)) return 0;
        }
    }
    for (size_t index = 0; index < count; index++) memcpy(recent + index * size, planes[first + index], size);
    memcpy(recent_offsets, offsets + first, 4 * count);
    *row_offset = here(self);
    put(self, (uint8_t[]){(uint8_t)cut->lead, (uint8_t)cut->trail}, 2);
    put(self, offsets + first, 4 * count);
    return 1;
}

size_t most_encoded(PyObject *encoder, size_t n_envs, size_t parts, size_t size) {
    Encoder *self = (Encoder *)encoder;
    if (!Py_IS_TYPE(encoder, encoder_type) || self->n_envs != n_envs || self->parts != parts) return 0;
    size_t coloured = self->cut.plane_size / self->cut.item_size >= LEAST_COLOURED;
    size_t each_plane = 16 + self->cut.plane_size + coloured * (4 + 8 * COLOURS);
    return size == n_envs * self->cut.size ? n_envs * (2 + parts * self->cut.planes * each_plane) : 0;
}

Py_ssize_t encode_step(PyObject *encoder, const uint8_t *const *arrays, uint64_t address, uint8_t *to,
                       uint8_t *addresses) {
    Encoder *self = (Encoder *)encoder;
    self->start = self->end = to, self->base = (uint32_t)address;
    size_t env = 0;
    for (uint32_t offset; env < self->n_envs && encode_row(self, arrays, env, &offset); env++)
        memcpy(addresses + 8 * env, &(uint64_t){address - self->base + offset}, 8);
    self->remembers = env == self->n_envs;
    return self->remembers ? self->end - self->start : -1;
}

static PyObject *encode_rows(Encoder *self, const Py_buffer *views, uint64_t address, uint8_t *addresses) {
    const uint8_t *arrays[MOST_PARTS] = {views[0].buf, views[self->parts - 1].buf};
    uint8_t *records = PyMem_Malloc(most_encoded((PyObject *)self, self->n_envs, self->parts, (size_t)views[0].len));
    if (!records) return PyErr_NoMemory();
    Py_ssize_t size = encode_step((PyObject *)self, arrays, address, records, addresses);
    PyObject *result = size < 0 ? NULL : PyBytes_FromStringAndSize((char *)records, size);
    PyMem_Free(records);
    return result;
}

static int get_contiguous(PyObject *array, Py_buffer *view) {
    if (!PyObject_GetBuffer(array, view, PyBUF_SIMPLE)) return 1;
    PyErr_Clear();
    PyObject *copy = PyObject_CallMethod(array, "copy", NULL);
    int done = copy && !PyObject_GetBuffer(copy, view, PyBUF_SIMPLE);
    Py_XDECREF(copy);
    return done;
}

static PyObject *encode(Encoder *self, PyObject *arguments) {
    PyObject *parts, *result = NULL;
    unsigned long long address;
    Py_buffer addresses, arrays[MOST_PARTS];
    if (!PyArg_ParseTuple(arguments, "O!Kw*", &PyTuple_Type, &parts, &address, &addresses)) return NULL;
    int fits = (size_t)PyTuple_GET_SIZE(parts) == self->parts && (size_t)addresses.len == 8 * self->n_envs;
    size_t held = 0;
    while (fits && held < self->parts && get_contiguous(PyTuple_GET_ITEM(parts, held), arrays + held))
        fits = (size_t)arrays[held++].len == self->n_envs * self->cut.size;
    if (!fits) PyErr_SetString(PyExc_ValueError, "the arrays are not the size that the encoder was made for");
    else if (held == self->parts) result = encode_rows(self, arrays, address, addresses.buf);
    while (held) PyBuffer_Release(arrays + --held);
    PyBuffer_Release(&addresses);
    return result;
}

static PyObject *forget(Encoder *self, PyObject *unused) {
    self->remembers = 0, self->colours = 0;
    memset(self->keys, 0, self->n_envs * self->cut.planes * sizeof *self->keys);
    Py_RETURN_NONE;
}

static void destroy(Encoder *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyMem_Free(self->recent), PyMem_Free(self->recent_offsets), PyMem_Free(self->keys);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    Py_ssize_t n_envs, parts, size, item_size, tail, lead, trail;
    struct cut cut;
    if (!PyArg_ParseTuple(arguments, "nnnnnnn", &n_envs, &parts, &size, &item_size, &tail, &lead, &trail)) return NULL;
    if (!make_cut(&cut, size, item_size, tail, lead, trail) || parts < 1 || parts > MOST_PARTS || n_envs < 1 ||
        n_envs > INT32_MAX / size / parts)
        return PyErr_Format(PyExc_ValueError, "no array is cut like that");
    Encoder *self = (Encoder *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->cut = cut, self->n_envs = n_envs, self->parts = parts;
    self->recent = PyMem_Malloc((n_envs * (parts + 1) + parts) * cut.size + 3 * cut.plane_size);
    self->recent_offsets = PyMem_Calloc(n_envs * parts * cut.planes, 4);
    self->keys = PyMem_Calloc(n_envs * cut.planes, sizeof *self->keys);
    if (!self->recent || !self->recent_offsets || !self->keys) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    self->key_planes = self->recent + n_envs * parts * size;
    self->planar = self->key_planes + n_envs * size;
    self->codes = self->planar + parts * size;
    self->patch = self->codes + cut.plane_size;
    self->bytes = self->patch + cut.plane_size;
    return (PyObject *)self;
}

static PyMethodDef methods[] = {
    {"encode", (PyCFunction)encode, METH_VARARGS, NULL}, {"forget", (PyCFunction)forget, METH_NOARGS, NULL}, {NULL}};
static PyType_Slot slots[] = {{Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};
PyType_Spec encoder_spec = {"caulk.rl._c_codec.Encoder", sizeof(Encoder), 0, Py_TPFLAGS_DEFAULT, slots};
