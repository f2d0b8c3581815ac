/* caulk.native._core: the functions that the probe calls. _core.pyi describes them. */
#include "census/census.h"

static double sample_began; /* under the sampler's lock */

static uint32_t on_sample(void) {
    sample_began = seconds_now();
    uint32_t stack = stack_of_this_thread();
    schedule_on_sample(stack, sample_began);
    windows_on_sample(sample_began);
    return stack;
}

/* Counts what the sample has cost, and the allocations that it stands for: each of those will pass through a hook. */
static void on_allocation(const struct sample *sample, double live) {
    count_brief_work(sample->born - sample_began);
    counters->allocations += (int64_t)(sample->weight / (double)sample->size + 0.5);
    windows_count(sample, 1);
    spikes_on_allocation(sample, live);
}

static void before_free(const struct sample *sample, double live_after) {
    windows_count(sample, -1);
    spikes_before_free(sample, live_after);
}

static const struct observer observer = {
    on_sample,
    on_allocation,
    before_free,
    spikes_on_refusal,
    handles_on_open,
    handles_on_thread,
    native_stack_of_this_thread,
};

static PyObject *load(PyObject *module, PyObject *arguments) {
    PyObject *library, *prefixes;
    if (sampler) Py_RETURN_NONE;
    if (!PyArg_ParseTuple(arguments, "O&O!", PyUnicode_FSConverter, &library, &PyTuple_Type, &prefixes)) return NULL;
    const struct sampler *found = sampler_find(PyBytes_AS_STRING(library));
    Py_DECREF(library);
    if (!found) return PyErr_Format(PyExc_OSError, "cannot load caulk's C library");
    if (stacks_configure(prefixes)) return NULL;
    sampler = found;
    Py_RETURN_NONE;
}

static void restart_counts(void) {
    clock_restart(), env_phase_restart(), spikes_restart(), gc_calls_restart(), handles_restart();
    windows_end_stretch();
}

static PyObject *start(PyObject *module, PyObject *name) {
    const char *address = PyUnicode_AsUTF8(name);
    if (!address) return NULL;
    if (!sampler || schedule_is_running()) return PyErr_Format(PyExc_RuntimeError, "caulk cannot be started now");
    if (channel_open(address) || (*address && channel_introduce())) return PyErr_SetFromErrno(PyExc_OSError);
    restart_counts();
    if (late_hooks_are_on()) chase_restart();
    if (*address) schedule_start();
    sampler->arm(&observer, (const void *)PyType_Type.tp_call);
    /* A leak test has no address, and counts its bytes exactly. */
    pyalloc_hook(*address && !late_hooks_are_on() && !sampler->sees_malloc());
    Py_RETURN_NONE;
}

static PyObject *flush(PyObject *module, PyObject *unused) {
    gc_calls_flush();
    channel_send("flush", -1);
    Py_RETURN_NONE;
}

static PyObject *start_afresh(PyObject *module, PyObject *unused) {
    schedule_start();
    return flush(module, NULL);
}

static PyObject *stop(PyObject *module, PyObject *unused) {
    if (schedule_is_running()) gc_calls_flush();
    schedule_stop();
    if (sampler) sampler->disarm();
    attach_leave();
    Py_RETURN_NONE;
}

static PyObject *restart_in_child(PyObject *module, PyObject *unused) {
    restart_counts();
    if (!schedule_is_running() || channel_introduce()) return stop(module, NULL);
    schedule_start();
    event_begin("forked", current_stack());
    event_send();
    Py_RETURN_NONE;
}

static PyObject *tell(PyObject *module, PyObject *message) {
    const char *text = PyUnicode_AsUTF8(message);
    if (!text) return NULL;
    channel_send(text, -1);
    Py_RETURN_NONE;
}

static PyObject *one_off_census(PyObject *module, PyObject *trigger) {
    const char *text = PyUnicode_AsUTF8(trigger);
    return !text || schedule_one_off(text) ? NULL : Py_NewRef(Py_None);
}

static PyObject *is_running(PyObject *module, PyObject *unused) { return PyBool_FromLong(schedule_is_running()); }

static PyObject *stack_number(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(sampler ? (long)current_stack() : STACK_FRAMELESS);
}

static PyObject *stack_number_of(PyObject *module, PyObject *arguments) {
    PyObject *codes, *offsets;
    if (!PyArg_ParseTuple(arguments, "OO", &codes, &offsets)) return NULL;
    return PyLong_FromLong(sampler ? (long)stack_of_codes(codes, offsets) : STACK_FRAMELESS);
}

static PyObject *out_of_descriptors(PyObject *module, PyObject *unused) {
    counters->out_of_descriptors = 1;
    Py_RETURN_NONE;
}

static PyObject *is_users(PyObject *module, PyObject *file) {
    return PyBool_FromLong(sampler && PyUnicode_Check(file) && is_user_file(file));
}

