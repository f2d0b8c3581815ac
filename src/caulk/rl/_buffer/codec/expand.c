/* The two inner loops of decoding: LZ4, and a patch on its key.
 *
 * Both are long runs of short copies, where a copy of the exact length costs a branch that the CPU guesses wrong. So a
 * copy moves a whole CHUNK wherever it can, and what it wrote too much is mended next. That is also why LZ4 is expanded
 * here: on a patch the library is slower, and calling it through Python costs half as much again.
 *
 * A batch is larger than the CPU's near caches, so both loops also ask for the memory at `ahead`, which is written
 * next. It then arrives while they work. */
#include "codec.h"

enum { MORE = 15, LEAST_MATCH = 4, MOST_REPEATS = 32 };
enum { CHUNK = 32, SHORT_SEQUENCE = CHUNK + 6 }; /* the second has a token, two lengths, a distance and a next token */
_Static_assert(SLACK >= 2 * CHUNK && (int)LONGEST_RUN < CHUNK, "a short sequence and a run fit where they are written");

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline))
typedef uint8_t half_chunk __attribute__((vector_size(CHUNK / 2))); /* stays in a register */
typedef uint8_t whole_chunk __attribute__((vector_size(CHUNK)));
#else
#define INLINE static inline
typedef struct {
    uint8_t bytes[CHUNK / 2];
} half_chunk;
typedef struct {
    uint8_t bytes[CHUNK];
} whole_chunk;
#endif

/* Each loop is compiled twice, and the wide one is for a CPU whose registers hold a whole chunk. */
#if defined __GNUC__ && defined __x86_64__ && defined __linux__ && !defined CAULK_NARROW
#define WIDE __attribute__((target("avx2")))
#define CPU_IS_WIDE __builtin_cpu_supports("avx2")
#else
#define WIDE
#define CPU_IS_WIDE 0
#endif

INLINE void copy_chunk(uint8_t *to, const uint8_t *from, int is_wide) {
    if (is_wide) {
        whole_chunk chunk;
        memcpy(&chunk, from, CHUNK), memcpy(to, &chunk, CHUNK);
    } else {
        half_chunk low, high;
        memcpy(&low, from, sizeof low), memcpy(&high, from + sizeof low, sizeof high);
        memcpy(to, &low, sizeof low), memcpy(to + sizeof low, &high, sizeof high);
    }
}

/* Half a token, and the bytes that add to it if it is MORE. `*at` is before `end`. SIZE_MAX if they run past it. */
INLINE size_t read_length(size_t half, const uint8_t **at, const uint8_t *end) {
    size_t goes_on = (half + 1) >> 4, byte = **at & -goes_on, length = half + byte;
    *at += goes_on;
    while (byte == UINT8_MAX) {
        if (*at == end || length > LARGEST_ARRAY) return SIZE_MAX;
        length += byte = *(*at)++;
    }
    return length;
}

/* Goes on with the `distance` bytes before `to`, again and again. */
INLINE void repeat(uint8_t *to, size_t distance, size_t length) {
    const uint8_t *from = to - distance;
    if (distance == 1) {
        memset(to, *from, length);
    } else if (distance <= CHUNK && length <= MOST_REPEATS * distance) {
        half_chunk low, high;
        memcpy(&low, from, sizeof low), memcpy(&high, from + sizeof low, sizeof high);
        for (uint8_t *end = to + length; to < end; to += distance) {
            memcpy(to, &low, sizeof low);
            if (distance > sizeof low) memcpy(to + sizeof low, &high, sizeof high);
        }
    } else {
        for (size_t done = 0; done < length; done += distance + done)
            memcpy(to + done, from, Py_MIN(distance + done, length - done));
    }
}

