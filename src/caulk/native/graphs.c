/* Autograd graphs behind kept tensors. Their bytes come from the sampler; this walk only says whose they are, by
 * claiming the samples that fall in their nodes and saved tensors.
 *
 * torch keeps a node's Python object for as long as the node lives, and frees a chain of such nodes recursively: a
 * walk through grad_fn.next_functions over some 100,000 nodes makes the program crash when it drops the graph. So
 * Python objects are made for few nodes, and the rest is followed through the C++ edges, whose place is learnt from
 * those few. */
#include "census.h"

#define MOST_WRAPPERS 3000 /* alive at a time, for saved tensors; as many again for the heads of graphs */
#define HEADS_OF_A_HOLDER 256
#define SAVED_HEADS_OF_A_HOLDER 6
#define SAVED_NODES_OF_A_HEAD 48
#define NODES_OF_A_CENSUS 200000
#define NODES_OF_A_HEAD 50000
#define SCRATCH_OF_A_NODE 128
#define DEEP 500
#define NODE_WORDS 48
#define MOST_SINGLES 64

static struct {
    int word, edge_size, agreed;
} edges;

struct head {
    PyObject *wrapper;
    uint32_t node;
    int64_t order, reach;
    uint64_t chain;     /* bits: deep singles whose graphs this one's joins */
    uint64_t ancestors; /* bits: singles whose own head this one's graph runs through */
};
static struct head singles[MOST_SINGLES]; /* tensors that are alone under their name */
static struct vector pending;
static struct map owners;
static int64_t budget;

/* Built-in nodes' Python objects hold the C++ pointer first. Those of custom Functions are heap types, and do not. */
static char *node_of(PyObject *wrapper) {
    PyTypeObject *type = Py_TYPE(wrapper);
    if (wrapper == Py_None || (type->tp_flags & Py_TPFLAGS_HEAPTYPE) || type_of(wrapper).kind != GRAPH_NODE)
        return NULL;
    return *(char **)(wrapper + 1);
}

/* Looks in the node for a std::vector whose entries start with the pointers that next_functions gave. */
static void learn_edges(PyObject *wrapper, PyObject *next) {
    char *node = node_of(wrapper), *words[NODE_WORDS],
         *first = Py_SIZE(next) ? node_of(PyTuple_GET_ITEM(PyTuple_GET_ITEM(next, 0), 0)) : NULL;
    if (edges.agreed >= 3 || !node || !first || !peek(node, words, sizeof words)) return;
    for (int word = 1; word + 2 < NODE_WORDS; word++) {
        ptrdiff_t size = (words[word + 1] - words[word]) / Py_SIZE(next);
        char *found;
        if ((size != 16 && size != 24) || words[word + 2] < words[word + 1] ||
            !peek(words[word], &found, sizeof found) || found != first)
            continue;
        edges.agreed = word == edges.word && size == edges.edge_size ? edges.agreed + 1 : 1;
        edges.word = word, edges.edge_size = (int)size;
        return;
    }
}

static void claim_saved(PyObject *saved, uint32_t holder) {
    PyObject *tensor = ask(declared("torch", "saved_data"), saved);
    struct storage storage;
    int found = tensor && type_of(tensor).kind == TENSOR && find_storage(tensor, &storage);
    Py_XDECREF(tensor);
    if (found) claim_for_graph(holder, storage.data), claim_for_graph(holder, storage.impl);
}

/* The _raw_ attributes, unlike _saved_, call no unpack hook of the program's. */
static void claim_saved_tensors(PyObject *wrapper, uint32_t holder) {
    for (PyGetSetDef *field = node_of(wrapper) ? Py_TYPE(wrapper)->tp_getset : NULL; field && field->name; field++) {
        PyObject *saved = strncmp(field->name, "_raw_saved_", 11) ? NULL : field->get(wrapper, field->closure);
        if (saved && PyTuple_Check(saved))
            for (Py_ssize_t index = 0; index < Py_SIZE(saved); index++)
                claim_saved(PyTuple_GET_ITEM(saved, index), holder);
        else if (saved) claim_saved(saved, holder);
        Py_XDECREF(saved);
        PyErr_Clear();
    }
}

static PyObject *next_functions(PyObject *wrapper) {
    PyObject *getter = _PyType_Lookup(Py_TYPE(wrapper), declared("torch", "edges_name"));
    PyObject *next = getter && Py_IS_TYPE(getter, &PyGetSetDescr_Type) ? ask(getter, wrapper) : NULL;
    if (next && !PyTuple_Check(next)) Py_CLEAR(next);
    return next;
}

static void walk_wrappers(PyObject *head, uint32_t holder) {
    PyObject *queue[SAVED_NODES_OF_A_HEAD] = {Py_NewRef(head)};
    int count = 1;
    for (int index = 0; index < count && graph_wrappers < MOST_WRAPPERS; index++, graph_wrappers++) {
        claim_saved_tensors(queue[index], holder);
        if (node_of(queue[index])) claim_for_graph(holder, node_of(queue[index]));
        PyObject *next = next_functions(queue[index]);
        if (next) {
            learn_edges(queue[index], next);
            for (Py_ssize_t edge = 0; edge < Py_SIZE(next) && count < SAVED_NODES_OF_A_HEAD; edge++) {
                PyObject *child = PyTuple_GET_ITEM(PyTuple_GET_ITEM(next, edge), 0);
                int known = child == Py_None;
                for (int earlier = 0; earlier < count; earlier++) known |= queue[earlier] == child;
                if (!known) queue[count++] = Py_NewRef(child);
            }
        }
        Py_XDECREF(next);
    }
    while (count) Py_DECREF(queue[--count]);
}

