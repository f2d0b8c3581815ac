/* Tensors, JAX arrays and Ray's references, which the walk only notes, and which are sized after it. */
#include "census.h"

struct vector deferred;
static size_t sized;

void deferred_begin(void) { sized = 0; }

void size_deferred(void) {
    size_jax_arrays(sized);
    for (; sized < deferred.count; sized++) {
        struct deferred *entry = AT(deferred, struct deferred, sized);
        if (entry->kind == RAY_REFERENCE) size_ray_reference(entry->object, entry->node);
        if (entry->kind == TENSOR) size_tensor(entry);
    }
}
