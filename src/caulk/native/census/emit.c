/* Writes a census as JSON, in the format that record/census.py reads. Small nodes are folded into their parents. */
#include "census.h"

#include <stdarg.h>

#define NOTABLE 4096
#define NOTABLE_IN_LIBRARY 131072
#define MOST_NODES 2500
#define MOST_BASES 12
#define LONGEST_ENTRY 8192
#define KERNEL_SIZE 262144 /* oneDNN maps this much for the code of each kernel that it generates */

struct tally {
    uint32_t node, stack, role;
    int64_t bytes, young;
    double large_blocks, data;
};
static struct vector output, tallies, named_stacks;
static struct map tally_numbers, stacks_written, classes_written;

__attribute__((format(printf, 1, 2))) static void put(const char *format, ...) {
    char *end = vector_add(&output, LONGEST_ENTRY, 1);
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(end, LONGEST_ENTRY, format, arguments);
    va_end(arguments);
    output.count -= LONGEST_ENTRY - (size_t)Py_MIN(length, LONGEST_ENTRY - 1);
}

static void close_list(const char *then) {
    if (output.items[output.count - 1] == ',') output.count--;
    put("%s", then);
}

static uint32_t named(uint32_t stack) {
    if (stack >= STACK_FIRST && !(*map_at(&stacks_written, stack))++) *ADD(named_stacks, uint32_t) = stack;
    return stack;
}

/* A guess at the bytes that a node's extension objects, handles and envs own beyond what the census can size. */
static int64_t unsized(const struct node *node) { return 256 * node->opaque + 1024 * (node->handles + node->envs); }

static int is_notable(const struct node *node, int64_t scale) {
    if (node->keep || (!node->parent && !node->module_of_library)) return 1;
    return node->total + unsized(node) >= scale * (node->module_of_library ? NOTABLE_IN_LIBRARY : NOTABLE);
}

/* Chooses the nodes to write, and folds the others into their parents. Children come after their parents, so one pass
 * backwards sums every subtree. */
static void prune(void) {
    for (size_t index = 0; index < closers.count; index++) NODE(AT(closers, struct closer, index)->node)->keep = 1;
    for (size_t index = nodes.count - 1; index > 0; index--) {
        struct node *node = NODE(index), *parent = NODE(node->parent);
        node->total += node->bytes + node->reserved + node->on_devices;
        parent->total += node->total + unsized(node);
        parent->keep |= node->keep;
    }
    int64_t scale = 1;
    for (size_t count = SIZE_MAX; scale < 1 << 20; scale *= 2) {
        count = 0;
        for (size_t index = 1; index < nodes.count; index++) count += (size_t)is_notable(NODE(index), scale);
        if (count <= MOST_NODES) break;
    }
    if (scale * NOTABLE > 131072) cap_reached(CAP_HOLDERS);
    uint32_t written = 0;
    for (size_t index = 1; index < nodes.count; index++) {
        struct node *node = NODE(index);
        node->keep = (!node->parent || NODE(node->parent)->keep) && is_notable(node, scale);
        node->emitted_as = node->keep ? ++written : NODE(node->parent)->emitted_as;
    }
    for (size_t index = nodes.count - 1; index > 0; index--) {
        struct node *node = NODE(index), *parent = NODE(node->parent);
        if (node->keep) continue;
        parent->bytes += node->bytes, parent->reserved += node->reserved, parent->pinned += node->pinned;
        parent->graphs += node->graphs, parent->envs += node->envs, parent->handles += node->handles;
        if (node->opaque > parent->opaque) parent->opaque_type = node->opaque_type;
        parent->opaque += node->opaque;
    }
}

static void put_nodes(void) {
    put("\"minor_bytes\":%" PRId64 ",\"nodes\":[", NODE(0)->bytes);
    for (size_t index = 1; index < nodes.count; index++) {
        struct node *node = NODE(index);
        if (!node->keep) continue;
        put("[%u,\"%c\",\"%s\",\"%s\",\"%s\",\"%s\",%d,%d,%" PRIuPTR, NODE(node->parent)->emitted_as, node->edge,
            TEXT(node->name), TEXT(node->type), TEXT(node->detail), TEXT(node->opaque_type), node->library,
            node->carrier, node->address);
        int64_t figures[] = {node->bytes,       node->reserved,
                             node->pinned,      node->objects,
                             node->items,       node->occupied,
                             node->capacity,    node->graphs,
                             node->graph_nodes, node->opaque,
                             node->envs,        node->handles,
                             node->closed,      named((uint32_t)node->closed_by)};
        for (size_t figure = 0; figure < Py_ARRAY_LENGTH(figures); figure++) put(",%" PRId64, figures[figure]);
        put("],");
    }
    close_list("],\"closers\":[");
    for (size_t index = 0; index < closers.count; index++) {
        struct closer *closer = AT(closers, struct closer, index);
        put("[%u,\"%c\",\"%s\",%" PRId64 "],", NODE(closer->node)->emitted_as, closer->edge, TEXT(closer->name),
            closer->count);
    }
    close_list("],");
}

