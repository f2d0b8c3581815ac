/* What the census knows of each address: whether the walk has been there, and whether a sampled block lies there.
 * Both are kept by chunk of address space, so one look-up serves the two. This is a part of census.h. */
#ifndef CAULK_CHUNKS_H
#define CAULK_CHUNKS_H

#define CHUNK_BITS 16 /* larger chunks take more scratch where objects are large */
#define CHUNK_SIZE ((uintptr_t)1 << CHUNK_BITS)
#define RECENT_CHUNKS 8192
#define MARK_GRAIN 128 /* bytes */
#define TALLY_GRAIN 32 /* no tracked object is smaller */

/* A chunk moves when another is added. */
struct chunk {
    uint64_t visited[CHUNK_SIZE / 16 / 64];         /* no object is smaller than 16 bytes */
    uint64_t sampled[CHUNK_SIZE / MARK_GRAIN / 64]; /* a clear bit: no block lies in these bytes */
    uint64_t noted[CHUNK_SIZE / MARK_GRAIN / 64];   /* likewise, no object that aliases.c knows */
    uint32_t first_block, end_block;                /* those that lie in it */
    uint32_t tallies;                               /* counted from 1 */
};
extern struct recent_chunk {
    uintptr_t key;
    struct chunk *chunk;
} recent_chunks[RECENT_CHUNKS];
extern struct vector chunk_tallies;

void chunks_begin(void);
struct chunk *chunk_looked_up(uintptr_t key, int create);

ALWAYS_INLINE uintptr_t chunk_key(const void *address) { return ((uintptr_t)address >> CHUNK_BITS) + 1; }

ALWAYS_INLINE struct chunk *chunk_of(const void *address, int create) {
    uintptr_t key = chunk_key(address);
    struct recent_chunk *recent = &recent_chunks[key % RECENT_CHUNKS];
    return UNLIKELY(recent->key != key) ? chunk_looked_up(key, create) : recent->chunk;
}

ALWAYS_INLINE uint64_t *visited_word(struct chunk *chunk, const void *address) {
    return &chunk->visited[(uintptr_t)address % CHUNK_SIZE / 16 / 64];
}

ALWAYS_INLINE uint64_t visited_bit(const void *address) { return 1ull << (uintptr_t)address / 16 % 64; }

/* True the first time. */
ALWAYS_INLINE int visit_once_in(struct chunk *chunk, const void *address) {
    uint64_t *word = visited_word(chunk, address);
    if (*word & visited_bit(address)) return 0;
    *word |= visited_bit(address);
    return 1;
}

static inline int visit_once(const void *address) { return visit_once_in(chunk_of(address, 1), address); }

static inline void unvisit(const void *address) {
    *visited_word(chunk_of(address, 1), address) &= ~visited_bit(address);
}

ALWAYS_INLINE int was_visited(const void *address) {
    struct chunk *chunk = chunk_of(address, 0);
    return chunk && *visited_word(chunk, address) & visited_bit(address);
}

/* For a chunk's `sampled` and `noted`. */
ALWAYS_INLINE int is_marked(const uint64_t *marks, const void *address) {
    size_t bit = (uintptr_t)address % CHUNK_SIZE / MARK_GRAIN;
    return marks[bit / 64] >> bit % 64 & 1;
}

ALWAYS_INLINE void set_mark(uint64_t *marks, const void *address) {
    size_t bit = (uintptr_t)address % CHUNK_SIZE / MARK_GRAIN;
    marks[bit / 64] |= 1ull << bit % 64;
}

struct block *block_looked_up(const struct chunk *, const void *); /* in blocks.c; the chunk may be NULL */

/* The sampled block in which an address lies, or NULL. */
static inline struct block *block_around(const void *address) {
    const struct chunk *chunk = chunk_of(address, 0);
    return chunk && !is_marked(chunk->sampled, address) ? NULL : block_looked_up(chunk, address);
}

/* A byte beside a tracked object, zero at first. NULL if there is none. */
ALWAYS_INLINE uint8_t *tally_of(PyObject *tracked, int create) {
    struct chunk *chunk = chunk_of(tracked, create);
    if (create && UNLIKELY(!chunk->tallies)) {
        vector_add(&chunk_tallies, 1, CHUNK_SIZE / TALLY_GRAIN);
        chunk->tallies = (uint32_t)chunk_tallies.count;
    }
    if (!chunk || !chunk->tallies) return NULL;
    uintptr_t offset = (chunk->tallies - 1) * CHUNK_SIZE + (uintptr_t)tracked % CHUNK_SIZE;
    return (uint8_t *)chunk_tallies.items + offset / TALLY_GRAIN;
}

/* The size of a block that is not lazy, as the allocators round it. */
ALWAYS_INLINE int64_t rounded(size_t size) { return (int64_t)((size + (size > 512 ? 8 : 0) + 15) & ~(size_t)15); }

/* `charge`, without a call if the block is small and has no sample. `chunk` is its own, or NULL. */
ALWAYS_INLINE void charge_in(const struct chunk *chunk, uint32_t node, const void *start, size_t size, enum role role) {
    if (UNLIKELY(!chunk || size >= LAZY_SIZE || is_marked(chunk->sampled, start))) charge(node, start, size, role);
    else NODE(node)->bytes += rounded(size);
}

#endif
