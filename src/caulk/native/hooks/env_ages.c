/* When each env took its first step, which tells a sweep's trials apart. Guarded by the GIL.
 *
 * Envs are known by address, and none is kept alive. A reset takes a weak reference, which exposes a new env at a freed
 * one's address; a step allocates nothing. An env that is never reset is taken for the same until it is closed. */
#include "hooks.h"

#define SLOTS 512
#define NEIGHBOURS 8 /* the slots that one address may be in */
#define NEVER (-1)

static struct slot {
    PyObject *env, *reference;
    int64_t first_step, last_period; /* NEVER until it steps */
} slots[SLOTS], *latest = slots;

static int64_t period; /* between two censuses */
static int64_t oldest = INT64_MAX, oldest_before;

void env_ages_restart(void) {
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++) slot->first_step = slot->last_period = NEVER;
    oldest = INT64_MAX, oldest_before = 0;
}

static int is_alive(const struct slot *slot) {
    return slot->env && (!slot->reference || ((PyWeakReference *)slot->reference)->wr_object == slot->env);
}

static struct slot *neighbour(PyObject *env, size_t index) { return &slots[(mix((uintptr_t)env) + index) % SLOTS]; }

static struct slot *find(PyObject *env) {
    for (size_t index = 0; index < NEIGHBOURS; index++)
        if (neighbour(env, index)->env == env && is_alive(neighbour(env, index))) return neighbour(env, index);
    return NULL;
}

/* The env's slot, or else one that is free or has long been idle. NULL if envs that still step have them all: those are
 * older, so this one does not matter. */
static struct slot *find_or_add(PyObject *env) {
    struct slot *slot = find(env);
    if (slot) return slot;
    for (size_t index = 0; index < NEIGHBOURS && (!slot || is_alive(slot)); index++) {
        struct slot *other = neighbour(env, index);
        if (!slot || !is_alive(other) || other->last_period < slot->last_period) slot = other;
    }
    if (is_alive(slot) && slot->last_period != NEVER && slot->last_period >= period - 1) return NULL;
    Py_CLEAR(slot->reference);
    *slot = (struct slot){env, NULL, NEVER, NEVER};
    return slot;
}

void env_ages_on_reset(PyObject *env) {
    struct slot *slot = find_or_add(env);
    if (!slot || slot->reference || !PyType_SUPPORTS_WEAKREFS(Py_TYPE(env))) return;
    int collecting = PyGC_Disable(); /* a finalizer may step or reset another */
    if (!(slot->reference = PyWeakref_NewRef(env, NULL))) PyErr_Clear();
    if (collecting) PyGC_Enable();
}

void env_ages_on_step(PyObject *env, int64_t steps_before) {
    struct slot *slot = latest->env == env && is_alive(latest) ? latest : find_or_add(env);
    if (!slot) return;
    latest = slot;
    if (slot->first_step == NEVER) slot->first_step = steps_before;
    slot->last_period = period;
    if (slot->first_step < oldest) oldest = slot->first_step;
}

void env_ages_on_close(PyObject *env) {
    struct slot *slot = find(env);
    if (slot && !slot->reference) slot->env = NULL;
}

int64_t env_ages_oldest(void) { return oldest == INT64_MAX ? oldest_before : oldest; }

void env_ages_on_census(void) { oldest_before = env_ages_oldest(), oldest = INT64_MAX, period++; }
