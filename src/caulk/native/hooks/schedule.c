/* When to take a census: early and often, then less, by the run's age and by what a census costs.
 *
 * A census always runs on one of the program's own threads: at a step if there are steps, else at an optimizer
 * update, else from a pending call that the sampler asks for. All state is guarded by the GIL, except that the
 * sampler reads the times; a stale one only moves a census. */
#include "hooks.h"

#include <math.h>
#include <sys/mman.h>

#define SHORTEST_GAP 0.05
#define SHARE_OF_AGE 0.15
#define SETTLED_SHARE_OF_AGE 0.07   /* a leak that begins after the last census has no holder */
#define STAND_INS_SHARE_OF_AGE 0.17 /* that still leaves ten censuses after the warm-up */
#define SETTLING_GAP 1.0
#define LONGEST_GAP 60.0
#define MOST_PATIENCE 200.0 /* in the end the gap is this many times the cost */
#define AMPLE_CENSUSES 9    /* whole ones; with more, in an older run, the trends are known */
#define FINEST_SAMPLES 20.0 /* seconds; after that a leak is larger, and fewer samples a second see as much of it */
#define MOST_SLOWDOWN 4.0
#define RESTING_SLOWDOWN 32.0 /* a pool of workers then takes about as many samples as one process */
#define STALL 0.5
#define LONG_STALL 1.5
#define IMPORTS_SETTLE 0.5
#define ENDLESS_IMPORTS 10.0
#define WHOLE_GAP_IN_COMPILES 20.0
#define ANSWER_WAIT 20.0 /* for the supervisor to say how much memory is free; many workers may greet it at once */

enum trigger { BY_TIME, BY_UPDATE, BY_STEP };
static const char *const trigger_names[] = {"time", "update", "step"};

static census_writer *write_census;
static volatile int running;
static PyObject *later, *at_steps;
static struct {
    volatile double last_step, last_update, last_import, last_census;
    volatile int pending;
    enum trigger best_trigger;
    int busy, whole_is_known;
    volatile int taken;
    volatile double began; /* the first census of the best trigger */
    double whole_due, last_whole;
    int64_t steps_due;
    long long progress_left; /* steps and updates until `later` is called */
    volatile double at_steps_due;
    /* One for each trigger, so that censuses during a long compile do not use up those of the steps after it. */
    struct plan {
        volatile double due;
        double affordable; /* from then on, steps may bring a census forward */
        double whole_allowed, cheap_wait;
        int counts[2]; /* cheap attempts, and whole censuses */
        double last_costs[2];
    } plans[3];
} state;

/* For the tests of harm: a whole census at every step and update, and at sampled allocations with ever longer gaps. */
static struct {
    volatile double growth; /* of the gap; 0 while nothing is forced */
    double gap, samples_left;
} forced;

void schedule_prepare(census_writer *writer) { write_census = writer; }

void schedule_start(void) {
    memset(&state, 0, sizeof state);
    state.last_import = state.last_census = seconds_now();
    state.last_step = state.last_update = -INFINITY;
    running = 1;
}

void schedule_stop(void) { running = 0; }
int schedule_is_running(void) { return running; }

static enum scope give_up(const char *problem) {
    char message[256];
    snprintf(message, sizeof message, "problem %s", problem);
    channel_send(message, -1);
    state.whole_is_known = 0;
    return WHOLE; /* so that the next attempt waits as it would after one */
}

static enum scope write_and_send(const char *trigger, struct device_report devices, enum scope scope) {
    int fd = memory_file("caulk-census");
    if (fd < 0) return give_up("A heap snapshot was left out because no file descriptor was free.");
    const char *problem = write_census(fd, trigger, devices, &scope, 1);
    if (problem) {
        scope = give_up(problem);
    } else if (scope != NOTHING) {
        int sent = channel_send("census", fd) == 0;
        if (scope == WHOLE) state.whole_is_known = sent;
        if (!sent && errno == ECONNREFUSED) running = 0, sampler->disarm();
    }
    close(fd);
    return scope;
}

