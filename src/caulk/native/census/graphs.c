/* Autograd graphs behind kept tensors. Their bytes come from the sampler; this walk only says whose they are, by
 * claiming the samples that fall in their nodes and saved tensors.
 *
 * It follows the C++ edges. torch keeps a node's Python object for as long as the node lives, and frees a chain of
 * such nodes recursively: a walk through grad_fn.next_functions over some 100,000 nodes makes the program crash when
 * it drops the graph. */
#include "census.h"
#include "torch_layout.h"

#define HEADS_OF_A_HOLDER 256
#define SAVED_HEADS_OF_A_HOLDER 6 /* saved tensors are looked for in so many graphs, */
#define SAVED_NODES_OF_A_HEAD 48  /* and so many nodes, at some ten system calls each */
#define SAVED_NODES_OF_A_CENSUS 1500
#define NODES_OF_A_CENSUS 200000
#define NODES_OF_A_HEAD 50000
#define DEEP 500
#define BASE_NODE_WORDS 32 /* the edges are among these */
#define USUAL_NODE_WORDS 96
#define MOST_NODE_WORDS 256
#define MOST_SINGLES 64
#define EDGE_WORDS (torch_layout.node_pointer_words + 1)    /* a pointer to a node, and the number of its input */
#define SEQUENCE_WORD (1 + torch_layout.node_pointer_words) /* after the vtable and the reference counts */

static int edges_word; /* of a node's std::vector of edges; 0 until it is found */

struct head {
    char **grad_fn;
    uint32_t node;
    int wants_saved;
    int64_t order, reach;
    uint64_t chain;     /* bits: deep singles whose graphs this one's joins */
    uint64_t ancestors; /* bits: singles whose own head this one's graph runs through */
};
static struct head singles[MOST_SINGLES]; /* tensors that are alone under their name */
static struct vector pending;
static struct map owners;
static int64_t budget, saved_budget;

static int is_node(const void *address) { return is_cxx_object(address, "5torch8autograd"); }

/* Looks in the node for a std::vector whose first entry points to a node. */
static void find_edges(char **node) {
    char *words[BASE_NODE_WORDS], *first;
    if (!is_node(node) || !peek(node, words, sizeof words)) return;
    for (int word = 1; word + 2 < BASE_NODE_WORDS && !edges_word; word++) {
        uintptr_t size = (uintptr_t)words[word + 1] - (uintptr_t)words[word];
        if (!size || size > 4096 || size % (8 * (size_t)EDGE_WORDS) || words[word + 2] < words[word + 1]) continue;
        for (size_t at = 0; at < size && !edges_word; at += 8 * (size_t)EDGE_WORDS)
            if (peek(words[word] + at, &first, sizeof first) && is_node(first)) edges_word = word;
    }
}

/* The length of a node, by the size that glibc keeps before each block. Under another allocator it is a guess, which
 * may take in a neighbour. */
static size_t words_in(char **node) {
    size_t size = 0;
    if (malloc_is_glibcs() && peek(node - 1, &size, sizeof size) && size / 8 > BASE_NODE_WORDS)
        return size / 8 <= MOST_NODE_WORDS ? size / 8 - 1 : USUAL_NODE_WORDS;
    return USUAL_NODE_WORDS;
}

/* Claims the blocks of the tensors that a node has saved. Each kind of node has fields of its own for them, so any word
 * that points to a tensor is taken for one. */
static void claim_saved_tensors(char **node, uint32_t holder) {
    char *words[MOST_NODE_WORDS];
    size_t count = words_in(node);
    struct storage storage;
    if (!peek(node, words, count * sizeof *words)) return;
    for (size_t word = (size_t)edges_word + 3; word < count; word++) {
        int is_elsewhere = (uintptr_t)words[word] - (uintptr_t)node > count * sizeof *words;
        if (is_elsewhere && !((uintptr_t)words[word] & 7) && words[word] != (char *)torch_layout.undefined &&
            find_host_storage(words[word], &storage))
            claim_for_graph(holder, storage.data), claim_for_graph(holder, storage.impl);
    }
}

