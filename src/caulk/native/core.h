/* What the parts of the extension module share, apart from the census's own state (census.h). */
#ifndef CAULK_CORE_H
#define CAULK_CORE_H

#include "cpython.h"
#include "sampler.h"

extern const struct sampler *sampler;

/* link.c: a page of counters shared with the supervisor, and messages to it. supervisor/counters.py has the same
 * layout. */
struct counters {
    /* Written by the probe. */
    int64_t steps, vector_steps, manual_steps, episodes, resets, updates;
    int64_t driven; /* another process counts these steps too */
    int64_t censuses, census_nanoseconds;
    int64_t out_of_descriptors; /* which leaves none for a message */
    int64_t ledger_wanted, caps;
    /* Written by the supervisor. */
    int64_t census_wanted, near_limit;
    int64_t headroom;                      /* of the whole run; 0 until the supervisor has answered */
    int64_t headroom_share, resident_then; /* ours in millionths, and our size when it was measured */
    char ledger[2048];                     /* with a checksum, since it may be read while it is written */
};
extern volatile struct counters *counters;
int link_open(const char *address); /* an empty address: there is no supervisor */
int link_introduce(void);
int link_send(const char *message, int fd); /* -1 with ECONNREFUSED when the supervisor is gone */
double seconds_now(void);
void cap_reached(int caps); /* needs no lock */

/* occasions.c. record/census.py has the same bits. */
enum occasion { AT_RESET = 1, AT_RENDER = 2, AT_EVALUATION = 4 };
extern struct occasion_counts {
    int64_t resets, renders, evaluations;
} occasion_counts;
void occasions_restart(void);
enum occasion occasion_of(PyThreadState *);
int occasion_begin(enum occasion); /* true if it is the outermost, and then occasion_end must follow */
void occasion_end(void);
int names_evaluation(const char *function, int user);
void occasions_on_reset(void);
void occasions_on_progress(void);

/* stacks.c: stacks and names, interned by content so that no code object is kept alive. */
enum { STACK_FRAMELESS, STACK_IMPORT, STACK_FIRST };
#define STACK_DEPTH 4
#define STACK_CAPACITY 65536
struct place {
    uint32_t file, function; /* names */
    int32_t line;
};
struct stack {
    struct place places[STACK_DEPTH]; /* the innermost frame, then the user's innermost frames; file 0 ends them */
    uint32_t occasions;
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

/* events.c */
void event_begin(const char *kind, uint32_t stack);
__attribute__((format(printf, 1, 2))) void event_put(const char *format, ...);
void event_put_stack(uint32_t id);
void event_send(void);
PyObject *event_from_python(PyObject *module, PyObject *arguments);

/* peaks.c */
void peaks_restart(void);
double peaks_live_bytes(void);
void peaks_on_allocation(const struct sample *, double live);
void peaks_before_free(const struct sample *, double live);
void peaks_on_refusal(size_t size, uint32_t stack);

/* cleanup.c */
void cleanup_restart(void);
void cleanup_flush(void);
PyObject *cleanup_watch(PyObject *module, PyObject *gc);

/* handles.c */
void handles_restart(void);
void handles_on_open(int fd, const char *new_segment);
void handles_on_thread(int id, uint32_t stack);

/* closed.c */
void closed_add(PyObject *);
void closed_prune(void);
void closed_remove(PyObject *);

/* pages.c */
int64_t resident_in_status(const char *text); /* of /proc/self/status */

/* pyalloc.c: samples of Python's small objects. */
void pyalloc_hook(void);
int pyalloc_is_hooked(void);
void pyalloc_sample_soon(void);
int64_t pyalloc_arena_growth(void);

/* schedule.c: when a census is taken. */
void schedule_start(void);
void schedule_stop(void);
void schedule_on_sample(uint32_t stack);
int schedule_is_running(void);
/* The rest return -1 if a signal handler raised in the probe's Python, which the program must then see. */
int schedule_aside(const char *trigger);               /* a whole census now, which no trend will use */
int schedule_census_into(int fd, const char *trigger); /* a whole one, not for the supervisor; -1 on any error */
int schedule_on_step(void);
int schedule_on_update(void);
PyObject *schedule_force(PyObject *module, PyObject *arguments);
PyObject *schedule_pulse(PyObject *module, PyObject *unused);
PyObject *schedule_call_later(PyObject *module, PyObject *arguments);
PyObject *schedule_write_census(PyObject *module, PyObject *unused);
PyObject *schedule_call_at_steps(PyObject *module, PyObject *callback);

/* clock.c: steps, episodes, resets and updates. */
void clock_restart(void);
PyObject *clock_count_calls(PyObject *module, PyObject *arguments);
PyObject *clock_add_family(PyObject *module, PyObject *arguments);

/* nesting.c: the outermost steps and resets that are under way. */
void nesting_restart(void);
int nesting_is_inside_call(void);
int nesting_is_beside_vector_call(void);                      /* on this thread, but perhaps in another greenlet */
const void *nesting_enter(PyObject *function, int is_vector); /* returns the argument for nesting_leave */
void nesting_leave(const void *mark);

/* intercept.c */
extern vectorcallfunc call_unintercepted;
int intercept_prepare(void);
int intercept(PyObject *function,
              vectorcallfunc interceptor); /* false if it is no function, or is intercepted already */
int is_function_type(PyTypeObject *);
PyObject *intercept_with_listener(PyObject *module, PyObject *arguments);
PyObject *intercept_type_test(PyObject *module, PyObject *test);

/* guest.c: every call of the probe's Python from C goes through one of these two. */
PyObject *guest_call(PyObject *callable, PyObject *const *arguments, size_t count);
/* On an error of the probe's own it tells the supervisor, and returns NULL with no error set. */
PyObject *guest_try(PyObject *callable, PyObject *const *arguments, size_t count);
PyObject *guest_is_programs_error(PyObject *module, PyObject *error);

/* trial.c */
extern PyMethodDef trial_functions[];
int trial_is_on(void);
int trial_note(const char *message);
int trial_on_pulse(int is_step); /* -1 as for the schedule */

/* thaw.c */
PyObject *thawing_callback(PyObject *module, PyObject *state);

/* tensors.c, peek.c */
PyObject *tensors_set_layout(PyObject *module, PyObject *packed);
PyObject *tensors_read_flags(PyObject *module, PyObject *object);
PyObject *peek_from_python(PyObject *module, PyObject *arguments);

/* stored.c */
PyObject *address_of(PyObject *module, PyObject *exporter);

/* seek.c */
PyObject *seek(PyObject *module, PyObject *arguments);

/* module.c: the tables that probe/libraries declares. */
PyObject *declared(const char *table, const char *key); /* borrowed, or NULL */
PyObject *declared_table(const char *table);            /* likewise */

/* census.c: writes one census as JSON to `fd`. Returns NULL, or why there is none. A partial census leaves out the
 * libraries and the garbage, and is possible only while those are unchanged. *scope becomes what was written. */
enum scope { NOTHING, PARTIAL, WHOLE, EITHER };
struct device_report { /* from probe/devices.py */
    const char *json;
    long long in_use;
    int wants_addresses;
};
const char *census_write(int fd, const char *trigger, struct device_report, enum scope *scope, int within_headroom);

#endif