static struct tally *tally_for(uint32_t node, uint32_t stack, uint32_t role) {
    uint64_t *number = map_at(&tally_numbers, (uint64_t)node << 40 | (uint64_t)stack << 8 | role);
    if (!*number) {
        *ADD(tallies, struct tally) = (struct tally){node, stack, role};
        *number = tallies.count;
    }
    return AT(tallies, struct tally, *number - 1);
}

/* When the census before this one was written. A block born since then is young. */
static double last_written;

static void put_samples(int whole) {
    for (size_t index = 0; index < blocks.count; index++) {
        struct block block = *AT(blocks, struct block, index);
        int64_t rest = whole ? block_unheld_rest(&block) : 0;
        block.covered = 0;
        uint32_t stack = block.sample.stack;
        if (rest) tally_for(0, stack, 'n')->bytes += rest;
        int held = block.role && block.role != GRAPH;
        if (!held && !whole) continue;
        if (held && (stack == STACK_IMPORT || !NODE(block.node)->emitted_as)) continue;
        int64_t bytes = block_estimate(&block);
        if (block.role == GRAPH) tally_for(NODE(block.node)->emitted_as, stack, GRAPH)->bytes += bytes;
        struct tally *tally = held ? tally_for(NODE(block.node)->emitted_as, stack, block.role)
                                   : tally_for(0, stack, block.sample.stream == STREAM_PYTHON ? 'p' : 'n');
        tally->bytes += bytes;
        if (held) tally->data += (double)block.data * block.sample.weight / (double)block.sample.size;
        if (block.sample.born > last_written) tally->young += bytes;
        if (!held && block.sample.size >= LAZY_SIZE)
            tally->large_blocks += block.sample.weight / (double)block.sample.size;
    }
    put("\"samples\":[");
    for (size_t index = 0; index < tallies.count; index++) {
        struct tally *tally = AT(tallies, struct tally, index);
        put("[%u,%u,\"%c\",%" PRId64 ",%" PRId64, tally->node, named(tally->stack), tally->role, tally->bytes,
            (int64_t)(tally->large_blocks + 0.5));
        put(tally->data ? ",%.0f]," : "],", tally->data);
    }
    close_list("],\"young\":[");
    for (size_t index = 0; index < tallies.count; index++) {
        struct tally *tally = AT(tallies, struct tally, index);
        if (tally->young) put("[%u,%u,%" PRId64 "],", tally->node, named(tally->stack), tally->young);
    }
    close_list("],");
    last_written = seconds_now();
}

/* The number of oneDNN's kernels that are alive, by the stack that made them. */
static void put_kernels(void) {
    static struct map counts;
    for (size_t index = 0; index < blocks.count; index++) {
        struct sample *sample = &AT(blocks, struct block, index)->sample;
        if (sample->stream == STREAM_MAPPING && sample->size == KERNEL_SIZE &&
            is_generated_code((void *)sample->address))
            ++*map_at(&counts, (uint64_t)sample->stack + 1);
    }
    put("\"kernels\":{");
    for (size_t index = 0; index < counts.slots.count; index++) {
        uint64_t *slot = AT(counts.slots, uint64_t, 2 * index);
        if (slot[0]) put("\"%u\":%" PRIu64 ",", named((uint32_t)slot[0] - 1), slot[1]);
    }
    close_list("},");
}

