/* What runs while the program does: the observers of the sampler, the interception of steps and of gc.collect, and the
 * schedule that decides when to take a census. */
#ifndef CAULK_HOOKS_H
#define CAULK_HOOKS_H

#include "../base/base.h"
#include "../sampler/unwind.h"

#include <sys/stat.h>

/* env_phase.c: resets, renders and evaluations. record/census.py has the same bits. */
enum env_phase { AT_RESET = 1, AT_RENDER = 2, AT_EVALUATION = 4 };
extern struct env_phase_counts {
    int64_t resets, renders, evaluations;
} env_phase_counts;
extern struct evaluation_steps {
    int64_t of_envs, manual;
} evaluation_steps;
void env_phase_restart(void);
enum env_phase env_phase_of(PyThreadState *);
int env_phase_begin(enum env_phase); /* true if it is the outermost, and then env_phase_end must follow */
void env_phase_end(void);
int names_evaluation(const char *function, int user);
void env_phase_on_reset(void);
int env_phase_on_progress(void); /* true if this step or update is part of an evaluation */

/* env_ages.c: the step count at which each env began to step. */
void env_ages_restart(void);
void env_ages_on_reset(PyObject *env);
void env_ages_on_step(PyObject *env, int64_t steps_before);
void env_ages_on_close(PyObject *env);
int64_t env_ages_oldest(void); /* of those that stepped since the last census; if none did, as it was then */
void env_ages_on_census(void);

/* stacks.c: stacks and names, interned by content so that no code object is kept alive. */
enum { STACK_FRAMELESS, STACK_IMPORT, STACK_FIRST };
#define STACK_DEPTH 7
#define STACK_CAPACITY 65536
struct place {
    uint32_t file, function; /* names */
    int32_t line;
};
struct stack {
    /* The innermost frame, the innermost of each other package that led to it from the user's code, and then the user's
     * innermost frames. File 0 ends them. */
    struct place places[STACK_DEPTH];
    uint32_t env_phases;
};
int stacks_configure(PyObject *library_prefixes);
uint32_t stack_of_this_thread(void); /* under the sampler's lock */
uint32_t current_stack(void);        /* takes the lock; it goes on through an import, to the line that asked for it */
uint32_t stack_of_codes(PyObject *codes, PyObject *offsets); /* takes the lock */
const struct stack *stack_at(uint32_t id);
const char *name_text(uint32_t name); /* escaped for JSON */
int name_is_user_file(uint32_t name);
int is_user_file(PyObject *filename); /* takes the lock */
size_t escape_text(PyObject *text, char *into, size_t room);

/* native_stacks.c: the compiled code between a Python stack and the allocator. */
enum { NOT_UNWOUND, NATIVE_FIRST };
#define NATIVE_DEPTH 32
#define NATIVE_STACK_CAPACITY (1 << NATIVE_STACK_BITS)
void native_stacks_chase(uint32_t stack, int is_chased);
uint32_t native_stack_of_this_thread(uint32_t stack); /* under the sampler's lock; NOT_UNWOUND unless that is chased */
const struct native_frame *native_stack_at(uint32_t id, size_t *depth);

/* events.c: messages about single moments, which may be sent from inside malloc. */
void event_begin(const char *kind, uint32_t stack);
__attribute__((format(printf, 1, 2))) void event_put(const char *format, ...);
void event_put_stack(uint32_t id);
void event_send(void);
PyObject *event_from_python(PyObject *module, PyObject *arguments);

/* spikes.c: peaks that are too short for the supervisor's polling. */
void spikes_restart(void);
double spikes_live_bytes(void);
void spikes_on_allocation(const struct sample *, double live);
void spikes_before_free(const struct sample *, double live);
void spikes_on_refusal(size_t size, uint32_t stack);

/* device_samples.c: the blocks of torch's CUDA allocator. */
#define DEVICE_SAMPLE_CAPACITY 8192
#define MOST_DEVICES 64
struct device_sample {
    uintptr_t address;
    int64_t size;
    double weight; /* the bytes that this block stands for */
    uint32_t stack;
    int ordinal;
};
struct device_peak {
    int64_t bytes;
    uint32_t stack;
};
PyObject *device_samples_start(PyObject *module, PyObject *unused);
int64_t device_samples_in_use(void);                                               /* on all cards */
size_t device_samples_copy(struct device_sample *into, struct device_peak *peaks); /* takes the lock */

/* gc_calls.c: the program's calls of gc.collect. */
void gc_calls_restart(void);
void gc_calls_flush(void);
PyObject *gc_calls_watch(PyObject *module, PyObject *gc);

