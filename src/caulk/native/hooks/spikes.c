/* Peaks too short for polling. A peak ends with a free, so the moment that the sampled total turns downwards is the
 * moment to ask the kernel for the resident size, and to note which lines' blocks are live. All of this runs inside
 * malloc and free, under the sampler's lock. */
#include "hooks.h"

#include <math.h>

#define TURN 4e6 /* a fall of this many bytes may be the end of a peak */
#define NOTABLE 32e6
#define HIGHER 1.05 /* a peak this much above the last one told is told at once */
#define MOST_LINES 16

static struct {
    double live, top, lowest; /* top: since the last turn; lowest: since the last peak told */
    double began, looked_at, looked_top, told_at, surged_at, surged_top;
    int64_t told_resident;
    int falling;
} state;

static struct share {
    double bytes, weighted_birth;
} shares[STACK_CAPACITY];
static uint32_t highest_stack;

void spikes_restart(void) {
    state = (__typeof__(state)){.live = state.live, .top = state.live, .lowest = state.live, .began = seconds_now()};
}

double spikes_live_bytes(void) { return state.live; }

static void add_share(const struct sample *sample) {
    shares[sample->stack].bytes += sample->weight;
    shares[sample->stack].weighted_birth += sample->weight * sample->born;
    if (sample->stack > highest_stack) highest_stack = sample->stack;
}

static void tell_peak(int64_t resident, double now) {
    sampler->each(add_share);
    shares[STACK_IMPORT].bytes = 0;
    event_begin("peak", STACK_FRAMELESS);
    event_put(",\"facts\":{\"bytes\":%" PRId64 ",\"lines\":[", resident);
    for (int told = 0; told < MOST_LINES; told++) {
        uint32_t largest = 0;
        for (uint32_t id = 0; id <= highest_stack; id++)
            if (shares[id].bytes > shares[largest].bytes) largest = id;
        struct share share = shares[largest];
        if (share.bytes < TURN) break;
        shares[largest].bytes = 0;
        event_put("%s[%" PRId64 ",%" PRId64 ",", told ? "," : "", (int64_t)share.bytes,
                  (int64_t)(1e6 * (now - share.weighted_birth / share.bytes)));
        event_put_stack(largest);
        event_put("]");
    }
    event_put("]}");
    event_send();
    memset(shares, 0, (highest_stack + 1) * sizeof *shares);
}

static void on_turn(void) {
    if (state.top - state.lowest < NOTABLE && state.top < state.looked_top + TURN) return;
    double now = seconds_now();
    if (now - state.looked_at < 0.25 && fabs(state.top - state.looked_top) < TURN) return; /* the loop's own rhythm */
    state.looked_at = now, state.looked_top = state.top;
    int64_t resident = process_bytes_cheaply();
    int higher = resident > HIGHER * (double)state.told_resident + TURN;
    int due = state.top - state.lowest >= NOTABLE && now - state.told_at >= fmax(0.5, (now - state.began) / 100);
    if (!higher && !due) return;
    state.told_at = now, state.told_resident = resident, state.lowest = state.live;
    tell_peak(resident, now);
}

static void tell_size(const char *kind, uint32_t stack, uint64_t size) {
    event_begin(kind, stack);
    event_put(",\"facts\":{\"bytes\":%" PRIu64 "}", size);
    event_send();
}

/* Follows the sampled total upwards, and reports a large block at once: a kill while it is being filled leaves no free
 * to go by. */
void spikes_on_allocation(const struct sample *sample, double live) {
    state.live = live;
    if (state.falling || live > state.top) state.top = live;
    state.falling = 0;
    if (sample->size < NOTABLE || (sample->born - state.surged_at < 0.5 && live < HIGHER * state.surged_top)) return;
    state.surged_at = sample->born, state.surged_top = live;
    tell_size("large", sample->stack, sample->size);
}

void spikes_before_free(const struct sample *sample, double live_after) {
    if (!state.falling && live_after <= state.top - TURN) {
        int saved_errno = errno;
        state.falling = 1;
        on_turn();
        errno = saved_errno;
    }
    state.live = live_after;
    state.lowest = fmin(state.lowest, live_after);
}

void spikes_on_refusal(size_t size, uint32_t stack) {
    static double last;
    double now = seconds_now();
    if (now - last > 0.1) last = now, tell_size("refused", stack, size);
}