/* Native stacks as addresses in files, which supervisor/symbols/ names. A path has one character for each byte. */
static void put_unwound(void) {
    uint8_t is_named[OBJECT_CAPACITY] = {0};
    size_t count, depth;
    const struct unwound *largest = chase_largest(&count);
    put("\"unwound\":[");
    for (size_t index = 0; index < count; index++) {
        put("[%u,%" PRId64 ",[", named(largest[index].stack), largest[index].bytes);
        for (const struct native_frame *call = native_stack_at(largest[index].native_stack, &depth); depth--; call++)
            put("[%u,%u],", call->object, call->offset), is_named[call->object] = 1;
        close_list("]],");
    }
    close_list("],\"objects\":[");
    for (size_t index = 0; index < OBJECT_CAPACITY; index++) {
        if (!is_named[index]) continue;
        put("[%zu,%" PRIu64 ",\"", index, loaded_objects[index].fingerprint);
        for (const uint8_t *byte = (const uint8_t *)loaded_objects[index].path; *byte; byte++)
            put(*byte < ' ' || *byte > '~' || *byte == '"' || *byte == '\\' ? "\\u%04x" : "%c", *byte);
        put("\"],");
    }
    close_list("],");
}

static void put_stacks(void) {
    put("\"stack_occasions\":{");
    for (size_t index = 0; index < named_stacks.count; index++) {
        uint32_t id = *AT(named_stacks, uint32_t, index);
        if (stack_at(id)->env_phases) put("\"%u\":%u,", id, stack_at(id)->env_phases);
    }
    close_list("},\"stacks\":{");
    for (size_t index = 0; index < named_stacks.count; index++) {
        uint32_t id = *AT(named_stacks, uint32_t, index);
        put("\"%u\":[", id);
        for (const struct place *place = stack_at(id)->places, *end = place + STACK_DEPTH; place < end && place->file;
             place++)
            put("[\"%s\",%d,\"%s\",%d],", name_text(place->file), place->line, name_text(place->function),
                name_is_user_file(place->file));
        close_list("],");
    }
    close_list("}");
}

/* For each pair of holders, about how many of the second's objects the first refers to as well. They may be
 * one holder, whose objects are linked. */
static void put_aliases(void) {
    put("\"aliases\":[");
    for (size_t index = 0; index < alias_counts.slots.count; index++) {
        uint64_t *slot = AT(alias_counts.slots, uint64_t, 2 * index);
        uint32_t from = NODE(slot[0] >> 32)->emitted_as, to = (uint32_t)slot[0];
        if (from && NODE(to)->keep)
            put("[%u,%u,%" PRIu64 "],", from, NODE(to)->emitted_as, slot[1]);
    }
    close_list("],");
}

static void put_recursions(void) {
    put("\"recursions\":[");
    for (size_t index = 0; index < recursions.count; index++) {
        struct recursion *one = AT(recursions, struct recursion, index);
        put("[\"%s\",%d,\"%s\",%d,\"%s\",%" PRId64 ",\"\",0,\"\",%d],", TEXT(one->file), one->code->co_firstlineno,
            TEXT(one->function), is_user_file(one->code->co_filename), TEXT(one->type_name), one->count,
            one->is_its_attribute);
    }
    close_list("],");
}

static void put_openings(void) {
    put("\"openings\":[");
    for (size_t index = 0; index < openings.count; index++) {
        struct opening *opening = AT(openings, struct opening, index);
        put("[\"%c\",%u,%" PRId64 ",%" PRId64 "],", opening->what, named(opening->stack), opening->count,
            opening->bytes);
    }
    close_list("],");
}

static void put_numbers(void) {
    put("\"numbers\":[");
    for (size_t index = 0; index < numbers.count; index++) {
        struct number *number = AT(numbers, struct number, index);
        struct node *owner = NODE(number->node);
        const char *unlisted = owner->keep ? "" : *TEXT(owner->name) ? TEXT(owner->name) : "*";
        put("[%u,\"%s\",\"%s\",", owner->emitted_as, unlisted, TEXT(number->name));
        if (number->form == IS_NONE) put("null],");
        else put("%" PRId64 "%s],", number->value, number->form == MILLIONTHS ? "e-6" : ""); /* %g obeys the locale */
    }
    close_list("],");
}

static void put_class(uint32_t index) {
    PyTypeObject *type = NODE(index)->first_type;
    if (!type || !(type->tp_flags & Py_TPFLAGS_HEAPTYPE) || !type->tp_mro || !PyTuple_Check(type->tp_mro)) return;
    if (NODE(index)->module_of_library || (*map_at(&classes_written, index))++) return;
    put("[%u,[", NODE(index)->emitted_as);
    for (Py_ssize_t position = 0; position < Py_MIN(PyTuple_GET_SIZE(type->tp_mro), MOST_BASES); position++) {
        PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, position);
        PyObject *file = file_of_class(base);
        uint32_t name = copy_text(base->tp_name), path = file ? copy_name(file) : 0;
        put("[\"%s\",\"%s\"],", TEXT(name), TEXT(path));
    }
    close_list("]],");
}

