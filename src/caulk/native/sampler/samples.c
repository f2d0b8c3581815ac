/* The table of live samples: Poisson sampling by bytes, in fixed memory, with no call to malloc. */
#define _GNU_SOURCE
#include "samples.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SLOTS (2 * SAMPLER_CAPACITY)
#define FINEST 8192.0 /* intervals, in bytes */
#define COARSE 65536.0
#define MAX_INTERVAL 524288.0
#define SAMPLES_A_SECOND 500.0 /* for each stream */
#define SAMPLES_A_ROUND 128
#define DORMANT_INTERVAL (1 << 20)
#define SMALLEST_MAPPING 65536

uint64_t samples_filter[FILTER_SLOTS / 64], samples_regions[REGION_SLOTS / 64];
static uint8_t filter_counts[FILTER_SLOTS], region_counts[REGION_SLOTS]; /* one that reaches its maximum stays there */

static struct sample table[SLOTS], mappings[MAPPING_CAPACITY];
static size_t count;
/* These three are read without the lock too. */
static _Atomic size_t mapping_count;
static const struct observer *_Atomic observer;
static _Atomic pid_t own_pid;
static double live;
static uint64_t random_state = 0x2545F4914F6CDD1Dull;
static double lightest; /* rises each time that the table fills */
static double budget = SAMPLES_A_SECOND;
static int caps;

static const double first_intervals[] = {FINEST, COARSE, COARSE};
static struct pace {
    double floor, interval, round_began, fixed;
    int taken;
} paces[] = {{FINEST, FINEST}, {FINEST, COARSE}, {COARSE, COARSE}};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static THREAD_LOCAL int held, paused;

/* Takes the lock of the table. It is recursive, because other libraries' fork handlers free memory while ours holds it.
 */
void samples_lock(void) {
    if (held++ == 0) pthread_mutex_lock(&mutex);
}

void samples_unlock(void) {
    if (held == 1) pthread_mutex_unlock(&mutex);
    held--;
}

static void unlock_in_child(void) {
    own_pid = getpid();
    pthread_mutex_init(&mutex, NULL);
    if (--held) pthread_mutex_lock(&mutex);
}

int samples_caps_reached(void) { return __atomic_load_n(&caps, __ATOMIC_RELAXED); }

void samples_pause(int value) { paused = value; }

void samples_fix_python_interval(double bytes) {
    samples_lock();
    paces[STREAM_PYTHON].fixed = bytes;
    samples_unlock();
}

double samples_python_interval(void) {
    samples_lock();
    double interval = paces[STREAM_PYTHON].fixed ? paces[STREAM_PYTHON].fixed : paces[STREAM_PYTHON].interval;
    samples_unlock();
    return interval;
}

static void scale_interval(struct pace *pace, double factor) {
    pace->interval = fmin(fmax(pace->interval * factor, pace->floor), MAX_INTERVAL);
}

void samples_slow_down(double times) {
    samples_lock();
    double change = budget * times / SAMPLES_A_SECOND;
    budget = SAMPLES_A_SECOND / times;
    /* A leap is followed at once. A round of samples would be all that a quiet worker ever takes. */
    for (size_t stream = 0; (change > 2 || change < 0.5) && stream < STREAM_MAPPING; stream++)
        scale_interval(&paces[stream], change);
    samples_unlock();
}

void samples_restart_pace(void) {
    samples_lock();
    for (size_t stream = 0; stream < STREAM_MAPPING; stream++)
        paces[stream].interval = fmin(paces[stream].interval, first_intervals[stream]);
    samples_unlock();
}

void samples_arm(const struct observer *watcher) {
    static int registered;
    if (!registered++) {
        pthread_atfork(samples_lock, samples_unlock, unlock_in_child);
        /* Paged in at once, so that our own tables do not read as the program's growth. */
        memset(table, 0, sizeof table);
        memset(filter_counts, 0, sizeof filter_counts);
    }
    samples_slow_down(1);
    own_pid = getpid();
    observer = watcher;
}

void samples_disarm(void) {
    samples_lock();
    observer = NULL;
    samples_unlock();
}

