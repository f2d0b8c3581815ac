/* Stands in for libcuda and libnvidia-ml. There are two cards, and CUDA sees only the second, as under
 * CUDA_VISIBLE_DEVICES=1. The file gpu.state holds the pid and the bytes that the driver reports. */
#include <stdio.h>
#include <string.h>

#define TOTAL 8000000000ull
enum { NOT_INITIALIZED = 3, INSUFFICIENT_SIZE = 7 };

static int started;

int cuInit(unsigned flags) {
    fclose(fopen("cuda.started", "a"));
    started = 1;
    return 0;
}
int cuDeviceGetCount(int *count) { return *count = 1, started ? 0 : NOT_INITIALIZED; }
int cuDeviceGet(int *device, int ordinal) { return *device = 1, started ? ordinal : NOT_INITIALIZED; }
int cuDeviceGetUuid(char *uuid, int device) { return memset(uuid, 0x11 * (device + 1), 16), 0; }
int cuDeviceGetName(char *name, int size, int device) { return strcpy(name, "Fake 8GB"), 0; }
int cuDeviceTotalMem_v2(size_t *total, int device) { return *total = TOTAL, 0; }

struct process {
    unsigned pid;
    unsigned long long bytes;
    unsigned instances[2];
};

static struct process user_of(long card) {
    struct process process = {0};
    FILE *state = card == 2 ? fopen("gpu.state", "r") : NULL;
    if (state && fscanf(state, "%u %llu", &process.pid, &process.bytes) != 2) process.pid = 0;
    if (state) fclose(state);
    return process;
}

int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 2, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) { return *card = index + 1, 0; }
int nvmlDeviceGetName(long card, char *name, unsigned size) { return strcpy(name, "Fake 8GB"), 0; }

int nvmlDeviceGetUUID(long card, char *uuid, unsigned size) {
    strcpy(uuid, "GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx");
    for (char *digit; (digit = strchr(uuid, 'x'));) *digit = (char)('0' + card);
    return 0;
}

int nvmlDeviceGetMemoryInfo(long card, unsigned long long *figures) {
    figures[0] = TOTAL, figures[2] = user_of(card).bytes, figures[1] = TOTAL - figures[2];
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long card, unsigned *count, struct process *into) {
    struct process process = user_of(card);
    *count = process.pid != 0;
    if (process.pid && !into) return INSUFFICIENT_SIZE;
    if (process.pid) *into = process;
    return 0;
}
