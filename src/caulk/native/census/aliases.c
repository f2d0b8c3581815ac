/* How many of one holder's objects another holder refers to as well. The walk does not remember where it charged
 * each object, so it notes that for some: all of a holder's first few hundred, and then ever fewer. */
#include "census.h"

#define NOTED_IN_EACH_DOUBLING 128

struct noted {
    uint32_t node, last_referrer;
    uint64_t stands_for;
};
struct map alias_counts;
static struct vector noted;
static struct map noted_numbers;

void note_shared(uint32_t node, const void *object) {
    uint64_t stride = 1ull << (63 - __builtin_clzll((uint64_t)NODE(node)->shared / NOTED_IN_EACH_DOUBLING | 1));
    if (mix((uintptr_t)object) >> 32 & (stride - 1)) return;
    *ADD(noted, struct noted) = (struct noted){node, 0, stride};
    *map_at(&noted_numbers, (uintptr_t)object) = noted.count;
    set_mark(chunk_of(object, 1)->noted, object);
}

void note_alias(uint32_t referrer, const void *object) {
    uint64_t *number = map_find(&noted_numbers, (uintptr_t)object);
    struct noted *entry = number ? AT(noted, struct noted, *number - 1) : NULL;
    if (!entry || entry->last_referrer == referrer) return;
    entry->last_referrer = referrer;
    *map_at(&alias_counts, (uint64_t)referrer << 32 | entry->node) += entry->stands_for;
}