/* Writes the class and bases of each object that is a container, has one or starts a cycle, so that their source can be
 * read. */
static void put_classes(void) {
    put("\"classes\":[");
    for (uint32_t index = 1; index < nodes.count; index++) {
        if (NODE(index)->keep && NODE(NODE(index)->parent)->edge == GARBAGE) put_class(index);
        if (!NODE(index)->keep || !NODE(index)->items) continue;
        put_class(index);
        if (NODE(index)->edge == ATTRIBUTE) put_class(NODE(index)->parent);
    }
    close_list("],");
}

/* Writes what the supervisor reasons from, and does not store. */
static void put_clues(void) {
    put_numbers();
    put_classes();
    put("\"running\":[");
    for (size_t index = 0; index < running_frames.count; index++) {
        struct running *running = AT(running_frames, struct running, index);
        put("[\"%s\",%d,\"%s\",1],", TEXT(running->file), running->line, TEXT(running->function));
    }
    close_list("],\"files\":[");
    for (size_t index = 0; index < user_files.count; index++) put("\"%s\",", TEXT(*AT(user_files, uint32_t, index)));
    close_list("],\"shared\":[");
    for (size_t index = 1; index < nodes.count; index++)
        if (NODE(index)->keep && 10 * NODE(index)->shared > NODE(index)->objects) put("%u,", NODE(index)->emitted_as);
    close_list("],\"crowded\":[");
    for (size_t index = 1; index < nodes.count; index++)
        if (NODE(index)->keep && NODE(index)->crowded) put("%u,", NODE(index)->emitted_as);
    close_list("],\"rows\":[");
    for (size_t index = 0; index < rows.count; index++) {
        struct row *row = AT(rows, struct row, index);
        if (!NODE(row->node)->keep) continue;
        put("[%u,%" PRIuPTR ",%" PRId64 ",%" PRId64 ",%d,%d,[", NODE(row->node)->emitted_as, row->column, row->index,
            row->elements, row->item_size, row->byte_scales);
        for (int64_t plane = 0; plane < row->planes; plane++)
            put("%" PRIu64 ",", *AT(plane_hashes, uint64_t, row->first_hash + (size_t)plane));
        close_list("]],");
    }
    close_list("],");
}

static void put_devices(const char *json) {
    put("\"devices\":");
    memcpy(vector_add(&output, strlen(json), 1), json, strlen(json));
    put(",\"on_devices\":[");
    for (size_t index = 0; index < device_buffers.count; index++) {
        struct device_buffer *buffer = AT(device_buffers, struct device_buffer, index);
        if (NODE(buffer->node)->emitted_as)
            put("[%u,\"%s\",%d,%" PRIuPTR ",%" PRId64 ",%" PRId64 ",%u,%" PRId64 ",%" PRId64 "],",
                NODE(buffer->node)->emitted_as,
                buffer->framework == JAX   ? "jax"
                : buffer->framework == RAY ? "ray"
                                           : "torch",
                buffer->ordinal, buffer->address, buffer->bytes, buffer->pinned, named(buffer->stack), buffer->count,
                buffer->rounding);
    }
    close_list("],\"device_lines\":[");
    for (size_t index = 0; index < device_lines.count; index++) {
        struct device_line *line = AT(device_lines, struct device_line, index);
        put("[%u,%d,%u,%" PRId64 ",%" PRId64 "],", NODE(line->node)->emitted_as, line->ordinal, named(line->stack),
            line->sampled, line->estimate);
    }
    close_list("],\"device_peaks\":[");
    for (int ordinal = 0; ordinal < MOST_DEVICES; ordinal++) {
        struct device_peak peak = device_peaks[ordinal];
        if (peak.bytes) put("[%d,%" PRId64 ",%u],", ordinal, peak.bytes, named(peak.stack));
    }
    close_list("],");
}

int emit_census(int fd, const char *header, const char *devices, int whole) {
    prune();
    put("{%s,", header);
    put_nodes();
    put_aliases();
    put_samples(whole);
    if (whole) put_kernels(), put_unwound();
    put_openings();
    put_recursions();
    put_clues();
    put_devices(devices);
    put_stacks();
    put("}");
    scratch_afford(output.count); /* the file is in memory too */
    for (size_t done = 0; done < output.count;) {
        ssize_t size = write(fd, output.items + done, output.count - done);
        if (size < 0 && errno != EINTR) return -1;
        done += (size_t)Py_MAX(size, 0);
    }
    return 0;
}
