/* Whether the program is in a reset, a render or an evaluation, and how many of each there have been. Guarded by the
 * GIL, except that the sampler reads the occasion of its own thread. */
#include "hooks.h"

struct occasion_counts occasion_counts;

static PyThreadState *volatile owner; /* one thread at a time, which spares the sampler thread-local storage */
static volatile enum occasion current;
static PyCodeObject *evaluation; /* only compared, never followed */

void occasions_restart(void) {
    occasion_counts = (struct occasion_counts){0};
    owner = NULL, evaluation = NULL;
}

enum occasion occasion_of(PyThreadState *thread) { return thread == owner ? current : 0; }

int occasion_begin(enum occasion occasion) {
    if (owner) return 0;
    current = occasion, owner = PyThreadState_Get();
    ++*(occasion == AT_RESET ? &occasion_counts.resets : &occasion_counts.renders);
    return 1;
}

void occasion_end(void) { owner = NULL; }

/* evaluate(), run_eval() or Stable-Baselines3's evaluate_policy(), but not train_and_evaluate() or JAX's eval_jaxpr().
 */
int names_evaluation(const char *function, int user) {
    const char *word = strstr(function, "eval");
    if (!word || (word > function && word[-1] != '_') || strstr(function, "train")) return 0;
    return user ? !word[4] || word[4] == '_' || word[4] == 'u' : !strcmp(function, "evaluate_policy");
}

/* An evaluation begins with a reset, and has ended once a step or an update is taken outside its function. */
void occasions_on_reset(void) {
    PyCodeObject *found = NULL;
    for (frame *current = frame_innermost(PyThreadState_Get()); current; current = frame_caller(current)) {
        PyCodeObject *code = frame_code(current);
        const char *name = PyUnicode_IS_ASCII(code->co_name) ? PyUnicode_DATA(code->co_name) : "";
        if (names_evaluation(name, 1) && names_evaluation(name, is_user_file(code->co_filename))) found = code;
    }
    occasion_counts.evaluations += found && !evaluation;
    if (found) evaluation = found;
}

void occasions_on_progress(void) {
    if (!evaluation) return;
    for (frame *current = frame_innermost(PyThreadState_Get()); current; current = frame_caller(current))
        if (frame_code(current) == evaluation) return;
    evaluation = NULL;
}