/* handles.c: the lines that opened descriptors, threads and segments. STACK_FRAMELESS stands for an unknown one. */
void handles_restart(void);
void handles_on_open(int fd, const char *new_segment);
void handles_on_thread(int id, uint32_t stack);
void handles_each_segment(void (*visit)(uint32_t stack, const struct stat *)); /* those that still exist */
uint32_t handles_stack_of_descriptor(int fd, const struct stat *);
uint32_t handles_stack_of_thread(int id);

/* closed.c: the envs and collectors that have been closed. */
void closed_add(PyObject *);
void closed_prune(void);
void closed_remove(PyObject *);
void closed_each(void (*visit)(PyObject *, uint32_t stack)); /* those that are alive */

/* What the schedule needs of the census, which is a layer above: module.c hands it `census_write`.
 *
 * That writes one census as JSON to `fd`. It returns NULL, or why there is none. A partial census leaves out the
 * libraries and the garbage, and is possible only while those are unchanged. *scope becomes what was written. */
enum scope { NOTHING, PARTIAL, WHOLE, EITHER };
struct device_report { /* from probe/devices.py */
    const char *json;
    long long requested; /* the bytes in use, less the allocators' rounding where that is known */
    int has_pools;
};
typedef const char *census_writer(int fd, const char *trigger, struct device_report, enum scope *scope,
                                  int within_headroom);

/* schedule.c: when a census is taken. */
void schedule_prepare(census_writer *);
void schedule_start(void);
void schedule_stop(void);
void schedule_on_sample(uint32_t stack, double now);
int schedule_is_running(void);
/* The rest return -1 if a signal handler raised in the probe's Python, which the program must then see. */
int schedule_one_off(const char *trigger);             /* a whole census now, which no trend will use */
int schedule_census_into(int fd, const char *trigger); /* a whole one, not for the supervisor; -1 on any error */
int schedule_on_step(void);
int schedule_on_update(void);
PyObject *schedule_force(PyObject *module, PyObject *arguments);
PyObject *schedule_census_if_due(PyObject *module, PyObject *unused);
PyObject *schedule_call_later(PyObject *module, PyObject *arguments);
PyObject *schedule_write_census(PyObject *module, PyObject *unused);
PyObject *schedule_call_at_steps(PyObject *module, PyObject *callback);

/* clock.c: steps, episodes, resets and updates. */
void clock_restart(void);
PyObject *clock_count_calls(PyObject *module, PyObject *arguments);
PyObject *clock_end_round(PyObject *module, PyObject *unused);
PyObject *clock_add_family(PyObject *module, PyObject *arguments);

/* nesting.c: the outermost steps and resets that are under way. */
void nesting_restart(void);
int nesting_is_inside_call(void);
int nesting_is_beside_vector_call(void);                      /* on this thread, but perhaps in another greenlet */
const void *nesting_enter(PyObject *function, int is_vector); /* returns the argument for nesting_leave */
void nesting_leave(const void *mark);

/* intercept.c: replaces the entry point of a Python function, in place. */
extern vectorcallfunc call_unintercepted;
int intercept_prepare(void);
int intercept(PyObject *function,
              vectorcallfunc interceptor); /* false if it is no function, or is intercepted already */
int is_function_type(PyTypeObject *);
PyObject *intercept_with_listener(PyObject *module, PyObject *arguments);
PyObject *intercept_type_test(PyObject *module, PyObject *test);
void intercept_undo(PyObject *function, vectorcallfunc interceptor);

/* journal.c: the hooks that an attach has put in, so that they can be taken off and put back. */
int journal_begin(void); /* -1 on an error */
void journal_note(PyObject *function, vectorcallfunc interceptor);
int journal_set_attribute(PyObject *owner, const char *name, PyObject *value); /* -1 on an error */
void journal_switch(int on);
PyObject *journal_swap(PyObject *module, PyObject *arguments);
PyObject *journal_resume(PyObject *module, PyObject *unused);
PyObject *journal_hooks_are_off(PyObject *module, PyObject *unused);

/* attach.c: comes into a running program, and leaves it. */
int attach_is_on(void);
int attach_is_look_due(double now); /* needs no GIL */
void attach_look(double now);       /* leaves if the supervisor has gone */
void attach_leave(void);            /* does nothing unless this is an attach */
PyObject *attach_begin(PyObject *module, PyObject *with_journal);
PyObject *attach_leave_now(PyObject *module, PyObject *unused);

/* leak_test.c: censuses at counts that the caller chooses. */
extern PyMethodDef leak_test_functions[];
int leak_test_on_progress(int is_step); /* -1 as for the schedule */

/* thaw.c: undoes gc.freeze() when the program asks for a full collection. */
PyObject *thawing_callback(PyObject *module, PyObject *state);

#endif
