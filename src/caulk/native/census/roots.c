/* Where the walk starts. An object belongs to the first root that reaches it, so the order decides its name: the
 * user's modules, the user's running functions from the outermost in, then the libraries' functions and modules. */
#include "walk.h"

#define MOST_RUNNING 256

struct registered { /* an entry of sys.modules */
    PyObject *name, *module;
};
struct module {
    PyObject *name, *globals;
    int user;
};
struct vector running_frames, user_files;
static struct vector modules, frames;
static struct map user_module_names; /* by hash */
static int in_program;

/* The keys that are looked up in every module and class. Each str is made once, and kept. */
enum key { FILE_KEY, NAME_KEY, MODULE_KEY, DEBUGGERS_KEY };

static PyObject *value_in(PyObject *dict, enum key key) {
    static const char *const spellings[] = {"__file__", "__name__", "__module__", "__pdb_convenience_variables"};
    static PyObject *keys[DEBUGGERS_KEY + 1];
    if (!keys[key] && !(keys[key] = PyUnicode_FromString(spellings[key]))) return PyErr_Clear(), NULL;
    return PyDict_GetItem(dict, keys[key]);
}

static PyObject *text_in(PyObject *dict, enum key key) {
    PyObject *value = value_in(dict, key);
    return value && PyUnicode_CheckExact(value) ? value : NULL;
}

/* Adds a module to the roots. Namespaces are marked first, or the first module walked would own all that it imports. */
static void add_module(PyObject *name, PyObject *globals) {
    if (!globals || !PyDict_Check(globals) || !name || !PyUnicode_CheckExact(name) || !visit_once(globals)) return;
    PyObject *file = text_in(globals, FILE_KEY);
    int main =
        !PyUnicode_CompareWithASCIIString(name, "__main__") || !PyUnicode_CompareWithASCIIString(name, "__mp_main__");
    PyObject *debuggers = value_in(globals, DEBUGGERS_KEY); /* leads to every local */
    if (debuggers) visit_once(debuggers);
    *ADD(modules, struct module) = (struct module){name, globals, main ? 2 : file && is_user_file(file)};
    if (!AT(modules, struct module, modules.count - 1)->user) return;
    map_at(&user_module_names, (uint64_t)PyUnicode_Type.tp_hash(name) | 1);
    uint32_t path = file ? copy_name(file) : 0;
    if (path) *ADD(user_files, uint32_t) = path;
}

/* Whether the walk of the program skips this class. What a library's class holds, such as a registry, is named through
 * its module, not through some instance's method. */
int is_left_to_its_library(PyObject *type) {
    PyObject *attributes = ((PyTypeObject *)type)->tp_dict;
    PyObject *module = in_program && attributes ? text_in(attributes, MODULE_KEY) : NULL;
    return in_program && !(module && map_find(&user_module_names, (uint64_t)PyUnicode_Type.tp_hash(module) | 1));
}

PyObject *file_of_class(PyTypeObject *type) {
    PyObject *name = type->tp_dict ? text_in(type->tp_dict, MODULE_KEY) : NULL, *registry = PyImport_GetModuleDict();
    PyObject *module = name && PyDict_Check(registry) ? PyDict_GetItem(registry, name) : NULL;
    PyObject *globals = module && PyModule_Check(module) ? PyModule_GetDict(module) : NULL;
    return globals ? text_in(globals, FILE_KEY) : NULL;
}

static void add_registered_modules(void) {
    static struct vector all;
    PyObject *registry = PyImport_GetModuleDict(), *name, *module;
    if (!PyDict_Check(registry)) return;
    visit_once(registry);
    for (Py_ssize_t position = 0; PyDict_Next(registry, &position, &name, &module);)
        *ADD(all, struct registered) = (struct registered){name, module};
    for (size_t index = 0; index < all.count; index++) {
        struct registered *one = AT(all, struct registered, index);
        if (index % BATCH == 0) {
            fetch_objects((struct batch){&one->name, all.count - index, 2});
            fetch_namespaces((struct batch){&one->module, all.count - index, 2});
        }
        if (PyModule_Check(one->module) && visit_once(one->module))
            add_module(one->name, PyModule_GetDict(one->module));
    }
}

static void find_roots(enum moment moment) {
    add_registered_modules();
    /* Threads are listed newest first, and frames innermost first: read backwards, main() comes first. */
    for (PyThreadState *thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get()); thread;
         thread = PyThreadState_Next(thread)) {
        for (frame *current = frame_innermost(thread); current; current = frame_caller(current)) {
            if (moment != THIS_THREAD || thread == PyThreadState_Get()) *ADD(frames, frame *) = current;
            PyObject *globals = frame_globals(current); /* runpy and notebooks run code outside sys.modules */
            if (globals && PyDict_Check(globals) && !was_visited(globals))
                add_module(text_in(globals, NAME_KEY), globals);
        }
    }
}

/* IPython's `Out`, if these are a shell's globals. It keeps each cell's result, as do _, __, ___ and _1, _2... */
static PyObject *output_history(PyObject *globals) {
    PyObject *history = PyDict_GetItemString(globals, "get_ipython") ? PyDict_GetItemString(globals, "_oh") : NULL;
    return history && PyDict_CheckExact(history) ? history : NULL;
}

