/* The inner loops of the replay buffer. numpy_codec.py writes the same bytes.
 * docs/internals/file-formats.md has the format.
 *
 * - A block may come from a file, so the decoder checks every offset and length that it reads.
 * - The `lz4` package compresses, called through Python. It releases the GIL, so the caller holds the store's lock.
 * - Numbers are little-endian, and this is built on no other machine. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdint.h>
#include <string.h>

enum { COMPRESSED = 1, PATCH = 2, PALETTE = 4, FLAG_BITS = 3 };
enum { LONGEST_RUN = 31, FILL = 32, SKIP_SHIFT = 6, LONGEST_SKIP = 1023 };
enum { MOST_PARTS = 2, MOST_PLANES = 64, COLOURS = 256, LARGEST_ARRAY = 1 << 28, SLACK = 64 };

/* An array is (lead, lines, trail, width) bytes. A plane is one choice of lead and trail. */
struct cut {
    size_t size, item_size, tail, lead, trail, lines, width, planes, plane_size;
};

static inline int make_cut(struct cut *cut, size_t size, size_t item_size, size_t tail, size_t lead, size_t trail) {
    if (!size || size > LARGEST_ARRAY || !item_size || !tail || tail > size || !lead || !trail) return 0;
    if (lead > MOST_PLANES || trail > MOST_PLANES || lead * trail > MOST_PLANES || size % lead) return 0;
    size_t plane_size = size / lead / trail;
    if (trail > 1 && (size / lead % tail || tail % trail || tail / trail % item_size)) return 0;
    if (plane_size % item_size) return 0;
    *cut = (struct cut){size, item_size, tail, lead, trail, size / lead / tail, tail / trail, lead * trail, plane_size};
    return 1;
}

static inline int can_have_palette(size_t item_size) { return item_size == 2 || item_size == 4 || item_size == 8; }

enum { CACHE_LINE = 64 };

/* Any address will do: it is a hint. */
static inline void prefetch_line(uintptr_t address) {
#ifdef __GNUC__
    __builtin_prefetch((const void *)address);
#endif
}

static inline uint32_t read_u32(const uint8_t *from) {
    uint32_t value;
    memcpy(&value, from, 4);
    return value;
}

/* Each gives 0 if its input is damaged. `expand` turns an LZ4 block into `whole` bytes, and may write SLACK more.
 * `patch_over` may read `slack` bytes after the patch. */
int expand(const uint8_t *from, size_t size, uint8_t *to, size_t whole, uintptr_t ahead);
int patch_over(uint8_t *to, const uint8_t *key, size_t size, const uint8_t *patch, size_t patch_size, size_t slack,
               uintptr_t ahead);

extern PyObject *lz4_compress;
extern PyType_Spec encoder_spec;
extern PyTypeObject *encoder_type;

/* The most bytes that a step's records can take. 0 unless this is an Encoder for such arrays, of `size` bytes each. */
size_t most_encoded(PyObject *encoder, size_t n_envs, size_t parts, size_t size);
/* Writes a step's records at `to`, and each env's address. Gives their size, or -1 with an error set. */
Py_ssize_t encode_step(PyObject *encoder, const uint8_t *const *arrays, uint64_t address, uint8_t *to,
                       uint8_t *addresses);
int set_up_append(void);
PyObject *append(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *decode(PyObject *module, PyObject *arguments);
