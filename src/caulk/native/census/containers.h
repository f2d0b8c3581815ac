/* The layouts of collections.deque and functools.lru_cache, the same from 3.10 to 3.14. */
#ifndef CAULK_CONTAINERS_H
#define CAULK_CONTAINERS_H

#include "../base/cpython.h"

#define DEQUE_BLOCK 64
struct deque_block {
    struct deque_block *left;
    PyObject *items[DEQUE_BLOCK];
    struct deque_block *right;
};
struct deque {
    PyObject_VAR_HEAD
    struct deque_block *leftmost, *rightmost;
    Py_ssize_t left_index, right_index;
    size_t state;
    Py_ssize_t max_length;
};
struct lru_link {
    PyObject_HEAD
    struct lru_link *previous, *next;
    Py_hash_t hash;
    PyObject *key, *result;
};
struct lru_cache {
    struct lru_link root;
    void *wrapper;
    int typed;
    PyObject *cache;
    Py_ssize_t hits;
    PyObject *function;
    Py_ssize_t max_size, misses;
    PyObject *rest[5];
};

/* Before 3.12, an io.StringIO gathers what is written in two lists that its traversal leaves out. In 3.14 the
 * first of those words points to a writer, which starts with a pointer to the text. */
struct string_io {
    PyObject_HEAD
    void *buffer;
    Py_ssize_t position, size, room;
    int state;
    PyObject *long_parts, *short_parts;
};

#endif
