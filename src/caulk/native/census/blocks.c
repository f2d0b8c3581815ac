/* The join between the objects that the walk meets and the blocks that were sampled. */
#include "census.h"

struct vector blocks;
int sees_malloc;
static struct vector snapshot;

static void sift_down(struct sample *samples, size_t root, size_t count) {
    struct sample sinking = samples[root];
    for (size_t child; (child = 2 * root + 1) < count; root = child) {
        child += child + 1 < count && samples[child + 1].address > samples[child].address;
        if (samples[child].address <= sinking.address) break;
        samples[root] = samples[child];
    }
    samples[root] = sinking;
}

/* A heapsort, in place. qsort would malloc and free a large block, which raises glibc's mmap threshold for the whole
 * program. */
static void sort_by_address(struct sample *samples, size_t count) {
    for (size_t root = count / 2; root-- > 0;) sift_down(samples, root, count);
    while (count > 1) {
        struct sample highest = samples[0];
        samples[0] = samples[--count];
        samples[count] = highest;
        sift_down(samples, 0, count);
    }
}

void blocks_begin(void) {
    chunks_begin();
    struct sample *samples = vector_add(&snapshot, SAMPLER_CAPACITY + MAPPING_CAPACITY, sizeof *samples);
    size_t count = sampler->snapshot(samples);
    sort_by_address(samples, count);
    int python_is_current = pyalloc_is_hooked();
    static int looked, is_preloaded;
    if (!late_hooks_are_on() && !looked++) is_preloaded = sampler->sees_malloc();
    sees_malloc = is_preloaded || late_hooks_are_on();
    uintptr_t end = 0;
    for (size_t index = 0; index < count; index++) {
        enum stream stream = samples[index].stream;
        int is_pythons = stream == STREAM_PYTHON || (stream != STREAM_MAPPING && !sees_malloc);
        if (samples[index].address < end || (is_pythons && !python_is_current)) continue;
        ADD(blocks, struct block)->sample = samples[index];
        end = samples[index].address + samples[index].size;
    }
}

static size_t first_ending_after(uintptr_t address, size_t low, size_t high) {
    while (low < high) {
        size_t middle = (low + high) / 2;
        struct sample *sample = &AT(blocks, struct block, middle)->sample;
        if (sample->address + sample->size > address) high = middle;
        else low = middle + 1;
    }
    return low;
}

size_t first_block_ending_after(uintptr_t address) { return first_ending_after(address, 0, blocks.count); }

struct block *block_looked_up(const struct chunk *chunk, const void *pointer) {
    uintptr_t address = (uintptr_t)pointer;
    size_t end = chunk ? chunk->end_block : blocks.count;
    size_t index = first_ending_after(address, chunk ? chunk->first_block : 0, end);
    struct block *block = index < end ? AT(blocks, struct block, index) : NULL;
    return block && block->sample.address <= address ? block : NULL;
}

int64_t charge(uint32_t node, const void *start, size_t size, enum role role) {
    if (!start || !size) return 0;
    struct block *block = block_around(start);
    if (block && block->sample.size >= LAZY_SIZE && size > block->sample.size - block->covered)
        size = block->sample.size - block->covered; /* overlapping views of one foreign block */
    int64_t bytes;
    if (size >= LAZY_SIZE) {
        bytes = (int64_t)resident_bytes(start, size);
        NODE(node)->reserved += (int64_t)size - bytes;
    } else {
        bytes = rounded(size);
    }
    NODE(node)->bytes += bytes;
    if (block) {
        if (!block->role) block->node = node, block->role = (uint8_t)role;
        block->covered += (uint64_t)(size >= LAZY_SIZE || block->sample.size < LAZY_SIZE ? bytes : (int64_t)size);
        if (block->sample.size >= LAZY_SIZE && block->covered > block->sample.size) block->covered = block->sample.size;
    }
    return bytes;
}

