/* The books that torch's CUDA allocator keeps on the host: a record for each block, and hash tables of the records.
 *
 * They cost about as much as the rest of a GPU tensor's host half, and no tensor points to them. So the samples that
 * have no holder are searched for them, and they are charged to the holders of the tensors. */
#include "census.h"

#define LEAST_RECORD 128 /* bytes; a record has about 200 */
#define RECORD_WORDS (LEAST_RECORD / 8)
#define LARGEST_RECORD 320
#define ENTRIES_READ 32 /* of a table, from its start */
#define EMPTY (-1)      /* an entry's first byte; otherwise that is its distance from the entry that it hashes to */
#define LONGEST_DISTANCE 64

/* The buffer that this is the record of. A record begins with the buffer's size and address, among other words. */
static struct device_buffer *described_by(uintptr_t record) {
    int64_t words[RECORD_WORDS];
    if (record & 7 || !peek((void *)record, words, sizeof words)) return NULL;
    for (int word = 1; word < RECORD_WORDS; word++) {
        struct device_buffer *buffer = tensor_buffer_at((uintptr_t)words[word]);
        for (int earlier = 0; buffer && earlier < word; earlier++)
            if (words[earlier] == buffer->bytes) return buffer;
    }
    return NULL;
}

/* Whether these are entries of `width` words that end in a record's address, mostly of buffers that have a holder. */
static int lists_held_buffers(const uintptr_t *words, int width) {
    int taken = 0, held = 0;
    for (int entry = 0; entry < ENTRIES_READ; entry++) {
        int8_t distance = (int8_t)words[width * entry];
        if (distance < EMPTY || distance > LONGEST_DISTANCE) return 0;
        taken += distance != EMPTY;
    }
    for (int entry = 0; taken < ENTRIES_READ && entry < ENTRIES_READ; entry++)
        held += (int8_t)words[width * entry] != EMPTY && described_by(words[width * entry + width - 1]);
    return 2 * held > taken;
}

/* One table is a set of the records, and the others map addresses to them. */
static int is_table(const struct sample *sample) {
    uintptr_t words[3 * ENTRIES_READ];
    return sample->size >= sizeof words && peek((void *)sample->address, words, sizeof words) &&
           (lists_held_buffers(words, 2) || lists_held_buffers(words, 3));
}

/* The holder of most of torch's buffers, or 0 if none has any. */
static uint32_t busiest_holder(void) {
    uint32_t busiest = 0;
    for (size_t index = 0; index < nodes.count; index++) NODE(index)->tensors_on_devices = 0;
    for (size_t index = 0; index < device_buffers.count; index++) {
        struct device_buffer *buffer = AT(device_buffers, struct device_buffer, index);
        if (buffer->framework == TORCH && ++NODE(buffer->node)->tensors_on_devices > NODE(busiest)->tensors_on_devices)
            busiest = buffer->node;
    }
    return busiest;
}

void claim_device_books(void) {
    uint32_t busiest = device_buffers.count ? busiest_holder() : 0;
    for (size_t index = 0; busiest && index < blocks.count; index++) {
        struct block *block = AT(blocks, struct block, index);
        struct sample *sample = &block->sample;
        if (block->role || sample->stream == STREAM_PYTHON || sample->stream == STREAM_MAPPING ||
            sample->stack == STACK_IMPORT || sample->size < LEAST_RECORD)
            continue;
        struct device_buffer *buffer = sample->size <= LARGEST_RECORD ? described_by(sample->address) : NULL;
        if (buffer) block->node = buffer->node, block->role = OWN;
        else if (is_table(sample)) block->node = busiest, block->role = RECYCLED; /* any line may have grown it */
    }
}
