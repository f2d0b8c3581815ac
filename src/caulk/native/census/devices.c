/* Arrays on a GPU. Only their host-side descriptions are read: nothing here calls CUDA. */
#include "census.h"

#define LISTED_SIZE (1 << 20) /* a buffer this large always keeps its address, for the supervisor to find its line */
#define MOST_LISTED 50000

struct vector device_buffers;
static struct map numbers_by_address, sums;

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

int64_t device_bytes_held(void) {
    int64_t total = 0;
    for (size_t index = 0; index < device_buffers.count; index++) {
        struct device_buffer *buffer = AT(device_buffers, struct device_buffer, index);
        total += buffer->framework == RAY ? 0 : buffer->bytes;
    }
    return total;
}

void devices_finish(int keep_addresses) {
    size_t kept = 0;
    for (size_t index = 0; index < device_buffers.count; index++) {
        struct device_buffer buffer = *AT(device_buffers, struct device_buffer, index);
        NODE(buffer.node)->on_devices += buffer.bytes;
        buffer.pinned = 2 * buffer.used <= buffer.bytes ? buffer.bytes - buffer.used : 0;
        int is_listed = keep_addresses || buffer.bytes >= LISTED_SIZE || buffer.framework == RAY;
        if (buffer.framework == JAX || kept >= MOST_LISTED || !is_listed) {
            uint64_t place = (uint64_t)buffer.node << 32 | buffer.stack;
            uint64_t *sum = map_at(&sums, mix(mix(place) + (uint64_t)(buffer.ordinal * 256 + buffer.framework)) | 1);
            if (*sum) {
                AT(device_buffers, struct device_buffer, *sum - 1)->bytes += buffer.bytes;
                AT(device_buffers, struct device_buffer, *sum - 1)->pinned += buffer.pinned;
                continue;
            }
            buffer.address = 0, *sum = kept + 1;
        }
        *AT(device_buffers, struct device_buffer, kept++) = buffer;
    }
    device_buffers.count = kept;
}