static int is_ipythons(PyObject *name, PyObject *value, PyObject *history) {
    const char *text = PyUnicode_IS_ASCII(name) ? PyUnicode_DATA(name) : "";
    if (value == history || !strcmp(text, "get_ipython") || !strcmp(text, "exit") || !strcmp(text, "quit")) return 1;
    if (text[0] != '_' || text[strspn(text, "_0123456789")]) return 0;
    PyObject *key, *result;
    for (Py_ssize_t position = 0; PyDict_Next(history, &position, &key, &result);)
        if (result == value) return 1;
    return 0;
}

static void reach_cell_variables(PyObject *globals, PyObject *history, uint32_t node) {
    PyObject *name, *value;
    for (Py_ssize_t position = 0; PyDict_Next(globals, &position, &name, &value);)
        if (PyUnicode_CheckExact(name) && !is_ipythons(name, value, history))
            reach(value, node, (struct label){ATTRIBUTE, name});
}

/* Makes a root that is no module. record/census.py has these roots' names. */
static uint32_t root_called(const char *name) {
    uint32_t node = path_child(0, (struct label){MODULE, .text = name}, 0);
    NODE(node)->objects = 1;
    return node;
}

static void walk_output_history(void) {
    for (size_t index = 0; index < modules.count; index++) {
        PyObject *history = output_history(AT(modules, struct module, index)->globals), *key, *result;
        if (!history || !visit_once(history)) continue;
        uint32_t node = root_called("IPython's output history");
        uint32_t type = copy_text("dict");
        NODE(node)->type = type, NODE(node)->items = PyDict_GET_SIZE(history);
        for (Py_ssize_t position = 0; PyDict_Next(history, &position, &key, &result);) {
            int cell =
                finding_retainers && PyLong_CheckExact(key) ? (int)PyLong_AsLong(key) : -1; /* a trend needs one node */
            reach(result, node, cell < 0 ? (struct label){ITEMS} : (struct label){INDEX, .index = cell});
        }
    }
    walk_queue();
}

static void walk_modules(int user) {
    for (size_t index = 0; index < modules.count; index++) {
        struct module module = *AT(modules, struct module, index);
        if (module.user != user) continue;
        struct label label =
            user == 2 ? (struct label){MODULE, .text = "__main__"} : (struct label){MODULE, module.name};
        uint32_t node = path_child(0, label, 0);
        NODE(node)->library = NODE(node)->module_of_library = !user;
        NODE(node)->objects = 1;
        PyObject *history = user ? output_history(module.globals) : NULL;
        if (history) reach_cell_variables(module.globals, history, node);
        else reach_attributes(module.globals, node);
    }
    walk_queue();
}

static void walk_frames(int user) {
    for (size_t index = frames.count; index-- > 0;) {
        frame *current = *AT(frames, frame *, index);
        PyCodeObject *code = frame_code(current);
        if (is_user_file(code->co_filename) != user) continue;
        if (user && running_frames.count < MOST_RUNNING) {
            struct running running = {copy_name(code->co_filename), copy_name(code->co_name), frame_line(current)};
            *ADD(running_frames, struct running) = running;
        }
        if (!code_slot_count(code)) continue;
        size_t known = nodes.count;
        uint32_t node = path_child(0, (struct label){FRAME, code->co_name}, 0);
        if (nodes.count > known) NODE(node)->library = !user;
        NODE(node)->objects = 1;
        for (int slot = 0; slot < code_slot_count(code); slot++)
            reach(frame_slot(current, slot), node, (struct label){LOCAL, code_slot_name(code, slot)});
        walk_queue();
    }
}

/* Walks the frames of sys.last_traceback. After an uncaught exception, the functions that were running live on in its
 * traceback. If the program has ended, they are named as they were while they ran. In a shell it is the traceback that
 * holds them. */
static void walk_last_traceback(enum moment moment) {
    PyObject *last = PySys_GetObject("last_traceback");
    PyTracebackObject *first = last && PyTraceBack_Check(last) ? (PyTracebackObject *)last : NULL;
    for (PyTracebackObject *link = first; link; link = link->tb_next) visit_once(link->tb_frame);
    for (PyTracebackObject *link = first; link; link = link->tb_next) {
        PyCodeObject *code = frame_code(frame_owned_by((PyObject *)link->tb_frame));
        if (!code_slot_count(code)) continue;
        uint32_t root = moment == ENDED ? 0 : root_called("the last traceback");
        uint32_t node = path_child(root, (struct label){FRAME, code->co_name}, 0);
        NODE(node)->library = !is_user_file(code->co_filename);
        if (root && NODE(node)->library && link == first) continue; /* the shell's own, which leads everywhere */
        NODE(node)->objects = 1;
        reach_frame((PyObject *)link->tb_frame, node);
        walk_queue();
    }
}

void walk_program(enum moment moment) {
    walk_queue(); /* forgets the state of a walk that ran out of scratch */
    find_roots(moment);
    in_program = 1;
    postpone_closed();
    walk_modules(2);
    walk_modules(1);
    walk_frames(1);
    if (moment != THIS_THREAD) {
        walk_output_history();
        walk_last_traceback(moment);
        walk_frames(0);
    }
    walk_closed();
    in_program = 0;
}

void walk_libraries(void) { walk_modules(0); }
