/* libcuda and libnvidia-ml for a machine with two cards, which any number of processes share. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "card.h"

#define MOST_PROCESSES 64
#define OTHER_NAMESPACE (1 << 22) /* no pid is this large */

enum { CUDA_NOT_INITIALIZED = 3, CUDA_INVALID_DEVICE = 101 };
enum { NVML_NOT_SUPPORTED = 3, NVML_INSUFFICIENT_SIZE = 7 };

struct process { /* nvmlProcessInfo_t */
    unsigned pid;
    unsigned long long bytes;
    unsigned instances[2];
};

static int started, visible[CARDS], visible_count;
static size_t own_use[CARDS];

static int open_state(int pid, int flags) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%d", getenv("CARD_STATE"), pid);
    return open(path, flags | O_CLOEXEC, 0600);
}

/* A context maps its card's device file, and a forked child does not inherit that. */
static void make_context(int card) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/nvidia%d", getenv("CARD_STATE"), card);
    int file = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    madvise(mmap(NULL, 1, PROT_NONE, MAP_SHARED, file, 0), 1, MADV_DONTFORK);
    close(file);
}

void card_set_use(int card, size_t bytes) {
    if (!own_use[card]) make_context(card);
    own_use[card] = CONTEXT_BYTES + bytes;
    int state = open_state(getpid(), O_WRONLY | O_CREAT);
    if (pwrite(state, own_use, sizeof own_use, 0) != sizeof own_use) perror("CARD_STATE"), abort();
    close(state);
}

/* Lists the living processes that have a context on the card, and drops the files of those that have ended. */
static unsigned list_users(int card, struct process *into) {
    unsigned count = 0;
    DIR *folder = opendir(getenv("CARD_STATE"));
    for (struct dirent *entry; folder && count < MOST_PROCESSES && (entry = readdir(folder));) {
        int pid = atoi(entry->d_name);
        size_t use[CARDS];
        if (pid && kill(pid, 0)) unlinkat(dirfd(folder), entry->d_name, 0);
        int state = pid ? open_state(pid, O_RDONLY) : -1;
        if (state < 0) continue;
        if (read(state, use, sizeof use) == sizeof use && use[card]) into[count++] = (struct process){pid, use[card]};
        close(state);
    }
    if (folder) closedir(folder);
    return count;
}

size_t card_free_bytes(int card) {
    struct process users[MOST_PROCESSES];
    size_t used = 0;
    for (unsigned index = list_users(card, users); index--;) used += users[index].bytes;
    return used < CARD_BYTES ? CARD_BYTES - used : 0;
}

/* --- libcuda --- */

int cuInit(unsigned flags) {
    if (started++) return 0;
    const char *chosen = getenv("CUDA_VISIBLE_DEVICES");
    for (const char *digit = chosen ? chosen : "0,1"; *digit && visible_count < CARDS; digit++)
        if (*digit >= '0' && *digit < '0' + CARDS) visible[visible_count++] = *digit - '0';
    return 0;
}

int cuDeviceGetCount(int *count) { return *count = visible_count, started ? 0 : CUDA_NOT_INITIALIZED; }

int cuDeviceGet(int *card, int ordinal) {
    if (!started) return CUDA_NOT_INITIALIZED;
    return ordinal >= 0 && ordinal < visible_count ? *card = visible[ordinal], 0 : CUDA_INVALID_DEVICE;
}

int cuDeviceGetUuid(char *uuid, int card) { return memset(uuid, 0x11 * (card + 1), 16), 0; }
int cuDeviceGetName(char *name, int size, int card) { return strcpy(name, CARD_NAME), 0; }
int cuDeviceTotalMem_v2(size_t *total, int card) { return *total = CARD_BYTES, 0; }
int cuCtxGetCurrent(void **context) { return *context = &started, 0; }
int card_does_nothing(void) { return 0; }

int cuDevicePrimaryCtxGetState(int ordinal, unsigned *flags, int *active) {
    return *flags = 0, *active = own_use[visible[ordinal]] != 0, 0;
}

/* --- libnvidia-ml. A card's handle is its number plus one. --- */

int nvmlInit(void) { return 0; }
int nvmlInit_v2(void) { return 0; }
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { return *version = 13000, 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = CARDS, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) { return *handle = index + 1, 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, long *handle) { return *handle = 1, 0; }
int nvmlDeviceGetNvLinkRemoteDeviceType(void) { return NVML_NOT_SUPPORTED; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return NVML_NOT_SUPPORTED; }
int nvmlDeviceGetComputeRunningProcesses(long handle, unsigned *count, void *into) { return *count = 0; }
int nvmlDeviceGetMinorNumber(long handle, unsigned *minor) { return *minor = (unsigned)handle - 1, 0; }
int nvmlDeviceGetName(long handle, char *name, unsigned size) { return strcpy(name, CARD_NAME), 0; }

int nvmlDeviceGetUUID(long handle, char *uuid, unsigned size) {
    strcpy(uuid, "GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx");
    for (char *digit; (digit = strchr(uuid, 'x'));) *digit = (char)('0' + handle);
    return 0;
}

int nvmlDeviceGetMemoryInfo(long handle, unsigned long long *total_free_used) {
    size_t room = card_free_bytes((int)handle - 1);
    total_free_used[0] = CARD_BYTES, total_free_used[1] = room, total_free_used[2] = CARD_BYTES - room;
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long handle, unsigned *count, struct process *into) {
    struct process users[MOST_PROCESSES];
    unsigned room = into ? *count : 0;
    *count = list_users((int)handle - 1, users);
    if (*count > room) return NVML_INSUFFICIENT_SIZE;
    for (unsigned index = 0; index < *count; index++) {
        into[index] = users[index];
        if (getenv("CARD_HIDES_PIDS")) into[index].pid += OTHER_NAMESPACE;
    }
    return 0;
}
