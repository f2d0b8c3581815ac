/* Finds and makes the chunks of chunks.h. */
#include "census.h"

struct recent_chunk recent_chunks[RECENT_CHUNKS];
struct vector chunk_tallies;
static struct vector chunks;
static struct map chunk_numbers;

void chunks_begin(void) { memset(recent_chunks, 0, sizeof recent_chunks); }

static void add_chunk(uintptr_t start) {
    const char *before = chunks.items;
    struct chunk *chunk = ADD(chunks, struct chunk);
    if (before && chunks.items != before) memset(recent_chunks, 0, sizeof recent_chunks);
    uintptr_t end = start + CHUNK_SIZE;
    chunk->first_block = chunk->end_block = (uint32_t)first_block_ending_after(start);
    for (; chunk->end_block < blocks.count; chunk->end_block++) {
        struct sample *sample = &AT(blocks, struct block, chunk->end_block)->sample;
        if (sample->address >= end) break;
        size_t last = (Py_MIN(sample->address + sample->size, end) - 1 - start) / MARK_GRAIN;
        for (size_t bit = (Py_MAX(sample->address, start) - start) / MARK_GRAIN; bit <= last; bit++)
            chunk->sampled[bit / 64] |= 1ull << bit % 64;
    }
}

struct chunk *chunk_looked_up(uintptr_t key, int create) {
    uint64_t *number = create ? map_at(&chunk_numbers, key) : map_find(&chunk_numbers, key);
    if (!number) return NULL;
    if (!*number) add_chunk((key - 1) << CHUNK_BITS), *number = chunks.count;
    struct chunk *chunk = AT(chunks, struct chunk, *number - 1);
    recent_chunks[key % RECENT_CHUNKS] = (struct recent_chunk){key, chunk};
    return chunk;
}
