/* Arrays on a GPU. Only their host-side descriptions are read: nothing here calls CUDA. */
#include "census.h"

#define MOST_LISTED 50000  /* of Ray's rows, which keep their addresses */
#define TORCH_ROUNDING 512 /* a block is a multiple of this */
#define XLA_ROUNDING 256

struct vector device_buffers, device_lines;
struct device_peak device_peaks[MOST_DEVICES];
static struct vector samples;
static struct map numbers_by_address, sums, line_numbers;

/* Notes a holder's use of a buffer. As on the host, a buffer is charged once, to the holder that uses most of it. */
void use_device_buffer(struct device_buffer found, int64_t used) {
    uint64_t *number = map_at(&numbers_by_address, found.address);
    if (!*number) *ADD(device_buffers, struct device_buffer) = found, *number = device_buffers.count;
    struct device_buffer *buffer = AT(device_buffers, struct device_buffer, *number - 1);
    if (found.node != buffer->node) NODE(found.node)->shared++, NODE(buffer->node)->shared++;
    used = Py_MIN(used, buffer->bytes);
    if (used > buffer->most_used) buffer->most_used = used, buffer->node = found.node;
    buffer->used += used;
}

struct device_buffer *tensor_buffer_at(uintptr_t address) {
    uint64_t *number = address ? map_find(&numbers_by_address, address) : NULL;
    struct device_buffer *buffer = number ? AT(device_buffers, struct device_buffer, *number - 1) : NULL;
    return buffer && buffer->framework == TORCH ? buffer : NULL;
}

int64_t device_bytes_held(void) {
    int64_t total = 0;
    for (size_t index = 0; index < device_buffers.count; index++) {
        struct device_buffer *buffer = AT(device_buffers, struct device_buffer, index);
        total += buffer->framework == RAY ? 0 : buffer->bytes;
    }
    return total;
}

static uint64_t key_of(uint32_t node, uint32_t stack, int ordinal, char framework) {
    return mix(mix((uint64_t)node << 32 | stack) + (uint64_t)(ordinal * 256 + framework)) | 1;
}

/* Sums the samples of torch's blocks by holder and stack. Only a whole census knows that a block has no holder. */
static void join_samples(int whole) {
    struct device_sample *copies = vector_add(&samples, DEVICE_SAMPLE_CAPACITY, sizeof *copies);
    size_t count = device_samples_copy(copies, device_peaks);
    for (struct device_sample *sample = copies; sample < copies + count; sample++) {
        struct device_buffer *buffer = tensor_buffer_at(sample->address);
        if (!buffer && !whole) continue;
        struct device_line line = {buffer ? buffer->node : 0, sample->stack, sample->ordinal};
        uint64_t *number = map_at(&line_numbers, key_of(line.node, line.stack, line.ordinal, TORCH));
        if (!*number) *ADD(device_lines, struct device_line) = line, *number = device_lines.count;
        AT(device_lines, struct device_line, *number - 1)->sampled += sample->size;
        AT(device_lines, struct device_line, *number - 1)->estimate += (int64_t)sample->weight;
    }
}

static void sum_buffers(void) {
    size_t kept = 0;
    for (size_t index = 0; index < device_buffers.count; index++) {
        struct device_buffer buffer = *AT(device_buffers, struct device_buffer, index);
        NODE(buffer.node)->on_devices += buffer.bytes;
        buffer.pinned = 2 * buffer.used <= buffer.bytes ? buffer.bytes - buffer.used : 0;
        buffer.rounding = -buffer.bytes & ((buffer.framework == TORCH ? TORCH_ROUNDING : XLA_ROUNDING) - 1);
        buffer.count = 1;
        if (buffer.framework != RAY || kept >= MOST_LISTED) {
            uint64_t *number = map_at(&sums, key_of(buffer.node, buffer.stack, buffer.ordinal, buffer.framework));
            if (*number) {
                struct device_buffer *sum = AT(device_buffers, struct device_buffer, *number - 1);
                sum->bytes += buffer.bytes, sum->pinned += buffer.pinned, sum->rounding += buffer.rounding;
                sum->count++;
                continue;
            }
            buffer.address = 0, *number = kept + 1;
        }
        *AT(device_buffers, struct device_buffer, kept++) = buffer;
    }
    device_buffers.count = kept;
}

void devices_finish(struct device_report report, int whole) {
    memset(device_peaks, 0, sizeof device_peaks);
    if (report.has_pools) join_samples(whole);
    sum_buffers();
}