INLINE int expand_as(const uint8_t *from, size_t size, uint8_t *start, size_t whole, uintptr_t ahead, int is_wide) {
    const uint8_t *end = from + size, *roomy_end = end - Py_MIN(size, SHORT_SEQUENCE);
    uint8_t *to = start, *to_end = start + whole;
    while (end - from >= 2) {
        prefetch_line(ahead), prefetch_line(ahead + CACHE_LINE), ahead += 2 * CACHE_LINE;
        int is_roomy = from < roomy_end && to < to_end;
        size_t token = *from++, length = read_length(token >> 4, &from, end);
        if (is_roomy && length <= CHUNK) {
            copy_chunk(to, from, is_wide);
            from += length, to += length;
        } else {
            if (to > to_end || length > (size_t)(end - from) || length > (size_t)(to_end - to)) return 0;
            memcpy(to, from, length);
            from += length, to += length;
            if (end - from < 3) return from == end && to == to_end; /* a block ends with literals */
        }
        size_t distance = from[0] | (size_t)from[1] << 8;
        from += 2, length = read_length(token & MORE, &from, end);
        if (distance - 1 >= (size_t)(to - start)) return 0;
        if (length <= CHUNK - LEAST_MATCH && length + LEAST_MATCH <= distance) copy_chunk(to, to - distance, is_wide);
        else if (to > to_end || length > LARGEST_ARRAY || length + LEAST_MATCH > (size_t)(to_end - to)) return 0;
        else repeat(to, distance, length + LEAST_MATCH);
        to += length + LEAST_MATCH;
    }
    return 0;
}

WIDE static int expand_wide(const uint8_t *from, size_t size, uint8_t *to, size_t whole, uintptr_t ahead) {
    return expand_as(from, size, to, whole, ahead, 1);
}

int expand(const uint8_t *from, size_t size, uint8_t *to, size_t whole, uintptr_t ahead) {
    return CPU_IS_WIDE ? expand_wide(from, size, to, whole, ahead) : expand_as(from, size, to, whole, ahead, 0);
}

INLINE int patch_as(uint8_t *to, const uint8_t *key, size_t size, const uint8_t *patch, size_t patch_size, size_t slack,
                    uintptr_t ahead, int is_wide) {
    if (patch_size < 4 || read_u32(patch) > (patch_size - 4) / 2) return 0;
    const uint8_t *entries = patch + 4, *entries_end = entries + 2 * (size_t)read_u32(patch);
    size_t from = (size_t)(entries_end - patch), at = 0, readable = patch_size + slack;
    size_t roomy_at = size - Py_MIN(size, 2 * CHUNK), roomy_from = readable - Py_MIN(readable, CHUNK);
    memcpy(to, key, size);
    for (; entries < entries_end; entries += 2) {
        prefetch_line(ahead), ahead += CACHE_LINE;
        size_t entry = entries[0] | (size_t)entries[1] << 8, length = entry & LONGEST_RUN;
        at += entry >> SKIP_SHIFT;
        if (at < roomy_at && from < roomy_from) {
            if (entry & FILL) memset(to + at, patch[from++], CHUNK);
            else copy_chunk(to + at, patch + from, is_wide), from += length;
            at += length;
            copy_chunk(to + at, key + at, is_wide);
            continue;
        }
        size_t stored = entry & FILL ? 1 : length;
        if (at + length > size || from + stored > patch_size) return 0;
        if (entry & FILL) memset(to + at, patch[from], length);
        else memcpy(to + at, patch + from, length);
        at += length, from += stored;
    }
    return from <= patch_size;
}

WIDE static int patch_wide(uint8_t *to, const uint8_t *key, size_t size, const uint8_t *patch, size_t patch_size,
                           size_t slack, uintptr_t ahead) {
    return patch_as(to, key, size, patch, patch_size, slack, ahead, 1);
}

int patch_over(uint8_t *to, const uint8_t *key, size_t size, const uint8_t *patch, size_t patch_size, size_t slack,
               uintptr_t ahead) {
    return CPU_IS_WIDE ? patch_wide(to, key, size, patch, patch_size, slack, ahead)
                       : patch_as(to, key, size, patch, patch_size, slack, ahead, 0);
}