const struct observer *samples_enter(void) {
    /* A child of vfork has our memory, but descriptors of its own. */
    if (!observer || held || paused || getpid() != own_pid) return NULL;
    samples_lock();
    const struct observer *found = observer;
    if (!found) samples_unlock();
    return found;
}

void samples_refused(size_t size) {
    const struct observer *found = size ? samples_enter() : NULL;
    if (!found) return;
    found->refused(size, found->read_stack());
    samples_unlock();
}

static double seconds_now(void) {
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    return (double)clock.tv_sec + 1e-9 * (double)clock.tv_nsec;
}

/* A random number in (0, 1]. */
static double uniform(void) {
    random_state ^= random_state << 13;
    random_state ^= random_state >> 7;
    random_state ^= random_state << 17;
    return (double)((random_state >> 11) + 1) / 9007199254740992.0;
}

static size_t home(uintptr_t address) { return mix(address) & (SLOTS - 1); }

static size_t find(uintptr_t address) {
    size_t slot = home(address);
    while (table[slot].address && table[slot].address != address) slot = (slot + 1) & (SLOTS - 1);
    return slot;
}

static void count_in(uint64_t *filter, uint8_t *counts, uint32_t slot, int change) {
    if (counts[slot] != UINT8_MAX) counts[slot] = (uint8_t)(counts[slot] + change);
    uint64_t others = filter[slot / 64] & ~(1ull << slot % 64);
    __atomic_store_n(&filter[slot / 64], others | (uint64_t)(counts[slot] > 0) << slot % 64, __ATOMIC_RELAXED);
}

static void count_in_filters(const struct sample *sample, int change) {
    count_in(samples_filter, filter_counts, filter_slot(sample->address), change);
    count_in(samples_regions, region_counts, region_slot(sample->address), change);
}

void samples_mark_region(const void *address) {
    uint32_t slot = region_slot((uintptr_t)address);
    __atomic_store_n(&region_counts[slot], UINT8_MAX, __ATOMIC_RELAXED);
    __atomic_fetch_or(&samples_regions[slot / 64], 1ull << slot % 64, __ATOMIC_RELAXED);
}

static void remove_slot(size_t hole) {
    count_in_filters(&table[hole], -1);
    for (size_t next = (hole + 1) & (SLOTS - 1); table[next].address; next = (next + 1) & (SLOTS - 1)) {
        if (((next - home(table[next].address)) & (SLOTS - 1)) >= ((next - hole) & (SLOTS - 1))) {
            table[hole] = table[next];
            hole = next;
        }
    }
    table[hole].address = 0;
    count--;
}

/* Whether a sample is kept when the table is thinned. A light sample survives with probability weight / lightest and
 * then weighs `lightest`: totals stay unbiased. */
static int survives(struct sample *sample) {
    if (sample->weight >= lightest) return 1;
    if (uniform() * lightest > sample->weight) return 0;
    sample->weight = (float)lightest;
    return 1;
}

void samples_each(void (*visit)(const struct sample *)) {
    for (size_t slot = 0; slot < SLOTS; slot++)
        if (table[slot].address) visit(&table[slot]);
}

void samples_clear(void) {
    samples_lock();
    for (size_t slot = 0; count && slot < SLOTS; slot++)
        if (table[slot].address) count_in_filters(&table[slot], -1), table[slot].address = 0, count--;
    mapping_count = 0;
    live = lightest = 0;
    samples_unlock();
}

static void add_to_live(const struct sample *sample) { live += sample->weight; }

static void thin(void) {
    while (count > SAMPLER_CAPACITY * 3 / 4) {
        lightest = lightest ? 2 * lightest : 16384;
        for (size_t slot = 0; slot < SLOTS; slot++)
            while (table[slot].address && !survives(&table[slot])) remove_slot(slot);
    }
    if (lightest >= 4 * MAX_INTERVAL) __atomic_fetch_or(&caps, CAP_SAMPLES, __ATOMIC_RELAXED);
    live = 0;
    samples_each(add_to_live);
}

/* Samples as finely as the budget of samples a second allows. */
static void adapt(struct pace *pace, double now) {
    if (pace->fixed || ++pace->taken < SAMPLES_A_ROUND) return;
    double excess = SAMPLES_A_ROUND / (now - pace->round_began + 1e-9) / budget;
    scale_interval(pace, fmin(fmax(excess, 0.25), 2));
    pace->round_began = now;
    pace->taken = 0;
}

