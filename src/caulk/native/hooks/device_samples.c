/* Samples the blocks of torch's CUDA allocator with their Python stacks, and notes the stack at each card's peak.
 *
 * The allocator tells torch's profiler of every block that it hands out or takes back, and that call is redirected
 * here. torch's own history would cost several hundred bytes for each live block, and seconds to read.
 *
 * This runs under the allocator's lock for that card, perhaps without the GIL, and allocates nothing. The sampler's lock
 * guards the table, the budgets and the stacks. A block that is not sampled takes no lock. */
#include "hooks.h"

/* c10::reportMemoryUsageToProfiler(void *, int64_t, size_t, size_t, c10::Device) */
#define REPORTER "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define SLOTS (2 * DEVICE_SAMPLE_CAPACITY)
#define SAMPLE_SECONDS 0.01 /* between samples of one size class, in the long run */
#define BURST_SECONDS 20.0  /* whose samples may be taken at once, as when a model is built */
#define SPARE_SECONDS 1.0   /* of unused budget, from which a class is sampled more often again */
#define PEAK_STEPS 64       /* a peak's stack is read again once it has risen by one part in this many */

struct device { /* c10::Device */
    int8_t type, ordinal;
};
static void (*report)(void *, int64_t, size_t, size_t, struct device);

/* Each power of two has a budget of its own, so that churn in one size does not hide the blocks of another. */
static struct size_class {
    volatile int thinning; /* one block in 2^thinning is sampled */
    double paid_until;
} size_classes[64];

static struct device_sample slots[SLOTS];
static uint16_t at_home[SLOTS]; /* how many samples hash to each slot; read without the lock */
static size_t count;
static double least_weight; /* above zero once the table has been full */
static struct device_peak peaks[MOST_DEVICES];
static int64_t peaks_with_stacks[MOST_DEVICES];
static volatile int64_t levels[MOST_DEVICES];

static uint64_t random_bits(void) {
    static volatile uint64_t state; /* two cards may race to one number, which does no harm */
    return mix(mix(++state));
}

static double random_fraction(void) {
    return (double)(random_bits() >> 11) / (double)(1ull << 53);
}

static size_t home_of(uintptr_t address) { return (mix(address) >> 32) % SLOTS; }

static size_t slot_of(uintptr_t address) {
    size_t slot = home_of(address);
    while (slots[slot].address && slots[slot].address != address) slot = (slot + 1) % SLOTS;
    return slot;
}

/* Empties a slot, and moves up the entries that had to pass it. */
static void remove_at(size_t hole) {
    at_home[home_of(slots[hole].address)]--;
    for (size_t slot = (hole + 1) % SLOTS; slots[slot].address; slot = (slot + 1) % SLOTS)
        if ((slot - home_of(slots[slot].address)) % SLOTS >= (slot - hole) % SLOTS)
            slots[hole] = slots[slot], hole = slot;
    slots[hole].address = 0;
    count--;
}

/* Keeps a light sample by chance, and makes it stand for those that are dropped. */
static int survives(double *weight) {
    if (*weight >= least_weight) return 1;
    if (random_fraction() * least_weight >= *weight) return 0;
    return *weight = least_weight, 1;
}

static void make_room(void) {
    while (4 * count > 3 * DEVICE_SAMPLE_CAPACITY) {
        least_weight = Py_MAX(2 * least_weight, 1024);
        for (size_t slot = 0; slot < SLOTS; slot++)
            while (slots[slot].address && !survives(&slots[slot].weight)) remove_at(slot);
    }
}

static void keep_to_budget(struct size_class *class) {
    double now = seconds_now();
    class->paid_until = Py_MAX(class->paid_until, now - BURST_SECONDS) + SAMPLE_SECONDS;
    int change = class->paid_until > now ? 1 : class->thinning && class->paid_until < now - SPARE_SECONDS ? -1 : 0;
    if (change) class->thinning += change, class->paid_until = now - SPARE_SECONDS / 2;
}

static void on_allocation(uintptr_t address, int64_t size, int ordinal) {
    struct size_class *class = &size_classes[__builtin_clzll((uint64_t)size)];
    uint64_t one_in = 1ull << class->thinning;
    if (random_bits() & (one_in - 1)) return;
    double weight = (double)one_in * (double)size;
    sampler->lock();
    keep_to_budget(class);
    if (count == DEVICE_SAMPLE_CAPACITY) make_room();
    else if (4 * count < DEVICE_SAMPLE_CAPACITY) least_weight = 0;
    if (survives(&weight)) {
        size_t slot = slot_of(address);
        if (!slots[slot].address) count++, at_home[home_of(address)]++;
        slots[slot] = (struct device_sample){address, size, weight, stack_of_this_thread(), ordinal};
    }
    sampler->unlock();
}

static void on_release(uintptr_t address) {
    if (!__atomic_load_n(&at_home[home_of(address)], __ATOMIC_RELAXED)) return;
    sampler->lock();
    size_t slot = slot_of(address);
    if (slots[slot].address) remove_at(slot);
    sampler->unlock();
}

static void on_level(int64_t in_use, int ordinal) {
    if (in_use <= peaks[ordinal].bytes) return;
    peaks[ordinal].bytes = in_use;
    if (in_use - peaks_with_stacks[ordinal] <= in_use / PEAK_STEPS) return;
    sampler->lock();
    peaks[ordinal].stack = stack_of_this_thread(), peaks_with_stacks[ordinal] = in_use;
    sampler->unlock();
}

/* A block that is taken back has a negative size. Those are followed while the probe is stopped too, since it may be
 * started again. */
static void on_block(void *address, int64_t size, size_t in_use, size_t pool, struct device device) {
    if (address && device.ordinal >= 0 && device.ordinal < MOST_DEVICES) {
        levels[device.ordinal] = (int64_t)in_use;
        if (size < 0) {
            on_release((uintptr_t)address);
        } else if (size && (schedule_is_running() || leak_test_is_on())) {
            on_allocation((uintptr_t)address, size, device.ordinal);
            on_level((int64_t)in_use, device.ordinal);
        }
    }
    report(address, size, in_use, pool, device);
}

PyObject *device_samples_start(PyObject *module, PyObject *unused) {
    static int is_started;
    if (sampler && !is_started) is_started = redirect_calls("libc10_cuda.so", REPORTER, on_block, (void **)&report);
    return PyBool_FromLong(is_started);
}

int64_t device_samples_in_use(void) {
    int64_t total = 0;
    for (int ordinal = 0; ordinal < MOST_DEVICES; ordinal++) total += levels[ordinal];
    return total;
}

size_t device_samples_copy(struct device_sample *into, struct device_peak *peaks_into) {
    size_t copied = 0;
    sampler->lock();
    for (size_t slot = 0; copied < count; slot++)
        if (slots[slot].address) into[copied++] = slots[slot];
    memcpy(peaks_into, peaks, sizeof peaks);
    sampler->unlock();
    return copied;
}
