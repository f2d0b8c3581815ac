/* The named numbers, flags and Nones that the walk meets. One may be a container's capacity, or switch its eviction
 * off. */
#include "census.h"

#define MOST_NUMBERS 16384
#define MOST_OTHER_NUMBERS 4096
#define SMALLEST_CAPACITY 8
#define ENDLESS 1e15 /* stands for any larger number, as in supervisor/source/arithmetic.py */

struct vector numbers;

static int is_number_or_none(PyObject *object) {
    return PyLong_CheckExact(object) || PyFloat_CheckExact(object) || PyBool_Check(object) || object == Py_None;
}

/* Those that cannot be a capacity have an allowance of their own, so that they crowd none out. */
void note_number(PyObject *value, uint32_t node, struct label label) {
    static size_t others;
    if (!is_number_or_none(value)) return;
    if (!numbers.count) others = 0;
    int overflow = 0;
    double number = value == Py_None            ? 0
                    : PyFloat_CheckExact(value) ? PyFloat_AS_DOUBLE(value)
                                                : (double)PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow > 0 || number > ENDLESS) number = ENDLESS;
    if (overflow < 0 || !(number >= -ENDLESS)) return;
    int is_whole = number == (double)(int64_t)number;
    if (is_whole && number >= SMALLEST_CAPACITY && number < ENDLESS) {
        if (numbers.count - others >= MOST_NUMBERS) return cap_reached(NODE(node)->library ? 0 : CAP_NUMBERS);
    } else {
        if (others >= MOST_OTHER_NUMBERS) return;
        others++;
    }
    struct number noted = {node, label.name ? copy_name(label.name) : copy_text(label.text), (int64_t)number};
    if (value == Py_None) noted.form = IS_NONE;
    else if (!is_whole && fabs(number) < 1e9) noted.form = MILLIONTHS, noted.value = (int64_t)(number * 1e6 + 0.5);
    *ADD(numbers, struct number) = noted;
}
