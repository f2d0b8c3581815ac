/* The lowest layer of the extension module: CPython's private layout, the way to the supervisor, and the way back into
 * the probe's Python.
 *
 * The layers are base/, sampler/, hooks/, census/ and module.c. Each has one header, and uses only those before it. */
#ifndef CAULK_BASE_H
#define CAULK_BASE_H

#include "cpython.h"

/* channel.c: a page of counters shared with the supervisor, and messages to it. supervisor/counters.py has the same
 * layout. */
struct counters {
    /* Written by the probe. */
    int64_t steps, vector_steps, manual_steps, episodes, resets, updates;
    int64_t driven; /* another process counts these steps too */
    int64_t censuses, census_nanoseconds;
    int64_t work_nanoseconds;   /* of the CPU, for censuses, samples and readers of steps */
    int64_t allocations;        /* an estimate, from the samples */
    int64_t out_of_descriptors; /* which leaves none for a message */
    int64_t import_nanoseconds; /* on the monotonic clock: the last sample that was taken in an import */
    int64_t ledger_wanted, caps;
    /* Written by the supervisor. */
    int64_t census_wanted, near_limit;     /* the first is -1 when an attach is over */
    int64_t headroom;                      /* of the whole run; 0 until the supervisor has answered */
    int64_t headroom_share, resident_then; /* ours in millionths, and our size when it was measured */
    int64_t rests;                         /* so it takes only the censuses that are wanted */
    int64_t stands_in;                     /* for resting workers, and is as flat as they: it takes fewer censuses */
    int64_t is_compiling;                  /* functions for the first time, which is set-up */
    char ledger[2048];                     /* with a checksum, since it may be read while it is written */
};
extern volatile struct counters *counters;
int channel_open(const char *address); /* an empty address: there is no supervisor */
int channel_introduce(void);
void channel_close(void);
int channel_send_to(const char *address, const char *message); /* to a supervisor that need not be ours */
int channel_send(const char *message, int fd);                 /* -1 with ECONNREFUSED when the supervisor is gone */
int memory_file(const char *name);                             /* memfd_create, which glibc has only from 2.27 */
double seconds_now(void);
void cap_reached(int caps);      /* needs no lock */
void count_work(double seconds); /* likewise */
void count_brief_work(double seconds_by_the_clock);

/* leak_test_log.c: the file that gets a copy of each message during a leak test. */
int leak_test_log_open(int fd);  /* -1 with errno set */
void leak_test_log_detach(void); /* under the sampler's lock; the descriptor stays open */
int leak_test_is_on(void);
int leak_test_began_here(void);               /* false in a forked child */
int leak_test_log_fd(void);                   /* -1 if there is no log that this process may write */
int leak_test_log_write(const char *message); /* as one line; -1 on failure */

/* declared.c: the tables that probe/libraries declares. */
int declared_prepare(PyObject *module);                 /* adds `tables` to the module */
PyObject *declared(const char *table, const char *key); /* borrowed, or NULL */
PyObject *declared_table(const char *table);            /* likewise */

/* guest.c: every call of the probe's Python from C goes through one of these two. */
PyObject *guest_call(PyObject *callable, PyObject *const *arguments, size_t count);
/* On an error of the probe's own it tells the supervisor, and returns NULL with no error set. */
PyObject *guest_try(PyObject *callable, PyObject *const *arguments, size_t count);
PyObject *guest_is_programs_error(PyObject *module, PyObject *error);

/* redirect.c: sends a loaded library's calls of an imported function to `replacement`. False if it cannot. */
int redirect_calls(const char *library, const char *symbol, void *replacement, void **original);

/* smaps.c. A pid of 0 is this process's. */
struct mapping {
    uintptr_t start, end;
    int64_t resident, anonymous;
    int is_shared_memory, is_file, is_inaccessible;
};
int open_in_proc(int pid, const char *file);
int smaps_each(int pid, void (*visit)(const struct mapping *, void *), void *context); /* returns how many */

/* rss.c */
int64_t process_bytes(int pid);
int64_t process_bytes_cheaply(void); /* under the sampler's lock; its figure for files may be a moment old */

/* malloc_figures.c: in bytes, and -1 under another allocator. */
struct malloc_figures {
    int64_t in_use, unused;
};
struct malloc_figures malloc_figures(void);

#endif