/* The bytes until the next sample, and the interval that they were drawn with. */
static int64_t draw_gap(const struct pace *pace, float *interval) {
    *interval = (float)(pace->fixed ? pace->fixed : pace->interval);
    return (int64_t)(-log(uniform()) * *interval);
}

int64_t samples_record(void *block, size_t size, enum stream stream) {
    /* The interval that this thread's last gap was drawn with, which is what the weight must undo. */
    static THREAD_LOCAL float drawn[STREAM_MAPPING];
    if (!observer || held) return DORMANT_INTERVAL;
    int saved_errno = errno;
    samples_lock();
    struct pace *pace = &paces[stream];
    /* A thread's first block comes here with no gap drawn. It may be a short-lived thread's only one. */
    if (!drawn[stream] && size < DORMANT_INTERVAL && draw_gap(pace, &drawn[stream]) >= (int64_t)size) block = NULL;
    if (observer && block && size && !paused) {
        double chance = drawn[stream] ? -expm1(-(double)size / drawn[stream]) : 1;
        struct sample sample = {(uintptr_t)block, size, (float)((double)size / chance), observer->read_stack(), stream};
        sample.native_stack = observer->read_native_stack(sample.stack);
        sample.born = seconds_now();
        if (count >= SAMPLER_CAPACITY) thin();
        samples_forget(block);
        if (survives(&sample)) {
            count_in_filters(&sample, 1);
            table[find(sample.address)] = sample;
            count++;
            observer->allocated(&sample, live += sample.weight);
        }
        adapt(pace, sample.born);
    }
    int64_t gap = draw_gap(pace, &drawn[stream]);
    samples_unlock();
    errno = saved_errno;
    return gap;
}

void samples_forget(void *block) {
    if (!block) return;
    samples_lock();
    size_t slot = find((uintptr_t)block);
    if (table[slot].address) {
        live -= table[slot].weight;
        if (observer && held == 1) observer->freeing(&table[slot], live);
        remove_slot(slot);
    }
    samples_unlock();
}

/* It has the stacks of `origin`. */
static void add_mapping(uintptr_t start, uintptr_t end, struct sample origin) {
    if (end <= start) return;
    if (mapping_count == MAPPING_CAPACITY) __atomic_fetch_or(&caps, CAP_MAPPINGS, __ATOMIC_RELAXED);
    else
        mappings[mapping_count++] = (struct sample){start,        end - start,    (float)(end - start),
                                                    origin.stack, STREAM_MAPPING, origin.native_stack};
}

static uintptr_t page_end(void *start, size_t size) { return ((uintptr_t)start + size + 4095) & ~(uintptr_t)4095; }

void samples_map(void *start, size_t size) {
    if (!observer || held || paused || size < SMALLEST_MAPPING) return;
    samples_lock();
    if (observer) {
        struct sample origin = {.stack = observer->read_stack()};
        origin.native_stack = observer->read_native_stack(origin.stack);
        add_mapping((uintptr_t)start, page_end(start, size), origin);
    }
    samples_unlock();
}

/* Cuts a range out of the known mappings. They have a table of their own because any part of one can be unmapped. */
int samples_unmap(void *start, size_t size) {
    if (!mapping_count) return 0;
    uintptr_t low = (uintptr_t)start, high = page_end(start, size);
    int hit = 0;
    samples_lock();
    for (size_t index = mapping_count; index-- > 0;) {
        struct sample old = mappings[index];
        if (old.address >= high || old.address + old.size <= low) continue;
        mappings[index] = mappings[--mapping_count];
        add_mapping(old.address, low, old);
        add_mapping(high, old.address + old.size, old);
        hit = 1;
    }
    samples_unlock();
    return hit;
}

size_t samples_snapshot(struct sample *into) {
    samples_lock();
    size_t total = mapping_count;
    memcpy(into, mappings, total * sizeof *into);
    for (size_t slot = 0; slot < SLOTS; slot++)
        if (table[slot].address) into[total++] = table[slot];
    samples_unlock();
    return total;
}