void credit_owner(const void *owner, size_t size, int is_recycled) {
    struct block *block = is_recycled || !sees_malloc ? block_around(owner) : NULL;
    if (block && block->sample.stream == STREAM_PYTHON) block->data += size;
}

void claim_for_graph(uint32_t node, const void *inside) {
    struct block *block = block_around(inside);
    if (block && !block->role) block->node = node, block->role = GRAPH;
}

/* Makes `node` the likely holder of the block that `word` points to. A StringIO, a ctypes array or a Cython object
 * keeps its data where no traversal leads. A word of its struct that points to the start of a large sampled block is
 * good evidence, if nothing else claims the block. */
void follow_pointer(uint32_t node, uintptr_t word) {
    struct block *block = word >= 65536 && !(word & 7) ? block_around((void *)word) : NULL;
    if (block && !block->role && !block->node && block->sample.size >= LAZY_SIZE && word - block->sample.address <= 64)
        block->node = node;
}

/* Whether it is a ctypes type. Such an object starts with the address of its data, and whether it owns that. It never
 * owns what it points to. */
static int is_ctypes(PyTypeObject *type) {
    while (type && strcmp(type->tp_name, "_ctypes._CData")) type = type->tp_base;
    return type != NULL;
}

void follow_pointers(uint32_t node, PyObject *object) {
    size_t words = Py_MIN((size_t)Py_TYPE(object)->tp_basicsize / sizeof(uintptr_t), 64);
    if (words > 3 && is_ctypes(Py_TYPE(object))) words = (int)((uintptr_t *)object)[3] ? 3 : 0;
    for (size_t index = 2; index < words; index++) follow_pointer(node, ((uintptr_t *)object)[index]);
}

void charge_pointed_to(void) {
    for (size_t index = 0; index < blocks.count; index++) {
        struct block *block = AT(blocks, struct block, index);
        if (block->role || !block->node) continue;
        if (late_hooks_are_on() && NODE(block->node)->objects > 1) continue; /* see block_unheld_rest */
        charge(block->node, (void *)block->sample.address, block->sample.size, OWN);
    }
}

int64_t block_estimate(const struct block *block) {
    const struct sample *sample = &block->sample;
    size_t size = sample->size;
    if (size >= (block->covered ? LAZY_SIZE : LARGE_BLOCK)) size = resident_bytes((void *)sample->address, size);
    else if (sample->stream != STREAM_PYTHON) size = size < 24 ? 32 : (size + 8 + 15) & ~(size_t)15; /* glibc's chunk */
    return size > block->covered ? (int64_t)((double)(size - block->covered) * sample->weight / (double)sample->size)
                                 : 0;
}

/* An estimate for the rest of a block that the walk knows only part of, such as a tensor's C++ half. */
static int64_t rest_of(const struct block *block) {
    int has_rest = block->role && block->role != GRAPH && block->covered < block->sample.size + 32 &&
                   !(block->sample.size >= LAZY_SIZE && block->covered + 4096 > block->sample.size);
    return has_rest ? block_estimate(block) : 0;
}

/* After an attach only the newer blocks have samples, so a full buffer that was charged their rests would seem to grow
 * as it turns over. They count as unheld instead, where the diagnosis tells turnover from growth. */
int64_t block_unheld_rest(const struct block *block) { return late_hooks_are_on() ? rest_of(block) : 0; }

int64_t blocks_unheld(void) {
    int64_t total = 0;
    for (size_t index = 0; index < blocks.count; index++) {
        struct block *block = AT(blocks, struct block, index);
        total += block->role ? block_unheld_rest(block) : block_estimate(block);
    }
    return total;
}

/* Charges each holder the rests of its blocks. */
void blocks_finish(void) {
    for (size_t index = 0; !late_hooks_are_on() && index < blocks.count; index++) {
        struct block *block = AT(blocks, struct block, index);
        if (block->role) NODE(block->node)->bytes += rest_of(block);
    }
}
