/* Walks the calling thread's native stack. See unwind.h. */
#include "unwind.h"

#define MOST_STEPS 96
#define CACHED_RULES 1024

struct registers {
    uintptr_t values[SLOT_UNKNOWN];
    unsigned known; /* a bit for each slot */
};

static const struct frame_rules *rules_at(const struct object *object, uintptr_t code) {
    static struct cached {
        const struct object *object;
        uintptr_t code;
        int found;
        struct frame_rules rules;
    } cache[CACHED_RULES];
    struct cached *cached = &cache[mix(code) % CACHED_RULES];
    if (cached->object != object || cached->code != code) {
        cached->object = object, cached->code = code;
        cached->found = frame_rules_at(object, code, &cached->rules);
    }
    return cached->found ? &cached->rules : NULL;
}

static int apply(struct rule rule, const struct registers *registers, uintptr_t *value) {
    if (!(registers->known >> rule.base & 1)) return 0;
    *value = registers->values[rule.base] + (uintptr_t)rule.offset;
    return !rule.is_saved || read_memory(*value, value, sizeof *value);
}

/* Turns a frame's registers into its caller's. A stack only rises, which also ends one that leads in a circle. */
static int step_out(const struct frame_rules *rules, struct registers *registers) {
    struct registers caller = {.known = 1 << SLOT_RSP};
    uintptr_t *top = &caller.values[SLOT_RSP];
    if (!apply(rules->cfa, registers, top) || *top <= registers->values[SLOT_RSP]) return 0;
    registers->values[SLOT_CFA] = *top, registers->known |= 1 << SLOT_CFA;
    for (int slot = 0; slot < SLOT_RSP; slot++)
        caller.known |= (unsigned)apply(rules->saved[slot], registers, &caller.values[slot]) << slot;
    *registers = caller;
    return caller.known >> SLOT_RIP & 1 && caller.values[SLOT_RIP];
}

static int is_skipped(const struct unwind_bounds *bounds, const struct object *object) {
    for (size_t index = 0; index < sizeof bounds->skipped / sizeof *bounds->skipped; index++)
        if (object_has(object, (uintptr_t)bounds->skipped[index])) return 1;
    return 0;
}

__attribute__((noinline)) int unwind(const struct unwind_bounds *bounds, struct native_frame *into, int room) {
    struct registers registers = {.known = 1 << SLOT_RBX | 1 << SLOT_RBP | 1 << SLOT_RIP | 1 << SLOT_RSP};
#ifdef __x86_64__
    __asm__ volatile("mov %%rbx, %0; mov %%rbp, %1; mov %%rsp, %2; lea 0(%%rip), %%rax; mov %%rax, %3"
                     : "=m"(registers.values[SLOT_RBX]), "=m"(registers.values[SLOT_RBP]),
                       "=m"(registers.values[SLOT_RSP]), "=m"(registers.values[SLOT_RIP])
                     :
                     : "rax");
#endif
    uintptr_t code = registers.values[SLOT_RIP], last = (uintptr_t)bounds->last;
    const struct object *object = code && readable_begin() ? object_around(code) : NULL;
    if (!object) return -1;
    if (last < registers.values[SLOT_RSP]) last = UINTPTR_MAX; /* it is not on this stack */
    int count = 0;
    for (int steps = 0; object && steps < MOST_STEPS && count < room; steps++) {
        if (!is_skipped(bounds, object))
            into[count++] = (struct native_frame){(uint32_t)(object - loaded_objects), (uint32_t)(code - object->bias)};
        else if (count) break;
        const struct frame_rules *rules = rules_at(object, code);
        if (!rules || !step_out(rules, &registers) || registers.values[SLOT_RSP] > last) break;
        /* A return address may be the next function's first, after a call that never returns. */
        code = registers.values[SLOT_RIP] - !rules->is_signal;
        if (!object_has(object, code)) object = object_around(code);
    }
    return count;
}
