/* Native stacks for samples, taken only under the Python stacks that are being chased. The sampler's lock guards the
 * tables, whose pages are not touched before the first chase. */
#include "hooks.h"

#define FRAME_CAPACITY (1 << 17)

_Static_assert(STACK_CAPACITY <= 1 << STACK_BITS, "a sample has room for every stack's number");

static uint8_t chased[STACK_CAPACITY];
static struct native_frame frames[FRAME_CAPACITY];
static uint32_t ends[NATIVE_STACK_CAPACITY], stack_count = NATIVE_FIRST; /* each begins where the one before ends */
static uint16_t slots[2 * NATIVE_STACK_CAPACITY];

void native_stacks_chase(uint32_t stack, int is_chased) {
    if (chased[stack] != is_chased) __atomic_store_n(&chased[stack], (uint8_t)is_chased, __ATOMIC_RELAXED);
}

const struct native_frame *native_stack_at(uint32_t id, size_t *depth) {
    *depth = ends[id] - ends[id - 1];
    return frames + ends[id - 1];
}

static uint32_t intern(const struct native_frame *stack, size_t depth) {
    uint64_t hash = 0;
    for (size_t index = 0; index < depth; index++)
        hash = mix(hash ^ stack[index].offset ^ (uint64_t)stack[index].object << 32);
    size_t slot = hash % Py_ARRAY_LENGTH(slots), known_depth;
    for (; slots[slot]; slot = (slot + 1) % Py_ARRAY_LENGTH(slots)) {
        const struct native_frame *known = native_stack_at(slots[slot], &known_depth);
        if (known_depth == depth && !memcmp(known, stack, depth * sizeof *stack)) return slots[slot];
    }
    uint32_t used = ends[stack_count - 1];
    if (stack_count == NATIVE_STACK_CAPACITY || used + depth > FRAME_CAPACITY) return NOT_UNWOUND;
    memcpy(frames + used, stack, depth * sizeof *stack);
    ends[stack_count] = used + (uint32_t)depth;
    return slots[slot] = (uint16_t)stack_count++;
}

uint32_t native_stack_of_this_thread(uint32_t stack) {
    static struct native_frame found[NATIVE_DEPTH];
    if (!__atomic_load_n(&chased[stack], __ATOMIC_RELAXED)) return NOT_UNWOUND;
    int saved_errno = errno;
    PyThreadState *thread = PyGILState_GetThisThreadState();
    struct unwind_bounds bounds = {
        {(const void *)PyType_Type.tp_call, (const void *)sampler->record, (const void *)unwind},
        thread ? evaluation_on_c_stack(thread) : NULL,
    };
    int depth = unwind(&bounds, found, NATIVE_DEPTH);
    errno = saved_errno;
    return depth < 0 ? NOT_UNWOUND : intern(found, (size_t)depth);
}
