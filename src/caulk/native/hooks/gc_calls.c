/* Stands in for gc.collect, and keeps account of each call site: calls, time, and the bytes that the calls freed.
 * gc.callbacks would not do, as it cannot tell a call from the collector's own work. Guarded by the GIL. */
#include "hooks.h"

#define MOST_SITES 64
#define TELL_GAP 0.5
#define WORTH_A_CENSUS 128000 /* bytes freed by a call */
#define MOST_CENSUSES 6

static PyObject *original;
static struct site {
    uint32_t stack;
    int64_t calls, told_calls, census_after;
    double seconds, freed, last_freed, told_at;
} sites[MOST_SITES];
static int site_count, censuses;

void gc_calls_restart(void) { site_count = censuses = 0; }

static void tell(struct site *site) {
    site->told_calls = site->calls, site->told_at = seconds_now();
    event_begin("collect", site->stack);
    event_put(",\"facts\":{\"calls\":%" PRId64 ",\"microseconds\":%" PRId64 ",\"bytes\":%" PRId64 "}", site->calls,
              (int64_t)(1e6 * site->seconds), (int64_t)site->freed);
    event_send();
}

void gc_calls_flush(void) {
    for (int index = 0; index < site_count; index++)
        if (sites[index].calls > sites[index].told_calls) tell(&sites[index]);
}

static struct site *this_site(void) {
    uint32_t stack = current_stack();
    for (int index = 0; index < site_count; index++)
        if (sites[index].stack == stack) return &sites[index];
    if (site_count == MOST_SITES) return NULL;
    sites[site_count] = (struct site){stack, .census_after = 2}; /* the first call frees what the imports left */
    return &sites[site_count++];
}

static double live_bytes(void) { return spikes_live_bytes() + (double)device_samples_in_use(); }

static PyObject *collect(PyObject *module, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    struct site *site = schedule_is_running() ? this_site() : NULL;
    if (!site) return PyObject_Vectorcall(original, arguments, (size_t)count, keywords);
    /* Only just before a call can the garbage that it frees be seen. */
    if (site->last_freed >= WORTH_A_CENSUS && site->calls >= site->census_after && censuses < MOST_CENSUSES) {
        site->census_after = 16 * site->calls, censuses++;
        if (schedule_one_off("collect")) return NULL;
    }
    double began = seconds_now(), before = live_bytes();
    PyObject *result = PyObject_Vectorcall(original, arguments, (size_t)count, keywords);
    double now = seconds_now();
    site->calls++;
    site->seconds += now - began;
    site->freed += site->last_freed = Py_MAX(before - live_bytes(), 0);
    if (now - site->told_at >= TELL_GAP) tell(site);
    return result;
}

PyObject *gc_calls_watch(PyObject *module, PyObject *gc) {
    static PyMethodDef method = {"collect", (PyCFunction)(void (*)(void))collect, METH_FASTCALL | METH_KEYWORDS, NULL};
    PyObject *found = original ? NULL : PyObject_GetAttrString(gc, "collect");
    if (!found || !PyCFunction_Check(found)) {
        Py_XDECREF(found);
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    }
    original = found;
    method.ml_doc = ((PyCFunctionObject *)found)->m_ml->ml_doc;
    PyObject *ours = PyCFunction_NewEx(&method, gc, ((PyCFunctionObject *)found)->m_module);
    int failed =
        !ours || PyModule_AddObjectRef(module, "plain_collect", found) || journal_set_attribute(gc, "collect", ours);
    Py_XDECREF(ours);
    return failed ? NULL : Py_NewRef(Py_None);
}