/* Gets the frameworks' own figures for their GPUs. That takes Python, so it is done just before the census. */
static PyObject *read_devices(struct device_report *devices) {
    PyObject *reader = declared("devices", "read"), *answer = reader ? guest_try(reader, NULL, 0) : NULL;
    if (answer) PyArg_ParseTuple(answer, "sLp", &devices->json, &devices->requested, &devices->has_pools);
    return answer; /* it owns the text */
}

static enum scope take(const char *trigger, enum scope scope) {
    struct device_report devices = {"[]"};
    PyObject *answer = read_devices(&devices);
    scope = PyErr_Occurred() ? NOTHING : write_and_send(trigger, devices, scope);
    Py_XDECREF(answer);
    return scope;
}

/* The thread's CPU time. Costs are measured in it, so that a busy machine does not thin out the censuses. */
static double seconds_worked(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* The monotonic clock, up to a few milliseconds behind, but cheap enough for every step. */
static double seconds_roughly(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* The gap after the nth census, in units of its cost. A verdict needs six, so those come quickly. */
static double patience(int nth, enum scope scope, double age) {
    int has_seen_enough = scope == WHOLE && nth >= AMPLE_CENSUSES && age > LONGEST_GAP / 2;
    return fmin(nth < 6 ? 1 + 0.5 * nth : (has_seen_enough ? 0.5 : 0.25) * nth * nth, MOST_PATIENCE);
}

static void plan_next(enum trigger trigger, enum scope scope, double cost, int64_t steps, int asked) {
    struct plan *plan = &state.plans[trigger];
    double now = state.last_census = seconds_now();
    /* Jitter, so that censuses do not keep landing on the same phase of a training cycle. */
    double jitter = 0.8 + 0.4 * (double)(mix((uint64_t)(1e9 * cost)) & 1023) / 1023;
    double age = now - state.began;
    double by_age = fmin(SHARE_OF_AGE * age, fmax(SETTLING_GAP, SETTLED_SHARE_OF_AGE * age));
    by_age = fmin(counters->stands_in ? STAND_INS_SHARE_OF_AGE * age : by_age, LONGEST_GAP);
    /* One census that happened to be slow must not leave a long stretch unseen. */
    double *last_cost = &plan->last_costs[scope == WHOLE];
    double usual_cost = *last_cost ? fmin(cost, 1.5 * *last_cost) : cost;
    double wait = usual_cost * patience(plan->counts[scope == WHOLE], scope, age);
    if (scope != NOTHING) *last_cost = cost;
    plan->counts[scope == WHOLE] += !asked; /* the supervisor's bursts do not thin out the censuses after them */
    if (scope == WHOLE) {
        plan->whole_allowed = now + jitter * wait, state.last_whole = now;
        /* A change in the libraries or the garbage brings one sooner, so in an older run this is only a precaution. */
        double gap = MOST_PATIENCE * cost, age_by_then = age + gap;
        state.whole_due = now + (age_by_then > LONGEST_GAP / 2 ? fmin(4 * age_by_then, 10 * gap) : gap);
    } else {
        plan->cheap_wait = wait;
    }
    double by_cost = fmax(SHORTEST_GAP, state.whole_is_known ? plan->cheap_wait : wait); /* the next may be cheap */
    plan->affordable = scope == NOTHING ? plan->whole_allowed : now + jitter * by_cost;
    plan->due = scope == NOTHING ? plan->whole_allowed : now + jitter * fmax(by_age, by_cost);
    if (trigger == BY_UPDATE) state.last_update = now;
    if (trigger == BY_STEP) {
        state.last_step = now;
        if (scope != NOTHING) state.steps_due = steps + 1 + (int64_t)(jitter * 1.5 * SHARE_OF_AGE * (double)steps);
    }
}

/* Each compile changes the libraries' memory, so each census would have to be whole, and would show only set-up. */
static int waits_for_compiles(double now) {
    return counters->is_compiling && !counters->near_limit && state.whole_is_known &&
           now - state.last_whole < WHOLE_GAP_IN_COMPILES;
}

static int tick(enum trigger trigger, double now) {
    struct plan *plan = &state.plans[trigger];
    if (trigger > state.best_trigger) { /* set-up is over: start afresh */
        state.best_trigger = trigger;
        state.taken = 0;
    }
    /* Steps age a run too: one that spent its first minute compiling is still young. */
    int64_t steps = counters->manual_steps ? counters->manual_steps : counters->steps;
    int asked = counters->census_wanted > 0;
    int by_steps = trigger == BY_STEP && steps >= state.steps_due && now >= plan->affordable;
    if (!running || state.busy || !(now >= plan->due || by_steps || asked || forced.growth)) return 0;
    if (((counters->rests && !asked) || waits_for_compiles(now)) && !forced.growth) return 0;
    if (!counters->headroom && !forced.growth && now - state.last_census < ANSWER_WAIT) return 0;
    int saved_errno = errno;
    state.busy = 1;
    now = seconds_now();
    if (asked) counters->census_wanted = 0;
    if (!state.taken++) {
        state.began = now;
        /* Imports leave the samples far apart, and a loop that allocates little would take long to close them up. */
        sampler->restart_pace(), windows_draw_gap();
    }
    double before = seconds_worked();
    int needs_whole = !state.whole_is_known || now >= state.whole_due || forced.growth;
    enum scope scope = needs_whole ? WHOLE : asked || now >= plan->whole_allowed ? EITHER : PARTIAL;
    scope = take(trigger_names[trigger], scope);
    if (scope != NOTHING) env_ages_on_census();
    double cost = seconds_worked() - before;
    plan_next(trigger, scope, cost, steps, asked);
    count_work(cost);
    counters->census_nanoseconds += (int64_t)(1e9 * (state.last_census - now));
    counters->censuses++;
    if (!running) attach_leave();
    state.busy = 0;
    errno = saved_errno;
    return PyErr_Occurred() ? -1 : 0;
}

int schedule_one_off(const char *trigger) {
    if (!running || state.busy) return 0;
    double began = seconds_now(), before = seconds_worked();
    state.busy = 1;
    take(trigger, WHOLE);
    state.busy = 0;
    count_work(seconds_worked() - before);
    counters->census_nanoseconds += (int64_t)(1e9 * (seconds_now() - began));
    if (!running) attach_leave();
    return PyErr_Occurred() ? -1 : 0;
}

int schedule_census_into(int fd, const char *trigger) {
    struct device_report devices = {"[]"};
    PyObject *answer = read_devices(&devices);
    state.whole_is_known = 0;
    const char *problem = PyErr_Occurred() ? NULL : write_census(fd, trigger, devices, &(enum scope){WHOLE}, 0);
    if (problem) PyErr_SetString(PyExc_RuntimeError, problem);
    Py_XDECREF(answer);
    return PyErr_Occurred() ? -1 : 0;
}

PyObject *schedule_write_census(PyObject *module, PyObject *unused) {
    int fd = memory_file("caulk-census"); /* some builds of Python lack os.memfd_create */
    if (fd < 0) return PyErr_SetFromErrno(PyExc_OSError);
    state.whole_is_known = 0; /* the supervisor does not get this one */
    const char *problem = write_census(fd, "asked", (struct device_report){"[]"}, &(enum scope){WHOLE}, 0);
    if (problem) close(fd);
    return problem ? PyErr_Format(PyExc_RuntimeError, "%s", problem) : PyLong_FromLong(fd);
}

/* Whether the pause since `last` is long for this run. A fixed time would not do: PPO does not step while it learns. */
static int stalled(double last, double now, double least) {
    return now - last > fmax(least, state.taken ? fmin(SHARE_OF_AGE * (now - state.began), LONGEST_GAP) : 0);
}

PyObject *schedule_call_later(PyObject *module, PyObject *arguments) {
    PyObject *callback;
    if (!PyArg_ParseTuple(arguments, "LO", &state.progress_left, &callback)) return NULL;
    Py_XSETREF(later, Py_NewRef(callback));
    Py_RETURN_NONE;
}

static int count_down(void) {
    if (!state.progress_left || --state.progress_left) return 0;
    PyObject *callback = Py_NewRef(later), *answer = guest_try(callback, NULL, 0);
    Py_DECREF(callback);
    Py_XDECREF(answer);
    return PyErr_Occurred() ? -1 : 0;
}

PyObject *schedule_call_at_steps(PyObject *module, PyObject *callback) {
    Py_XSETREF(at_steps, Py_NewRef(callback));
    Py_RETURN_NONE;
}

/* Runs the callback of `_core.call_at_steps`, if it is due. It goes on when the supervisor is gone, since the run may
 * depend on it by then. */
static int call_at_steps(double now, PyObject *is_at_a_step) {
    if (!at_steps || now < state.at_steps_due) return 0;
    state.at_steps_due = INFINITY; /* not again meanwhile, from another thread or a finalizer */
    PyObject *callback = Py_NewRef(at_steps), *wait = guest_try(callback, &is_at_a_step, 1);
    state.at_steps_due = seconds_roughly() + (wait && PyFloat_Check(wait) ? PyFloat_AS_DOUBLE(wait) : 1);
    Py_DECREF(callback);
    Py_XDECREF(wait);
    return PyErr_Occurred() ? -1 : 0;
}

static void on_progress(double now) {
    attach_look(now);
    if (running && !leak_test_is_on()) windows_on_progress(now);
}

int schedule_on_step(void) {
    double now = state.last_step = seconds_roughly();
    on_progress(now);
    return count_down() || tick(BY_STEP, now) || call_at_steps(now, Py_True) ? -1 : 0;
}

int schedule_on_update(void) {
    double now = state.last_update = seconds_now();
    on_progress(now);
    if (count_down() || (stalled(state.last_step, now, STALL) && tick(BY_UPDATE, now))) return -1;
    return now - state.last_step > STALL ? call_at_steps(now, Py_True) : 0;
}

static int idle(double now) {
    return stalled(state.last_step, now, LONG_STALL) && stalled(state.last_update, now, LONG_STALL) &&
           (now - state.last_import > IMPORTS_SETTLE || now - state.last_census > ENDLESS_IMPORTS);
}

/* A program with no steps or updates has only the sampler to wake the governor. Its import must not fall inside
 * another. */
static int is_governor_due(double now) {
    return at_steps && now >= state.at_steps_due && idle(now) && now - state.last_import > IMPORTS_SETTLE;
}

static int on_pending_call(void *unused) {
    double now = seconds_now();
    attach_look(now);
    int result = running && (forced.growth || idle(now)) ? tick(BY_TIME, now) : 0;
    if (!result && is_governor_due(now)) result = call_at_steps(now, Py_False);
    state.pending = 0;
    return result;
}

PyObject *schedule_census_if_due(PyObject *module, PyObject *unused) {
    double now = seconds_now();
    return running && idle(now) && tick(BY_TIME, now) ? NULL : Py_NewRef(Py_None);
}

PyObject *schedule_force(PyObject *module, PyObject *arguments) {
    double growth;
    if (!PyArg_ParseTuple(arguments, "d", &growth)) return NULL;
    forced.gap = forced.samples_left = 1, forced.growth = growth;
    Py_RETURN_NONE;
}

static int is_wanted_at_sample(double now) {
    if (!forced.growth) {
        int is_due = (now >= state.plans[BY_TIME].due && !counters->rests) || counters->census_wanted > 0;
        return is_due && idle(now);
    }
    if (--forced.samples_left > 0) return 0;
    forced.samples_left = forced.gap *= forced.growth;
    return 1;
}

/* How many times fewer samples a second are enough by now. */
static double sampling_slowdown(double now) {
    if (counters->rests || counters->stands_in) return RESTING_SLOWDOWN;
    return state.taken ? fmin(fmax((now - state.began) / FINEST_SAMPLES, 1), MOST_SLOWDOWN) : 1;
}

void schedule_on_sample(uint32_t stack, double now) {
    if (!running || state.pending) return;
    sampler->slow_down(sampling_slowdown(now));
    if (stack == STACK_IMPORT) {
        state.last_import = now, counters->import_nanoseconds = (int64_t)(1e9 * now);
    } else if (is_wanted_at_sample(now) || is_governor_due(now) || attach_is_look_due(now)) {
        state.pending = 1;
        if (Py_AddPendingCall(on_pending_call, NULL)) state.pending = 0;
    }
}
