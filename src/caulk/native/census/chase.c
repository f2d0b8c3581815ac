/* Chooses the Python stacks whose samples get a native stack too: those whose unheld bytes keep reaching new highs.
 *
 * Temporaries soon stop setting records, and set-up sets only one, so in a healthy run the chase ends or never begins.
 */
#include "census.h"

#define LEAST_RISE 131072
#define LEAST_RISE_SHARE 8 /* an eighth of the last high */
#define FEWEST_RISES 2
#define MOST_LISTED 256
#define SHORTEST_CHASE 4 /* censuses */
#define GAPS_WAITED 3    /* a leak may come only with every so many censuses */

static struct history {
    int64_t highs[2]; /* in partial and in whole censuses: a partial one takes what libraries hold for unheld */
    uint32_t rises, last_rise, chased_until; /* the last two count censuses */
    uint32_t is_unheld;                      /* by the last whole census */
} histories[STACK_CAPACITY];
static uint32_t census_count, stack_count;

void chase_restart(void) { memset(histories, 0, stack_count * sizeof *histories); }

static void follow(struct history *history, int64_t bytes, int whole) {
    int64_t *high = &history->highs[whole];
    if (whole) history->is_unheld = bytes >= LEAST_RISE;
    if (bytes < *high + Py_MAX(LEAST_RISE, *high / LEAST_RISE_SHARE)) return;
    int is_news = *high || !history->highs[!whole]; /* or else both kinds of census would count one allocation */
    *high = bytes;
    if (!is_news) return;
    if (++history->rises >= FEWEST_RISES)
        history->chased_until = census_count + SHORTEST_CHASE + GAPS_WAITED * (census_count - history->last_rise);
    history->last_rise = census_count;
}

void chase_update(int whole) {
    static struct map unheld;
    for (size_t index = 0; index < blocks.count; index++) {
        struct block *block = AT(blocks, struct block, index);
        uint32_t stack = block->sample.stack;
        if (block->role || stack == STACK_IMPORT) continue;
        *map_at(&unheld, stack + 1) += (uint64_t)block_estimate(block);
        stack_count = Py_MAX(stack_count, stack + 1);
    }
    census_count++;
    for (uint32_t stack = 0; stack < stack_count; stack++) {
        struct history *history = &histories[stack];
        uint64_t *bytes = map_find(&unheld, stack + 1);
        if (bytes || history->rises) follow(history, bytes ? (int64_t)*bytes : 0, whole);
        native_stacks_chase(stack, history->is_unheld && census_count < history->chased_until);
    }
}

const struct unwound *chase_largest(size_t *count) {
    static struct vector sums;
    static struct map numbers_of_sums;
    for (size_t index = 0; index < blocks.count; index++) {
        struct block *block = AT(blocks, struct block, index);
        struct unwound key = {block->sample.stack, block->sample.native_stack};
        if (block->role || key.native_stack == NOT_UNWOUND) continue;
        uint64_t *number = map_at(&numbers_of_sums, (uint64_t)key.stack << 32 | key.native_stack);
        if (!*number) *ADD(sums, struct unwound) = key, *number = sums.count;
        AT(sums, struct unwound, *number - 1)->bytes += block_estimate(block);
    }
    struct unwound *all = (struct unwound *)sums.items;
    *count = Py_MIN(sums.count, MOST_LISTED);
    for (size_t first = 0; first < *count; first++) {
        size_t largest = first;
        for (size_t index = first; index < sums.count; index++)
            if (all[index].bytes > all[largest].bytes) largest = index;
        struct unwound moved = all[first];
        all[first] = all[largest], all[largest] = moved;
    }
    return all;
}
