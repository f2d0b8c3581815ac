/* The census: one call that holds the GIL, runs no bytecode, and keeps nothing afterwards.
 *
 * It walks the heap breadth first from named roots, and charges each object to a node in a tree of holder paths.
 * The items of a container share one node. Each block that it charges is looked up among the sampler's, which ties
 * a holder to the lines that allocated what it holds. */
#ifndef CAULK_CENSUS_H
#define CAULK_CENSUS_H

#include "../base/ndarray.h"
#include "../hooks/hooks.h"

#include <setjmp.h>

#pragma GCC visibility push(hidden) /* so that the variables below are addressed directly */

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define NEVER_INLINE __attribute__((noinline))
#define LAZY_SIZE 131072 /* a block this large may have pages that were never written */

/* census.c: one census, and what surrounds every walk. */
census_writer census_write;
extern int census_is_running;
int census_enter(void); /* returns the argument for census_leave */
void census_leave(int collecting);
int malloc_is_glibcs(void);

/* scratch.c: memory from mmap, so that the program's heap is left as it was. Failure jumps to `out_of_scratch`,
 * so whoever holds a reference or a descriptor meanwhile must leave it where census_leave finds it. */
extern jmp_buf out_of_scratch;
enum { NO_MEMORY = 1, NO_HEADROOM };
struct vector {
    char *items;
    size_t count, room; /* room in bytes */
};
struct map { /* from a non-zero key to a 64-bit value, zero when new */
    struct vector slots;
    size_t used;
};
void vector_grow(struct vector *, size_t needed);
/* The new items are zeroed, unless the vector was shortened. */
static inline void *vector_add(struct vector *vector, size_t count, size_t item_size) {
    size_t used = vector->count * item_size;
    if (UNLIKELY(used + count * item_size > vector->room)) vector_grow(vector, used + count * item_size);
    vector->count += count;
    return vector->items + used;
}
uint64_t *map_at(struct map *, uint64_t key);
uint64_t *map_find(struct map *, uint64_t key); /* NULL if absent */
void scratch_release(void);                     /* empties every vector and map, and lifts the bound */
void scratch_bound(int64_t resident);           /* by the headroom, for a process that is now of this size */
void scratch_afford(size_t more);
#define ADD(vector, type) ((type *)vector_add(&(vector), 1, sizeof(type)))
#define AT(vector, type, index) ((type *)(vector).items + (index))

/* paths.c: the tree. record/census.py documents the edges and the fields. */
enum edge {
    /* Roots. */
    MODULE = 'M',
    FRAME = 'F',
    UNNAMED = 'U',
    GARBAGE = 'G',
    /* From a parent. */
    ATTRIBUTE = '.',
    LOCAL = 'l',
    CLOSURE = 'c',
    DEFAULT = 'd',
    KEY = 'k',
    INDEX = 'i',
    ITEMS = '*',
    KEYS = 'K',
    INSIDE = '<',
    OTHERS = '?',
    SAME = '=', /* makes no node */
};
struct label {
    enum edge edge;
    PyObject *name;   /* a str, or */
    const char *text; /* plain text that outlives the census, or */
    int index;
};
/* Within a census, two labels with one edge and one source are the same. */
ALWAYS_INLINE uintptr_t label_source(const struct label *label) {
    return (uintptr_t)label->name | (uintptr_t)label->text | (uintptr_t)label->index; /* it has only one of them */
}
struct node {
    uint32_t parent, name, type, detail, opaque_type; /* all but parent are offsets of texts */
    uint32_t children, emitted_as, heads_walked;
    uint8_t edge, depth, library, module_of_library, carrier, keep;
    uint8_t crowded;          /* it has more attributes than a dict may have named keys */
    PyTypeObject *first_type; /* borrowed from the first object */
    uintptr_t address, last_row;
    int64_t bytes, reserved, pinned, objects, items, occupied, capacity, graphs, graph_nodes, opaque;
    int64_t envs, handles, closed, closed_by; /* closed_by: a stack */
    int64_t total, detail_size, arrays, on_devices, tensors_on_devices;
    int64_t shared; /* objects and buffers that something else refers to as well */
};
extern struct vector nodes, texts;
#define NODE(index) AT(nodes, struct node, index)
#define TEXT(offset) (texts.items + (offset))
void paths_begin(void);
uint32_t path_child(uint32_t parent, struct label, uint32_t type); /* `parent` itself when the tree is too deep */
/* The same, for a caller that asks for a few paths again and again. */
#define RECENT_PATHS 512
extern struct recent_path {
    uintptr_t name;
    uint32_t parent_and_edge, node;
} recent_paths[RECENT_PATHS];
ALWAYS_INLINE uint32_t recent_path_child(uint32_t parent, const struct label *label, uint32_t type) {
    uintptr_t name = label_source(label);
    uint32_t parent_and_edge = parent << 8 | label->edge;
    struct recent_path *recent =
        &recent_paths[((uint32_t)name + parent_and_edge * 31) * 0x9E3779B1u / (UINT32_MAX / RECENT_PATHS + 1)];
    if (UNLIKELY(recent->name != name || recent->parent_and_edge != parent_and_edge))
        *recent = (struct recent_path){name, parent_and_edge, path_child(parent, *label, type)};
    return recent->node;
}
uint32_t copy_text(const char *);
uint32_t copy_name(PyObject *);

