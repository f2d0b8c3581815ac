/* Comes into a program that is already running, and leaves it again.
 *
 * The probe's Python runs on a short-lived thread while the main thread waits. Python handles signals on the main
 * thread only, so none of the program's handlers can run or raise inside our imports, and neither can its tracer or its
 * finalizers. Leaving is all in C, and there is one way to it: the supervisor no longer answers, whether it has
 * finished or was killed. Guarded by the GIL, except that the sampler reads the times. */
#include "hooks.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>

#define LOOK_GAP 0.5 /* seconds between two questions whether the supervisor is there */
#define SHORTEST_LOOK_GAP 0.005
#define SCAN_GAP 1.0 /* at the least, between two searches for libraries and calls that are new */
#define SCAN_PATIENCE 500
#define LONGEST_WAIT 3 /* seconds, for our thread, which may need a lock that the main thread has */
#define THREAD_STACK (4 << 20)
#define SCRIPT "/../boot/attached.py"

static volatile int is_attached;
static volatile double last_look;
static double scan_due;
static int is_entering, has_journal, was_collecting;
static char address[100];

static void scan(void) {
    PyThreadState *thread = PyEval_SaveThread();
    double began = seconds_now();
    late_hooks_scan();
    double now = seconds_now();
    PyEval_RestoreThread(thread);
    scan_due = now + Py_MIN(Py_MAX(SCAN_GAP, SCAN_PATIENCE * (now - began)), 5 * SCAN_GAP);
}

PyObject *attach_begin(PyObject *module, PyObject *with_journal) {
    if (!sampler || schedule_is_running()) return PyErr_Format(PyExc_RuntimeError, "caulk cannot be started now");
    if ((has_journal = with_journal == Py_True) && journal_begin()) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    late_hooks_prepare();
    PyEval_RestoreThread(thread);
    last_look = seconds_now(), is_attached = 1;
    late_hooks_want(1);
    scan();
    Py_RETURN_NONE;
}

static void leave(void) {
    PyObject *type, *error, *traceback;
    int saved_errno = errno;
    PyErr_Fetch(&type, &error, &traceback);
    is_attached = 0;
    schedule_stop();
    sampler->disarm();
    if (has_journal) journal_switch(0), pyalloc_unhook();
    sampler->clear(); /* their frees will not be seen */
    channel_close();
    late_hooks_want(0);
    scan(); /* last, since other threads run meanwhile */
    PyErr_Restore(type, error, traceback);
    errno = saved_errno;
}

void attach_leave(void) {
    if (is_attached && !is_entering) leave();
}

PyObject *attach_leave_now(PyObject *module, PyObject *unused) {
    attach_leave();
    Py_RETURN_NONE;
}

int attach_is_on(void) { return is_attached; }

static int supervisor_has_gone(void) { return channel_send("here", -1) && errno == ECONNREFUSED; }

/* A supervisor that is about to go says so, and is then missed at once. */
int attach_is_look_due(double now) {
    return is_attached && now - last_look > (counters->census_wanted < 0 ? SHORTEST_LOOK_GAP : LOOK_GAP);
}

void attach_look(double now) {
    if (!attach_is_look_due(now) || is_entering) return;
    int saved_errno = errno;
    last_look = now;
    if (supervisor_has_gone()) leave();
    else if (now >= scan_due) scan();
    errno = saved_errno;
}