/* A custom Function's own node cannot be found, so the walk starts at the nodes that it leads to. */
static void start_behind(PyObject *wrapper) {
    PyObject *next = next_functions(wrapper);
    for (Py_ssize_t edge = 0; next && edge < Py_MIN(Py_SIZE(next), 4); edge++, graph_wrappers++) {
        char *node = node_of(PyTuple_GET_ITEM(PyTuple_GET_ITEM(next, edge), 0));
        if (node) *ADD(pending, char *) = node;
    }
    Py_XDECREF(next);
}

/* A node's edges never change, and the head's wrapper keeps them all alive. `number` is 1 + its index in singles.
 * Returns the number of nodes that no earlier walk had met. */
static int64_t walk_edges(struct head *head, uint64_t number) {
    int64_t own = 0, inherited = 0;
    pending.count = 0;
    if (edges.agreed < 3) return 0;
    if (node_of(head->wrapper)) *ADD(pending, char *) = node_of(head->wrapper);
    else start_behind(head->wrapper);
    for (size_t index = 0; index < pending.count && own < NODES_OF_A_HEAD && budget > 0; index++) {
        char *node = *AT(pending, char *, index), **range = (char **)node + edges.word;
        if (range[0] == range[1]) continue; /* a parameter's accumulator, which every graph shares */
        uint64_t *owner = map_at(&owners, (uintptr_t)node);
        if (*owner && *owner != number && *owner <= MOST_SINGLES) {
            struct head *other = &singles[*owner - 1];
            inherited = Py_MAX(inherited, other->reach);
            if (other->reach >= DEEP) head->chain |= other->chain | 1ull << (*owner - 1);
            if (node == node_of(other->wrapper)) head->ancestors |= 1ull << (*owner - 1);
        }
        if (*owner) continue;
        *owner = number, own++, budget--;
        claim_for_graph(head->node, node);
        claim_for_graph(head->node, range[0]);
        for (char *edge = range[0]; edge < range[1]; edge += edges.edge_size)
            if (*(char **)edge) *ADD(pending, char *) = *(char **)edge;
    }
    head->reach = own + inherited;
    NODE(head->node)->graph_nodes += number <= MOST_SINGLES ? head->reach : own;
    return own;
}

static int oldest_first(const void *left, const void *right) {
    int64_t first = ((const struct head *)left)->order, second = ((const struct head *)right)->order;
    return (first > second) - (first < second);
}

/* Many tensors hang on an ever longer chain. The one that carries it from step to step is the oldest that the
 * newest was computed from: a hidden state, and not the logits or a stale loss. */
static void mark_carriers(int count) {
    uint64_t done = 0;
    for (int newest = count - 1; newest >= 0; newest--) {
        uint64_t chain = singles[newest].chain | 1ull << newest, feeding = singles[newest].ancestors;
        if (singles[newest].reach < DEEP) continue;
        int carrier = newest, known = (chain & done) != 0;
        for (int index = newest - 1; index >= 0; index--)
            if (singles[index].reach >= DEEP && (feeding >> index & 1))
                carrier = index, feeding |= singles[index].ancestors;
        if (!known) NODE(singles[carrier].node)->carrier = 1;
        done |= chain;
    }
}

static int find_head(struct deferred *entry, struct head *head) {
    uint32_t walked = NODE(entry->node)->heads_walked++;
    if (walked >= HEADS_OF_A_HOLDER || graph_wrappers >= 2 * MOST_WRAPPERS) return 0;
    *head = (struct head){ask(declared("torch", "grad_fn"), entry->object), entry->node};
    if (!head->wrapper) return 0;
    graph_wrappers++;
    NODE(entry->node)->keep = 1;
    if (walked < SAVED_HEADS_OF_A_HOLDER && head->wrapper != Py_None) walk_wrappers(head->wrapper, entry->node);
    return 1;
}

void walk_graphs(void) {
    int count = 0;
    /* A jump from here would keep the program's graphs alive, so the walk stops short instead. */
    int64_t affordable = budget = (int64_t)Py_MIN(scratch_left() / SCRATCH_OF_A_NODE, NODES_OF_A_CENSUS);
    scratch_overdraw(1);
    for (size_t index = 0; index < deferred.count && count < MOST_SINGLES; index++) {
        struct deferred *entry = AT(deferred, struct deferred, index);
        if (!entry->has_graph || NODE(entry->node)->graphs != 1 || !find_head(entry, &singles[count])) continue;
        PyObject *order =
            node_of(singles[count].wrapper) ? PyObject_CallMethod(singles[count].wrapper, "_sequence_nr", NULL) : NULL;
        singles[count++].order = order ? PyLong_AsLongLong(order) : 0;
        Py_XDECREF(order);
        PyErr_Clear();
    }
    qsort(singles, (size_t)count, sizeof *singles, oldest_first);
    for (int index = 0; index < count; index++) walk_edges(&singles[index], (uint64_t)index + 1);
    mark_carriers(count);
    for (size_t index = 0; index < deferred.count; index++) {
        struct deferred *entry = AT(deferred, struct deferred, index);
        struct head head;
        if (!entry->has_graph || NODE(entry->node)->graphs == 1 || !find_head(entry, &head)) continue;
        /* A chain of its own, as behind a list of averaged weights. */
        if (walk_edges(&head, MOST_SINGLES + 1) >= DEEP) NODE(head.node)->carrier = 1;
        Py_DECREF(head.wrapper);
    }
    while (count) Py_DECREF(singles[--count].wrapper);
    scratch_overdraw(0);
    if (budget <= 0 && affordable < NODES_OF_A_CENSUS) longjmp(out_of_scratch, NO_HEADROOM);
}
