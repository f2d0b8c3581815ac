/* The vectors and maps of a census, in memory from mmap that is counted against the headroom and returned at its end.
 */
#include "census.h"

#include <sys/mman.h>

#define FIRST_ROOM 65536
#define POPULATE_WRITE 23     /* MADV_POPULATE_WRITE, from Linux 5.14 */
#define UNANSWERED (32 << 20) /* bytes, if the supervisor has not said how many are free */

jmp_buf out_of_scratch;

/* Every vector and map is a static variable, so that they can all be found again after a jump. */
static struct vector *vectors[128];
static struct map *maps[32];
static int vector_count, map_count;

static size_t in_use;
static int64_t resident_at_start; /* 0: there is no bound */

void scratch_bound(int64_t resident) { resident_at_start = Py_MAX(resident, 1); }

/* The bytes that the census may still take. It gets half of our share of the headroom: the rest is for the program,
 * whose other threads and processes go on. The supervisor's figures are read afresh each time, since they may change
 * during a census. */
static size_t scratch_left(void) {
    if (!resident_at_start) return SIZE_MAX;
    int64_t headroom = counters->headroom, then = counters->resident_then;
    int64_t growth = then ? Py_MAX(resident_at_start - then, 0) : 0;
    int64_t allowed = headroom ? (headroom - growth) / 2000000 * counters->headroom_share : UNANSWERED;
    return (size_t)Py_MAX(allowed - (int64_t)in_use, 0);
}

void scratch_afford(size_t more) {
    if (more > scratch_left()) longjmp(out_of_scratch, NO_HEADROOM);
}

static char *obtain(char *old, size_t old_room, size_t room) {
    scratch_afford(room - old_room);
    char *memory = old ? mremap(old, old_room, room, MREMAP_MAYMOVE)
                       : mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) longjmp(out_of_scratch, NO_MEMORY);
    in_use += room - old_room;
    return memory;
}

/* Has the kernel supply at once pages that will all be used. One by one they cost more, and twice that if they are read
 * before they are written. Where it refuses, they come that way. */
static void populate(char *start, size_t size) { madvise(start, size, POPULATE_WRITE); }

void vector_grow(struct vector *vector, size_t needed) {
    size_t room = (needed + needed / 8 + FIRST_ROOM) & ~(size_t)(FIRST_ROOM - 1); /* it all counts as in use */
    char *items = obtain(vector->items, vector->room, room);
    if (vector->items) populate(items + vector->room, room - vector->room);
    else vectors[vector_count++] = vector;
    vector->items = items;
    vector->room = room;
}

struct slot {
    uint64_t key, value;
};

static inline struct slot *find_slot(const struct vector *slots, uint64_t key) {
    size_t mask = slots->count - 1, index = mix(key) & mask;
    while (AT(*slots, struct slot, index)->key && AT(*slots, struct slot, index)->key != key)
        index = (index + 1) & mask;
    return AT(*slots, struct slot, index);
}

static void grow(struct map *map) {
    struct vector old = map->slots;
    size_t room = old.room ? 2 * old.room : FIRST_ROOM;
    map->slots = (struct vector){obtain(NULL, 0, room), room / sizeof(struct slot), room};
    if (old.items) populate(map->slots.items, room);
    for (size_t index = 0; index < old.count; index++) {
        struct slot *slot = AT(old, struct slot, index);
        if (slot->key) *find_slot(&map->slots, slot->key) = *slot;
    }
    if (old.items) munmap(old.items, old.room), in_use -= old.room;
    else maps[map_count++] = map;
}

uint64_t *map_at(struct map *map, uint64_t key) {
    if (UNLIKELY(2 * map->used >= map->slots.count)) grow(map);
    struct slot *slot = find_slot(&map->slots, key);
    if (!slot->key) slot->key = key, map->used++;
    return &slot->value;
}

uint64_t *map_find(struct map *map, uint64_t key) {
    struct slot *slot = map->used ? find_slot(&map->slots, key) : NULL;
    return slot && slot->key ? &slot->value : NULL;
}

static void release(struct vector *vector) {
    munmap(vector->items, vector->room);
    *vector = (struct vector){0};
}

void scratch_release(void) {
    while (vector_count) release(vectors[--vector_count]);
    while (map_count) release(&maps[--map_count]->slots), maps[map_count]->used = 0;
    in_use = 0, resident_at_start = 0;
}
