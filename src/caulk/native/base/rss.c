/* Reads the process's size from the text of /proc/self/status: its anonymous, shared and swapped pages. */
#include "base.h"

int64_t resident_in_status(const char *status) {
    static const char *const fields[] = {"\nRssAnon:", "\nRssShmem:", "\nVmSwap:"};
    int64_t total = 0;
    for (size_t index = 0; index < Py_ARRAY_LENGTH(fields); index++) {
        const char *field = strstr(status, fields[index]);
        if (field) total += 1024 * strtoll(field + strlen(fields[index]), NULL, 10);
    }
    return total;
}
