/* Whether the program is in a reset, a render or an evaluation, and how many of each there have been. Guarded by the
 * GIL, except that the sampler reads the phase of its own thread. */
#include "hooks.h"

struct env_phase_counts env_phase_counts;
struct evaluation_steps evaluation_steps;

static PyThreadState *volatile owner; /* one thread at a time, which spares the sampler thread-local storage */
static volatile enum env_phase current;
static PyCodeObject *evaluation; /* only compared, never followed */

void env_phase_restart(void) {
    env_phase_counts = (struct env_phase_counts){0};
    evaluation_steps = (struct evaluation_steps){0};
    owner = NULL, evaluation = NULL;
}

enum env_phase env_phase_of(PyThreadState *thread) { return thread == owner ? current : 0; }

int env_phase_begin(enum env_phase phase) {
    if (owner) return 0;
    current = phase, owner = PyThreadState_Get();
    ++*(phase == AT_RESET ? &env_phase_counts.resets : &env_phase_counts.renders);
    return 1;
}

void env_phase_end(void) { owner = NULL; }

/* Whether a function's name is that of an evaluation: evaluate(), run_eval() or Stable-Baselines3's evaluate_policy(),
 * but not train_and_evaluate() or JAX's eval_jaxpr(). */
int names_evaluation(const char *function, int user) {
    if (!strcmp(function, "test_episode") || !strcmp(function, "_collect_test_episodes")) return 1; /* Tianshou's */
    const char *word = strstr(function, "eval");
    if (!word || (word > function && word[-1] != '_') || strstr(function, "train")) return 0;
    return user ? !word[4] || word[4] == '_' || word[4] == 'u' : !strcmp(function, "evaluate_policy");
}

/* Counts an evaluation, if this reset begins one. An evaluation begins with a reset, and has ended once a step or an
 * update is taken outside its function. */
void env_phase_on_reset(void) {
    PyCodeObject *found = NULL;
    for (frame *current = frame_innermost(PyThreadState_Get()); current; current = frame_caller(current)) {
        PyCodeObject *code = frame_code(current);
        const char *name = PyUnicode_IS_ASCII(code->co_name) ? PyUnicode_DATA(code->co_name) : "";
        if (names_evaluation(name, 1) && names_evaluation(name, is_user_file(code->co_filename))) found = code;
    }
    env_phase_counts.evaluations += found && !evaluation;
    if (found) evaluation = found;
}

int env_phase_on_progress(void) {
    if (!evaluation) return 0;
    for (frame *current = frame_innermost(PyThreadState_Get()); current; current = frame_caller(current))
        if (frame_code(current) == evaluation) return 1;
    evaluation = NULL;
    return 0;
}
