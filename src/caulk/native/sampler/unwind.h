/* Native stacks of the calling thread, from the unwind tables of x86-64.
 *
 * This runs inside malloc, so it cannot be libgcc's unwinder: that takes the loader's lock and one of its own, either
 * of which the program may hold as it allocates, and it follows a wrong table into a crash. This one calls no library,
 * takes no lock, allocates nothing, and asks the kernel about each page before it reads there. It is not re-entrant:
 * the sampler's lock guards it. */
#ifndef CAULK_UNWIND_H
#define CAULK_UNWIND_H

#include "sampler.h"

/* readable.c: reads of memory that may not be there. */
int readable_begin(void); /* forgets which pages were readable; false if this kernel does not tell */
int read_memory(uintptr_t address, void *into, size_t size);

/* objects.c: the executables and shared objects that are, or once were, in the process. */
#define OBJECT_CAPACITY 4096
#define FINGERPRINTED 1024 /* bytes at a file's start. They have its segments' sizes, and usually its build id. */
struct object {
    uintptr_t start, code_start, code_end;
    uintptr_t bias;  /* what the loader added to the file's addresses */
    uintptr_t index; /* of its unwind table; 0 if it has none */
    uint64_t fingerprint;
    const char *path;
};
extern struct object loaded_objects[OBJECT_CAPACITY];
const struct object *object_around(uintptr_t code); /* NULL for code that is in no file */

static inline int object_has(const struct object *object, uintptr_t code) {
    return code >= object->code_start && code < object->code_end;
}

/* frame_rules.c: how to get from a frame to its caller's, by DWARF's call frame information. */
enum { SLOT_RBX, SLOT_RBP, SLOT_RIP, SLOT_RSP, SLOT_CFA, SLOT_UNKNOWN };
struct rule {
    uint8_t base;     /* a slot; the value is that plus the offset */
    uint8_t is_saved; /* or else what is stored at that address */
    int32_t offset;
};
struct frame_rules {
    struct rule saved[SLOT_RSP], cfa; /* the canonical frame address is the caller's stack pointer */
    int is_signal;                    /* its caller was interrupted, and made no call */
};
int frame_rules_at(const struct object *, uintptr_t code, struct frame_rules *into);

/* unwind.c */
struct native_frame {
    uint32_t object; /* its place in `loaded_objects` */
    uint32_t offset; /* an address of the file, inside the calling instruction */
};
struct unwind_bounds {
    const void *skipped[3]; /* an address in the code of each object to leave out: the interpreter, and caulk's two */
    const void *last;       /* on the stack: no frame beyond it is looked at. NULL if there is none. */
};
/* The innermost run of frames that lie outside the skipped objects. Returns their number, or -1 if it cannot begin. */
int unwind(const struct unwind_bounds *, struct native_frame *into, int room);

#endif