/* types.c: what the walk needs to know of a type, worked out once in each census. */
enum kind {
    ATOM,
    PLAIN,
    LIST,
    TUPLE,
    DICT,
    SET,
    DEQUE,
    CELL,
    FUNCTION,
    TYPE,
    SUSPENDED,
    LRU_CACHE,
    LRU_LINK,
    STRING_IO,
    BYTE_BUFFER,
    NDARRAY,
    TENSOR,
    JAX_ARRAY,
    GRAPH_NODE,
    RAY_REFERENCE,
};
struct type {
    uint32_t name;
    uint32_t size; /* of each instance; 0 if they differ */
    enum kind kind : 8;
    unsigned opaque : 1; /* an extension type, which may own memory that we cannot size */
    unsigned in_c : 1;   /* written in C outside the interpreter's core: its struct may point to a buffer of its own */
    unsigned recycled : 1;   /* comes from a free list, so its block's line may be another object's */
    unsigned is_code : 1;    /* functions, descriptors and the like */
    unsigned has_fields : 1; /* it may hold objects besides the items or data of its kind */
    unsigned is_env : 1;     /* and no wrapper of another */
    unsigned is_handle : 1;
    unsigned is_runners : 1;    /* a test runner's; known only in a leak test */
    unsigned is_ordinary : 1;   /* an instance is only counted and charged: none of the walk's special cases applies */
    unsigned is_leaf : 1;       /* ordinary, and an atom */
    unsigned has_members : 1;   /* slots, or fields of a C struct, that hold objects */
    unsigned is_bare_class : 1; /* made by class statements alone, with no slots: it holds only its attributes */
};
#define RECENT_TYPES 2048
extern struct recent_type {
    PyTypeObject *key;
    struct type type;
} recent_types[RECENT_TYPES];
void types_begin(void);
struct type type_looked_up(PyTypeObject *);
ALWAYS_INLINE struct recent_type *recent_type_slot(PyObject *object) {
    return &recent_types[(uintptr_t)Py_TYPE(object) / 32 % RECENT_TYPES];
}
/* Valid until the next type is asked for. */
ALWAYS_INLINE const struct type *recent_type_of(PyObject *object) {
    struct recent_type *recent = recent_type_slot(object);
    if (UNLIKELY(recent->key != Py_TYPE(object))) {
        recent->type = type_looked_up(Py_TYPE(object));
        recent->key = Py_TYPE(object);
    }
    return &recent->type;
}
/* Only if it is at hand; otherwise NULL. */
static inline const struct type *known_type_of(PyObject *object) {
    const struct recent_type *recent = recent_type_slot(object);
    return recent->key == Py_TYPE(object) ? &recent->type : NULL;
}
static inline struct type type_of(PyObject *object) { return *recent_type_of(object); }