/* Copies the variables of the innermost running function of that name. frame.f_locals would leave a snapshot of them on
 * the frame, and keep them alive. */
static PyObject *locals_of(PyObject *module, PyObject *function) {
    frame *found = frame_innermost(PyThreadState_Get());
    while (found && PyUnicode_Compare(frame_code(found)->co_name, function) && !PyErr_Occurred())
        found = frame_caller(found);
    PyObject *locals = PyErr_Occurred() ? NULL : PyDict_New();
    for (int slot = 0; locals && found && slot < code_slot_count(frame_code(found)); slot++) {
        PyObject *value = frame_slot(found, slot);
        if (value && PyCell_Check(value)) value = PyCell_GET(value);
        if (value && PyDict_SetItem(locals, code_slot_name(frame_code(found), slot), value)) Py_CLEAR(locals);
    }
    return locals;
}

static PyObject *is_attached(PyObject *module, PyObject *unused) { return PyBool_FromLong(attach_is_on()); }

/* A program may act on the answer, and an attach must not change what it does. */
static PyObject *near_limit(PyObject *module, PyObject *unused) {
    return PyBool_FromLong(counters->near_limit && !attach_is_on());
}

static PyObject *ledger(PyObject *module, PyObject *unused) {
    counters->ledger_wanted = 1;
    const char *text = (const char *)counters->ledger;
    return PyBytes_FromStringAndSize(text, (Py_ssize_t)strnlen(text, sizeof counters->ledger));
}

static PyMethodDef functions[] = {
    {"load", load, METH_VARARGS, NULL},
    {"start", start, METH_O, NULL},
    {"start_afresh", start_afresh, METH_NOARGS, NULL},
    {"flush", flush, METH_NOARGS, NULL},
    {"thawing_callback", thawing_callback, METH_O, NULL},
    {"address_of", address_of, METH_O, NULL},
    {"find_retainers", find_retainers, METH_VARARGS, NULL},
    {"write_census", schedule_write_census, METH_NOARGS, NULL},
    {"stop", stop, METH_NOARGS, NULL},
    {"begin_attach", attach_begin, METH_O, NULL},
    {"is_attached", is_attached, METH_NOARGS, NULL},
    {"leave", attach_leave_now, METH_NOARGS, NULL},
    {"swap", journal_swap, METH_VARARGS, NULL},
    {"resume_hooks", journal_resume, METH_NOARGS, NULL},
    {"hooks_are_off", journal_hooks_are_off, METH_NOARGS, NULL},
    {"restart_in_child", restart_in_child, METH_NOARGS, NULL},
    {"tell", tell, METH_O, NULL},
    {"event", event_from_python, METH_VARARGS, NULL},
    {"one_off_census", one_off_census, METH_O, NULL},
    {"is_running", is_running, METH_NOARGS, NULL},
    {"call_at_steps", schedule_call_at_steps, METH_O, NULL},
    {"census_if_due", schedule_census_if_due, METH_NOARGS, NULL},
    {"call_later", schedule_call_later, METH_VARARGS, NULL},
    {"is_user_file", is_users, METH_O, NULL},
    {"stack_number", stack_number, METH_NOARGS, NULL},
    {"stack_number_of", stack_number_of, METH_VARARGS, NULL},
    {"out_of_descriptors", out_of_descriptors, METH_NOARGS, NULL},
    {"locals_of", locals_of, METH_O, NULL},
    {"watch_collections", gc_calls_watch, METH_O, NULL},
    {"near_limit", near_limit, METH_NOARGS, NULL},
    {"ledger", ledger, METH_NOARGS, NULL},
    {"set_torch_layout", tensors_set_layout, METH_O, NULL},
    {"sample_device_blocks", device_samples_start, METH_NOARGS, NULL},
    {"read_flags", tensors_read_flags, METH_O, NULL},
    {"peek", peek_from_python, METH_VARARGS, NULL},
    {"count_calls", clock_count_calls, METH_VARARGS, NULL},
    {"end_round", clock_end_round, METH_NOARGS, NULL},
    {"add_family", clock_add_family, METH_VARARGS, NULL},
    {"with_listener", intercept_with_listener, METH_VARARGS, NULL},
    {"mend_type_test", intercept_type_test, METH_O, NULL},
    {"is_programs_error", guest_is_programs_error, METH_O, NULL},
    {"force_censuses", schedule_force, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "caulk.native._core", .m_size = -1,
                                        .m_methods = functions};

PyMODINIT_FUNC PyInit__core(void) {
    PyObject *module = PyModule_Create(&definition);
    if (!module) return NULL;
    schedule_prepare(census_write);
    if (declared_prepare(module) || intercept_prepare() || PyModule_AddFunctions(module, leak_test_functions))
        Py_CLEAR(module);
    return module;
}
