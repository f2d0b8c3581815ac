/* When to take a census: early and often, then less, by the run's age and by what a census costs.
 *
 * A census always runs on one of the program's own threads: at a step if there are steps, else at an optimizer
 * update, else from a pending call that the sampler asks for. All state is guarded by the GIL, except that the
 * sampler reads the times; a stale one only moves a census. */
#include "core.h"

#include <math.h>
#include <sys/mman.h>

#define SHORTEST_GAP 0.05
#define SHARE_OF_AGE 0.15
#define LONGEST_GAP 60.0
#define CHEAPEST_SHARE 200.0 /* in the end the gap is this many times the cost */
#define STALL 0.5
#define IMPORTS_SETTLE 0.25

enum pulse { BY_TIME, BY_UPDATE, BY_STEP };
static const char *const pulse_names[] = {"time", "update", "step"};

static volatile double due, last_step, last_update, last_import;
static volatile int running, pending;
static double began, affordable, whole_due;
static int taken, taken_by_kind[3][2], busy, whole_is_known;
static int64_t steps_due;
static enum pulse best_pulse;

void schedule_start(void) {
    due = last_import = seconds_now();
    last_step = last_update = -INFINITY;
    best_pulse = BY_TIME;
    taken = pending = busy = whole_is_known = 0;
    memset(taken_by_kind, 0, sizeof taken_by_kind);
    running = 1;
}

void schedule_stop(void) { running = 0; }

static void report(const char *problem) {
    char message[256];
    snprintf(message, sizeof message, "problem %s", problem);
    link_send(message, -1);
}

static void take(enum pulse pulse, int *whole) {
    int64_t headroom = counters->headroom;
    if (headroom && headroom < 2 * (int64_t)census_last_scratch()) {
        report("A census was left out because memory was nearly full.");
        return;
    }
    if (*whole) whole_is_known = 0;
    int fd = memfd_create("caulk-census", MFD_CLOEXEC);
    const char *problem = fd < 0 ? "A census was left out because no file descriptor was free." : census_write(fd, pulse_names[pulse], whole);
    if (problem) {
        report(problem);
    } else if (link_send("census", fd) == 0) {
        whole_is_known |= *whole;
    } else if (errno == ECONNREFUSED) {
        running = 0;
        sampler->disarm();
    }
    if (fd >= 0) close(fd);
}

/* The gap after the nth census, in units of its cost. A verdict needs six, so those come quickly. */
static double patience(int nth) { return fmin(nth < 6 ? 1 + 0.5 * nth : 0.25 * nth * nth, CHEAPEST_SHARE); }

static void tick(enum pulse pulse, double now) {
    if (pulse > best_pulse) best_pulse = pulse, taken = 0, due = now; /* set-up is over: start afresh */
    /* Steps age a run too: one that spent its first minute compiling is still young. */
    int64_t steps = counters->manual_steps ? counters->manual_steps : counters->steps;
    int wanted = now >= due || (pulse == BY_STEP && steps >= steps_due && now >= affordable) || counters->census_wanted;
    if (!running || busy || !wanted) return;
    int saved_errno = errno;
    busy = 1;
    counters->census_wanted = 0;
    if (!taken++) began = now;
    struct timespec before, after; /* the thread's own time, so that a busy machine does not thin out the censuses */
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &before);
    int whole = !whole_is_known || now >= whole_due;
    take(pulse, &whole);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &after);
    double cost = (double)(after.tv_sec - before.tv_sec) + 1e-9 * (double)(after.tv_nsec - before.tv_nsec);
    double end = seconds_now();
    double by_age = fmin(SHARE_OF_AGE * (end - began), fmax(LONGEST_GAP, CHEAPEST_SHARE * cost));
    double by_cost = fmax(SHORTEST_GAP, cost * patience(taken_by_kind[pulse][whole]++));
    if (whole) whole_due = end + CHEAPEST_SHARE * cost;
    /* Jitter, so that censuses do not keep landing on the same phase of a training cycle. */
    double jitter = 0.8 + 0.4 * (double)(mix((uint64_t)after.tv_nsec) & 1023) / 1023;
    due = end + jitter * fmax(by_age, by_cost);
    if (pulse == BY_STEP) {
        last_step = end;
        affordable = end + jitter * by_cost;
        steps_due = steps + 1 + (int64_t)(jitter * 1.5 * SHARE_OF_AGE * (double)steps);
    }
    if (pulse == BY_UPDATE) last_update = end;
    counters->census_nanoseconds += (int64_t)(1e9 * (end - now));
    counters->censuses++;
    busy = 0;
    errno = saved_errno;
}

/* A pause between steps is a stall only if it is long for this run: PPO does not step while it learns. */
static int stalled(double last, double now) { return now - last > fmax(STALL, taken ? SHARE_OF_AGE * (now - began) : 0); }

void schedule_on_step(void) { tick(BY_STEP, last_step = seconds_now()); }

void schedule_on_update(void) {
    double now = last_update = seconds_now();
    if (stalled(last_step, now)) tick(BY_UPDATE, now);
}

static int idle(double now) {
    return stalled(last_step, now) && stalled(last_update, now) && (taken || now - last_import > IMPORTS_SETTLE);
}

static int on_pending_call(void *unused) {
    double now = seconds_now();
    if (running && idle(now)) tick(BY_TIME, now);
    pending = 0;
    return 0;
}

void schedule_on_sample(uint32_t stack) {
    if (!running || pending) return;
    double now = seconds_now();
    if (stack == STACK_IMPORT) {
        last_import = now;
    } else if ((now >= due || counters->census_wanted) && idle(now)) {
        pending = 1;
        if (Py_AddPendingCall(on_pending_call, NULL)) pending = 0;
    }
}