/* blocks.c: the join with the samples. */
enum role { OWN = 'o', RECYCLED = 'r', STORAGE = 's', GRAPH = 'g' };
struct block {
    struct sample sample;
    uint32_t node; /* without a role: a holder whose C struct points here */
    uint8_t role;  /* 0: no holder */
    uint64_t covered;
    uint64_t data; /* of the array that it is, if no sample of that data can tell its line */
};
extern struct vector blocks;
extern int sees_malloc; /* known once blocks_begin has run */
void blocks_begin(void);
size_t first_block_ending_after(uintptr_t address);
int64_t charge(uint32_t node, const void *start, size_t size, enum role); /* returns the resident bytes charged */
/* Lets an array's own sample stand for its data, if that is not sampled or may lie in an earlier array's block. */
void credit_owner(const void *owner, size_t size, int is_recycled);
void claim_for_graph(uint32_t node, const void *inside);
void follow_pointer(uint32_t node, uintptr_t word);
void follow_pointers(uint32_t node, PyObject *);
void charge_pointed_to(void);
int64_t blocks_unheld(void);
void blocks_finish(void);

#include "chunks.h"

/* chase.c: which samples get a native stack. */
struct unwound {
    uint32_t stack, native_stack;
    int64_t bytes;
};
void chase_restart(void); /* for when the samples have been cleared */
void chase_update(int whole);
const struct unwound *chase_largest(size_t *count); /* the unheld bytes that have a native stack, largest first */
int64_t block_unheld_rest(const struct block *);    /* of a held block: the bytes that its holder is not charged */
int64_t block_estimate(const struct block *);       /* the resident bytes that it stands for, beyond those charged */

/* aliases.c */
extern struct map alias_counts; /* by referrer << 32 | holder */
void note_shared(uint32_t node, const void *object);
void note_alias(uint32_t referrer, const void *object);

/* pages.c */
void pages_begin(void);
void pages_end(void);
int listing_open(const char *path); /* of /proc; one at a time, which pages_end closes after a jump */
void listing_close(void);
size_t resident_bytes(const void *start, size_t size);
int is_all_resident(const void *start, size_t size);
int is_mapped_file(const void *);
int is_generated_code(const void *); /* executable, and in no file */

/* partly_resident.c: for pages.c, where mincore is of no use. */
void partly_resident_begin(void);
int64_t resident_by_mappings(const void *start, size_t size);
int is_in_filled_part(const void *start, size_t size); /* if each mapping fills from its start */
int sees_resident_pages(void);                         /* false if this census has had to guess */

/* numbers.c */
struct number {
    uint32_t node, name;
    int64_t value;
    enum { AS_IS, MILLIONTHS, IS_NONE } form;
};
extern struct vector numbers;
void note_number(PyObject *value, uint32_t node, struct label); /* any other value is ignored */

/* walk.c, expand.c */
void reach(PyObject *, uint32_t from, struct label);
void expand_begin(void);
void reach_attributes(PyObject *dict, uint32_t node);
void reach_frame(PyObject *frame_object, uint32_t node);
void walk_queue(void);
void postpone_closed(void);
void walk_closed(void); /* last, so that they are charged only with what nothing else holds */
void postpone_runners(int);
void walk_runners(void);

/* find_retainers.c */
PyObject *find_retainers(PyObject *module, PyObject *arguments);
extern int finding_retainers;
int retainers_on_reach(PyObject *, uint32_t from, struct label); /* true if the walk is not to go this way now */

/* roots.c, garbage.c */
struct closer { /* an edge that leads back to where a walk of garbage began */
    uint32_t node, name;
    uint8_t edge;
    int64_t count;
    uintptr_t source; /* of its first label */
};
struct recursion { /* the functions of one `def`, in garbage, whose closures lead back to them */
    PyCodeObject *code;
    PyTypeObject *type; /* of one other thing that they close over */
    uint32_t file, function, type_name;
    int is_its_attribute;
    int64_t count;
};
extern struct vector closers, recursions;
extern PyObject *garbage_start;
struct running { /* a frame of the user's code */
    uint32_t file, function;
    int line;
};
PyObject *file_of_class(PyTypeObject *);         /* borrowed; NULL if its module has no file */
extern struct vector running_frames, user_files; /* the files are texts */
enum moment { RUNNING, ENDED, THIS_THREAD };     /* THIS_THREAD: the user's modules, and this thread's user frames */
void walk_program(enum moment);
void walk_libraries(void);
int is_left_to_its_library(PyObject *type);
void walk_unreached(void);
void note_closer(uint32_t node, struct label, int in_library_code);

