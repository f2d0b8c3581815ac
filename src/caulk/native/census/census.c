/* One census, from start to finish. See census.h. */
#include "census.h"

/* Walking the libraries' modules and the garbage is nine tenths of the work in most programs. The samples tell how
 * much is there, so that part is left out while it stays within this of what it was, and the supervisor repeats it. */
#define TOLERATED_DRIFT 1000000

#define ROWS_EVERY 3 /* censuses */

static size_t written;
static int64_t unheld_when_whole, on_devices_when_whole;

int malloc_is_glibcs(void) {
    static int answer = -1;
    if (answer < 0) answer = !sampler->sees_malloc() || sampler->allocator_is_glibc();
    return answer;
}

static int64_t sampled_python_bytes(void) {
    double total = 0;
    for (size_t index = 0; index < blocks.count; index++) {
        struct sample *sample = &AT(blocks, struct block, index)->sample;
        if (sample->stream == STREAM_PYTHON) total += sample->weight;
    }
    return (int64_t)total;
}

static const char *take(int fd, const char *trigger, struct device_report devices, enum scope *scope,
                        int within_headroom) {
    int64_t resident = process_bytes(0), malloc_free = malloc_figures().unused;
    double time = seconds_now();
    if (within_headroom) scratch_bound(resident);
    cap_reached(sampler->caps_reached());
    pages_begin();
    paths_begin();
    blocks_begin();
    closed_begin();
    rows_begin(written % ROWS_EVERY == ROWS_EVERY - 1);
    postpone_runners(!strcmp(trigger, "count")); /* a leak test's, which is always whole */
    walk_program(strcmp(trigger, "end") ? RUNNING : ENDED);
    size_deferred();
    buffers_finish();
    jax_arrays_finish();
    claim_device_books();
    int64_t unheld = blocks_unheld(), drift = unheld - unheld_when_whole;
    int64_t unheld_on_devices = devices.requested - device_bytes_held();
    int changed =
        llabs(drift) > TOLERATED_DRIFT || llabs(unheld_on_devices - on_devices_when_whole) > 4 * TOLERATED_DRIFT;
    int whole = *scope == WHOLE || (*scope == EITHER && changed);
    *scope = whole ? WHOLE : changed ? NOTHING : PARTIAL;
    if (*scope == NOTHING) return NULL;
    if (whole) {
        if (tracked_begin()) return "A heap snapshot was left out because memory was full.";
        unheld_when_whole = unheld, on_devices_when_whole = unheld_on_devices, drift = 0;
        walk_libraries();
        walk_runners();
        walk_unreached();
        size_deferred();
        buffers_finish();
        jax_arrays_finish();
        walk_graphs();
        claim_device_books();
    }
    blocks_finish();
    if (schedule_is_running() && !leak_test_is_on()) chase_update(whole);
    devices_finish(devices, whole);
    count_openings();
    written++;
    int is_manual = counters->manual_steps != 0;
    int64_t steps = is_manual ? counters->manual_steps : counters->steps;
    char header[768];
    snprintf(header, sizeof header,
             "\"trigger\":\"%s\",\"microseconds\":%" PRId64 ",\"steps\":%" PRId64 ",\"updates\":%" PRId64
             ",\"resident\":%" PRId64 ",\"malloc_free\":%" PRId64 ",\"arena_free\":%" PRId64
             ",\"sees_pages\":%d,\"sees_malloc\":%d,\"whole\":%d,\"drift\":%" PRId64 ",\"occasions\":[%" PRId64
             ",%" PRId64 ",%" PRId64 "],\"own_steps\":%" PRId64 ",\"evaluation_steps\":%" PRId64
             ",\"envs_since\":%" PRId64,
             trigger, (int64_t)(1e6 * time), steps, counters->updates, resident, malloc_free,
             pyalloc_arena_growth() - sampled_python_bytes(), sees_resident_pages(), sees_malloc, whole, drift,
             env_phase_counts.resets, env_phase_counts.renders, env_phase_counts.evaluations, steps,
             is_manual ? evaluation_steps.manual : evaluation_steps.of_envs, is_manual ? 0 : env_ages_oldest());
    return emit_census(fd, header, devices.json, whole) ? "A heap snapshot could not be recorded." : NULL;
}

int census_is_running;

int census_enter(void) {
    census_is_running = 1;
    sampler->pause(1);
    garbage_start = NULL;
    types_begin();
    expand_begin();
    deferred_begin();
    return PyGC_Disable();
}

void census_leave(int collecting) {
    postpone_runners(0);
    peek_end();
    pages_end();
    scratch_release();
    sampler->pause(0);
    census_is_running = 0;
    if (collecting) PyGC_Enable();
}

const char *census_write(int fd, const char *trigger, struct device_report devices, enum scope *scope,
                         int within_headroom) {
    const char *volatile problem = "A heap snapshot was given up because there was no memory for it.";
    if (census_is_running) return "A heap snapshot was left out because another thread was taking one.";
    int collecting = census_enter();
    switch (setjmp(out_of_scratch)) {
    case 0:
        problem = take(fd, trigger, devices, scope, within_headroom);
        break;
    case NO_HEADROOM:
        problem = "A heap snapshot was left out because memory was nearly full.";
    }
    census_leave(collecting);
    return problem;
}
