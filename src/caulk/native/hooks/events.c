/* Tells the supervisor of something as it happens, as one line of JSON. This may run inside malloc or free, so it
 * allocates nothing. The buffer is guarded by the sampler's lock, which is held from event_begin to event_send. */
#include "hooks.h"

#include <pthread.h>
#include <stdarg.h>

static char message[60000]; /* supervisor/inbox.py reads 64 kB */
static size_t used;

void event_put(const char *format, ...) {
    if (used >= sizeof message) return;
    va_list arguments;
    va_start(arguments, format);
    used += (size_t)vsnprintf(message + used, sizeof message - used, format, arguments);
    va_end(arguments);
}

void event_put_stack(uint32_t id) {
    const struct place *places = stack_at(id)->places;
    event_put("[");
    for (int depth = 0; depth < STACK_DEPTH && places[depth].file; depth++)
        event_put("%s[\"%s\",%d,\"%s\",%d]", depth ? "," : "", name_text(places[depth].file), places[depth].line,
                  name_text(places[depth].function), name_is_user_file(places[depth].file));
    event_put("]");
}

void event_begin(const char *kind, uint32_t stack) {
    sampler->lock();
    used = 0;
    event_put("event {\"kind\":\"%s\",\"microseconds\":%" PRId64 ",\"stack\":", kind, (int64_t)(1e6 * seconds_now()));
    event_put_stack(stack);
}

void event_send(void) {
    int saved_errno = errno, cancellation;
    event_put("}");
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation); /* malloc is no cancellation point */
    if (used < sizeof message) channel_send(message, -1);
    pthread_setcancelstate(cancellation, NULL);
    sampler->unlock();
    errno = saved_errno;
}

PyObject *event_from_python(PyObject *module, PyObject *arguments) {
    const char *kind, *facts;
    unsigned stack;
    if (!PyArg_ParseTuple(arguments, "sIs", &kind, &stack, &facts)) return NULL;
    if ((schedule_is_running() || leak_test_is_on()) && stack < STACK_CAPACITY) {
        event_begin(kind, stack);
        event_put(",\"facts\":%s", facts);
        event_send();
    }
    Py_RETURN_NONE;
}