/* Claims the nodes of one graph for its head, and returns how many no earlier walk had met. `number` is 1 + the head's
 * index in singles. The reads are safe: a node's edges never change, and the head's tensor keeps them all alive. */
static int64_t walk_edges(struct head *head, uint64_t number) {
    int64_t own = 0, inherited = 0;
    pending.count = 0;
    *ADD(pending, char **) = head->grad_fn;
    for (size_t index = 0; index < pending.count && own < NODES_OF_A_HEAD && budget > 0; index++) {
        char **node = *AT(pending, char **, index), ***range = (char ***)node + edges_word;
        if (range[0] == range[1]) continue; /* a parameter's accumulator, which every graph shares */
        uint64_t *owner = map_at(&owners, (uintptr_t)node);
        if (*owner && *owner != number && *owner <= MOST_SINGLES) {
            struct head *other = &singles[*owner - 1];
            inherited = Py_MAX(inherited, other->reach);
            if (other->reach >= DEEP) head->chain |= other->chain | 1ull << (*owner - 1);
            if (node == other->grad_fn) head->ancestors |= 1ull << (*owner - 1);
        }
        if (*owner) continue;
        *owner = number, own++, budget--;
        claim_for_graph(head->node, node);
        claim_for_graph(head->node, range[0]);
        if (head->wants_saved && own <= SAVED_NODES_OF_A_HEAD && saved_budget-- > 0)
            claim_saved_tensors(node, head->node);
        for (char **edge = range[0]; edge < range[1]; edge += EDGE_WORDS)
            if (*edge) *ADD(pending, char *) = *edge;
    }
    head->reach = own + inherited;
    NODE(head->node)->graph_nodes += number <= MOST_SINGLES ? head->reach : own;
    return own;
}

static int oldest_first(const void *left, const void *right) {
    int64_t first = ((const struct head *)left)->order, second = ((const struct head *)right)->order;
    return (first > second) - (first < second);
}

/* Marks the holder that carries each long chain. Many tensors hang on an ever longer chain. The one that carries it
 * from step to step is the oldest that the newest was computed from: a hidden state, and not the logits or a stale
 * loss. */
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

/* Fills in the head of a tensor's graph, and returns false if that is not to be walked. grad_fn is read anew: an
 * operation in place, on another thread, may have replaced it since the tensor was sized. */
static int find_head(struct deferred *entry, struct head *head) {
    uint32_t walked = NODE(entry->node)->heads_walked++;
    char **grad_fn = walked < HEADS_OF_A_HOLDER ? grad_fn_of(entry->object) : NULL;
    if (!grad_fn) return 0;
    NODE(entry->node)->keep = 1;
    if (!edges_word) find_edges(grad_fn);
    if (!edges_word) return 0;
    *head = (struct head){grad_fn, entry->node, walked < SAVED_HEADS_OF_A_HOLDER, (int64_t)grad_fn[SEQUENCE_WORD]};
    return 1;
}

/* A holder's first graphs may be from before an attach, and have no samples to claim. */
static void walk_last_graphs(void) {
    for (size_t index = 0; index < nodes.count; index++) NODE(index)->heads_walked = 0;
    for (size_t index = deferred.count; index-- > 0;) {
        struct deferred *entry = AT(deferred, struct deferred, index);
        struct head head;
        if (entry->has_graph && NODE(entry->node)->graphs > 1 && find_head(entry, &head))
            walk_edges(&head, MOST_SINGLES + 1);
    }
}

void walk_graphs(void) {
    int count = 0;
    budget = NODES_OF_A_CENSUS, saved_budget = SAVED_NODES_OF_A_CENSUS;
    for (size_t index = 0; index < deferred.count && count < MOST_SINGLES; index++) {
        struct deferred *entry = AT(deferred, struct deferred, index);
        if (entry->has_graph && NODE(entry->node)->graphs == 1) count += find_head(entry, &singles[count]);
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
    }
    if (late_hooks_are_on()) walk_last_graphs();
}