/* Runs boot/attached.py, and returns what its `enter` does: None, or a message for the supervisor. */
static PyObject *run_script(void) {
    Dl_info own;
    char path[PATH_MAX];
    const char *slash = dladdr(address, &own) ? strrchr(own.dli_fname, '/') : NULL;
    if (!slash) return PyErr_Format(PyExc_OSError, "caulk's folder is not known");
    snprintf(path, sizeof path, "%.*s" SCRIPT, (int)(slash - own.dli_fname), own.dli_fname);
    FILE *file = fopen(path, "re");
    if (!file) return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *names =
        Py_BuildValue("{sssN}", "__name__", "caulk.boot.attached", "__file__", PyUnicode_DecodeFSDefault(path));
    PyObject *ran = names ? PyRun_FileExFlags(file, path, Py_file_input, names, names, 0, NULL) : NULL;
    fclose(file);
    PyObject *answer = ran ? PyObject_CallFunction(PyDict_GetItemString(names, "enter"), "s", address) : NULL;
    Py_XDECREF(ran);
    if (names) PyDict_Clear(names); /* its functions would keep it in a cycle */
    Py_XDECREF(names);
    return answer;
}

static int stop_at_once(struct dl_phdr_info *object, size_t size, void *unused) { return 1; }

/* The main thread may have been interrupted in a callback from the loader, as threadpoolctl's is, and so have one of
 * its two locks. Our imports would wait for that with the GIL, which it needs to go on. */
static void wait_for_loader(void) {
    Dl_info unused;
    dladdr(address, &unused);
    dl_iterate_phdr(stop_at_once, NULL);
}

static void *enter(void *unused) {
    wait_for_loader();
    PyGILState_STATE state = PyGILState_Ensure();
    char message[PATH_MAX] = "";
    PyObject *answer = run_script();
    const char *text = answer && answer != Py_None ? PyUnicode_AsUTF8(answer) : NULL;
    if (text) snprintf(message, sizeof message, "%s", text);
    if (PyErr_Occurred())
        snprintf(message, sizeof message, "declined failed %s", ((PyTypeObject *)PyErr_Occurred())->tp_name);
    PyErr_Clear();
    Py_XDECREF(answer);
    if (is_attached && (*message || !schedule_is_running())) leave();
    if (*message) channel_send_to(address, message);
    is_entering = 0;
    PyGILState_Release(state);
    return NULL;
}

static int start_thread(pthread_t *thread) {
    sigset_t all, before;
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes)) return -1;
    pthread_attr_setstacksize(&attributes, THREAD_STACK);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* the new thread inherits it */
    int error = pthread_create(thread, &attributes, enter, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

static void restore_collector(void) {
    if (was_collecting) PyGC_Enable();
    was_collecting = 0;
}

/* Another thread may fork while ours is at work. */
static void forget_in_child(void) {
    is_entering = 0;
    if (was_collecting && PyGILState_GetThisThreadState() && PyGILState_Check()) restore_collector();
}

static void enter_and_wait(void) {
    static int registered;
    if (!registered++) pthread_atfork(NULL, NULL, forget_in_child);
    pthread_t thread;
    is_entering = 1, was_collecting = PyGC_Disable();
    if (start_thread(&thread)) {
        is_entering = 0;
        channel_send_to(address, "declined failed no thread can be started");
    } else {
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec += LONGEST_WAIT;
        PyThreadState *main_thread = PyEval_SaveThread();
        if (pthread_timedjoin_np(thread, NULL, &deadline)) pthread_detach(thread);
        PyEval_RestoreThread(main_thread);
    }
    restore_collector();
}

/* The way in: workflows/attach has the main thread call this between two bytecodes. It sets no error. */
__attribute__((visibility("default"))) void caulk_attach(const char *supervisor) {
    if (!Py_IsInitialized()) return;
    int saved_errno = errno;
    PyGILState_STATE state = PyGILState_Ensure();
    char asking[sizeof address];
    snprintf(asking, sizeof asking, "%s", supervisor);
    if (is_attached && !is_entering && supervisor_has_gone()) leave();
    if (is_entering || (is_attached && !strcmp(asking, address))) {
        /* It has been asked twice. */
    } else if (schedule_is_running() || leak_test_is_on()) {
        channel_send_to(asking, "declined probed");
    } else if (!channel_send_to(asking, "here")) {
        strcpy(address, asking);
        enter_and_wait();
    }
    PyGILState_Release(state);
    errno = saved_errno;
}
