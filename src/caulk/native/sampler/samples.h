/* The table of live samples, as the allocator hooks in preload.c see it. */
#ifndef CAULK_SAMPLES_H
#define CAULK_SAMPLES_H

#include "sampler.h"

/* The default model calls malloc on a thread's first access. */
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

extern uint64_t samples_filter[FILTER_SLOTS / 64], samples_regions[REGION_SLOTS / 64];

void samples_arm(const struct observer *);
void samples_disarm(void);
void samples_clear(void);
int64_t samples_record(void *block, size_t size, enum stream stream);
void samples_forget(void *block);
void samples_map(void *start, size_t size);
int samples_unmap(void *start, size_t size); /* true if a known mapping was hit */
size_t samples_snapshot(struct sample *into);
void samples_each(void (*visit)(const struct sample *));
void samples_refused(size_t size);
const struct observer *samples_enter(void); /* takes the lock, unless it returns NULL: dormant, paused or re-entered */
void samples_fix_python_interval(double bytes);
double samples_python_interval(void);
int samples_caps_reached(void);
void samples_mark_region(const void *address); /* for good */
void samples_slow_down(double times);
void samples_restart_pace(void);
void samples_pause(int paused);
void samples_lock(void);
void samples_unlock(void);

#endif
