/* The tree of holder paths. Its size does not depend on the size of the heap. */
#include "census.h"

#define LONGEST_TEXT 1024
#define DEEPEST 20
#define DEEPEST_IN_LIBRARY 7
#define MOST_CHILDREN 1024
#define MOST_NODES 200000

struct vector nodes, texts;
struct recent_path recent_paths[RECENT_PATHS];
static struct map children;

void paths_begin(void) {
    memset(recent_paths, 0, sizeof recent_paths);
    ADD(nodes, struct node); /* 0 is the parent of the roots */
    ADD(texts, char);        /* 0 is the empty text */
}

uint32_t copy_text(const char *text) {
    size_t length = strnlen(text, LONGEST_TEXT);
    char *copy = vector_add(&texts, length + 1, 1);
    for (size_t index = 0; index < length; index++)
        copy[index] = (unsigned char)text[index] < ' ' || text[index] == '"' || text[index] == '\\' ? '?' : text[index];
    return (uint32_t)(copy - texts.items);
}

uint32_t copy_name(PyObject *name) {
    char escaped[LONGEST_TEXT];
    size_t size = escape_text(name, escaped, sizeof escaped) + 1;
    return (uint32_t)((char *)memcpy(vector_add(&texts, size, 1), escaped, size) - texts.items);
}

static uint64_t hash_label(struct label label) {
    if (label.name) return (uint64_t)PyUnicode_Type.tp_hash(label.name);
    uint64_t hash = (uint64_t)label.index;
    for (const char *letter = label.text; letter && *letter; letter++) hash = hash * 131 + (unsigned char)*letter;
    return hash;
}

/* The ancestor that a new child would repeat, or 0. A linked list or a tree repeats its edges for ever, so a repeat
 * goes back to that node. Dicts and tuples may repeat more often, because ordinary paths do, as in
 * model._modules["a"]._modules["b"]. */
static uint32_t repeated(uint32_t parent, struct node child) {
    if (child.edge == ITEMS || child.edge == KEYS) return 0;
    int allowed = strcmp(TEXT(child.type), "dict") && strcmp(TEXT(child.type), "tuple") ? 1 : 4;
    uint32_t nearest = 0;
    for (uint32_t index = parent; index; index = NODE(index)->parent) {
        struct node *above = NODE(index);
        if (above->edge != child.edge || above->type != child.type || strcmp(TEXT(above->name), TEXT(child.name)))
            continue;
        if (!nearest) nearest = index;
        if (--allowed == 0) return nearest;
    }
    return 0;
}

uint32_t path_child(uint32_t parent, struct label label, uint32_t type) {
    uint64_t key = mix(hash_label(label) ^ mix((uint64_t)parent << 8 | label.edge)) | 1;
    uint64_t *known = map_find(&children, key);
    if (known) return (uint32_t)*known;
    struct node above = *NODE(parent);
    if (parent) {
        if (above.depth >= (above.module_of_library ? DEEPEST_IN_LIBRARY : DEEPEST)) return parent;
        if (nodes.count >= MOST_NODES) return cap_reached(above.module_of_library ? 0 : CAP_PATHS), parent;
        if (above.children >= MOST_CHILDREN && label.edge != OTHERS)
            return path_child(parent, (struct label){OTHERS}, type);
    }
    char digits[16] = "";
    if (label.edge == INDEX) snprintf(digits, sizeof digits, "%d", label.index);
    struct node child = {
        .parent = parent,
        .name = label.name ? copy_name(label.name) : copy_text(label.text ? label.text : digits),
        .type = type,
        .edge = (uint8_t)label.edge,
        .depth = (uint8_t)(above.depth + 1),
        .library = above.library,
        .module_of_library = above.module_of_library,
    };
    uint32_t index = repeated(parent, child);
    if (!index) {
        index = (uint32_t)nodes.count;
        *ADD(nodes, struct node) = child;
        NODE(parent)->children++;
    }
    *map_at(&children, key) = index;
    return index;
}
