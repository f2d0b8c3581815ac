/* How the extension module finds the preloaded library. */
#define _GNU_SOURCE
#include <dlfcn.h>

#include "sampler.h"

const struct sampler *sampler;

const struct sampler *sampler_find(const char *library) {
    const struct sampler *found = dlsym(RTLD_DEFAULT, "caulk_sampler");
    if (!found || found->abi != SAMPLER_ABI) {
        /* Not preloaded: it sees no malloc, but still keeps the samples of Python objects. */
        void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
        found = handle ? dlsym(handle, "caulk_sampler") : NULL;
    }
    return found && found->abi == SAMPLER_ABI ? found : NULL;
}