/* buffers.c: array data, counted once however many views there are. */
/* True for the first use of a buffer. */
int use_buffer(uint32_t node, const void *start, size_t size, size_t used, int foreign, struct block **joined);
int charge_if_slight(uint32_t node, const void *start, size_t size, enum role); /* true if it did */
void size_ndarray(PyObject *, uint32_t node);
size_t dtype_size(const struct dtype *);
void describe_array(uint32_t node, size_t size, const char *dtype, const Py_ssize_t *shape, int rank);
int wants_detail(uint32_t node, size_t size);
void buffers_finish(void); /* those that are new since the last call */

/* peek.c */
int peek(const void *address, void *into, size_t size); /* false if that memory is not there */
int is_cxx_object(const void *address, const char *part_of_mangled_name);
void peek_end(void);
PyObject *peek_from_python(PyObject *module, PyObject *arguments);

/* deferred.c */
struct deferred {
    PyObject *object;
    uint32_t node;
    uint8_t kind, passive, has_graph; /* passive: reached as an ndarray's base, so the ndarray says how much is used */
};
extern struct vector deferred;
void deferred_begin(void);
void size_deferred(void); /* those that are new since the last call */

/* tensors.c, graphs.c */
struct storage {
    char *impl, *data;
    size_t size;
};
void size_tensor(struct deferred *);
char **grad_fn_of(PyObject *tensor);                 /* the C++ node, or NULL */
int find_host_storage(char *impl, struct storage *); /* false if that is no TensorImpl, or has no data on the host */
void walk_graphs(void);
PyObject *tensors_set_layout(PyObject *module, PyObject *packed);
PyObject *tensors_read_flags(PyObject *module, PyObject *object);

/* jax_arrays.c */
void size_jax_arrays(size_t first); /* in `deferred` */
void jax_arrays_finish(void);       /* once every buffer with a known address has been charged */

/* devices.c: arrays on a GPU. They are charged to the same holders as host memory, in a separate account. */
enum framework { TORCH = 't', JAX = 'j', RAY = 'r' };
struct device_buffer {
    uintptr_t address; /* 0: the sum of many */
    uint32_t node, stack;
    int64_t bytes, used, most_used, pinned;
    int64_t count, rounding; /* of a sum: its buffers, and the least that their allocator adds to them */
    int ordinal;             /* -1: spread over several */
    char framework;
};
struct device_line { /* the samples of one stack and holder, which may be none */
    uint32_t node, stack;
    int ordinal;
    int64_t sampled, estimate; /* their own bytes, and those that they stand for */
};
extern struct vector device_buffers, device_lines;
extern struct device_peak device_peaks[MOST_DEVICES];
void use_device_buffer(struct device_buffer, int64_t used);
int64_t device_bytes_held(void);
struct device_buffer *tensor_buffer_at(uintptr_t address); /* or NULL; only until devices_finish */
void devices_finish(struct device_report, int whole);

/* device_books.c */
void claim_device_books(void);

/* ray_store.c */
PyObject *address_of(PyObject *module, PyObject *exporter);
void size_ray_reference(PyObject *, uint32_t node);
int use_ray_store_array(uint32_t node, const void *start, size_t size); /* false if it lies outside the store */

/* closed_envs.c */
void closed_begin(void);
extern size_t closed_count;
const uint64_t *closed_by(PyObject *); /* its stack, or NULL if it is open */

/* open_handles.c */
struct opening {
    char what; /* descriptor, thread or segment, by its first letter */
    uint32_t stack;
    int64_t count, bytes;
};
extern struct vector openings;
void count_openings(void);

/* rows.c */
#define MOST_AXES 8
struct table {
    const char *data;
    int rank, item_size, is_float, foreign;
    size_t buffer_size;
    Py_ssize_t shape[MOST_AXES], strides[MOST_AXES]; /* strides in bytes */
};
struct row {
    uint32_t node;
    uintptr_t column; /* the array that it is part of; 0 if it is an array itself, as an item of a list is */
    int64_t index, elements, planes;
    size_t first_hash;
    int item_size, byte_scales;
};
extern struct vector rows, plane_hashes;
void rows_begin(int wanted);
int rows_wanted(uint32_t node, size_t size); /* once for each array */
void rows_read(uint32_t node, struct table);

/* emit.c */
int emit_census(int fd, const char *header, const char *devices, int whole);

#pragma GCC visibility pop

#endif
