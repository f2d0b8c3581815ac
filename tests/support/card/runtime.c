/* A CUDA runtime with no card behind it. Device memory is address space that cannot be touched, and kernels do
 * nothing, so computed values are meaningless. What torch does on the host is real: its caching allocator, statistics,
 * autograd threads and out-of-memory errors. build_card.py makes every function that is not here return success. */
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "card.h"

#define SPAN (1ull << 42) /* of each card's addresses, which are never used twice */
#define PAGE (1ull << 21)
#define MOST_BLOCKS 65536
#define HOST (-1)
#define FREE_MICROSECONDS 1000 /* cudaFree waits for the device, so it is never cheap */

/* The driver is loaded at the first call, as the real runtime loads it. */
#define DRIVER(name) ((__typeof__(name) *)dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))

struct block {
    char *address;
    size_t size;
    int device; /* or HOST, for pinned memory */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the blocks and the devices */
static struct block blocks[MOST_BLOCKS];
static size_t block_count;
static struct device {
    size_t next, used, pooled, most_pooled; /* pooled: through cudaMallocAsync */
} devices[CARDS];
static char *addresses, *copies;
static cudaStream_t capturing;
static unsigned long long captures;
static __thread int current;
static __thread cudaError_t last_error;

/* --- Devices and errors --- */

static int card_of(int device) {
    int card = 0;
    DRIVER(cuInit)(0), DRIVER(cuDeviceGet)(&card, device);
    return card;
}

static void tell_driver(int device) { DRIVER(card_set_use)(card_of(device), devices[device].used); }

cudaError_t cudaGetDeviceCount(int *count) { return DRIVER(cuInit)(0), DRIVER(cuDeviceGetCount)(count); }
cudaError_t cudaGetDevice(int *device) { return *device = current, 0; }
cudaError_t cudaSetDevice(int device) { return current = device, 0; }
cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) { return *can = 0; }
cudaError_t cudaDriverGetVersion(int *version) { return *version = CUDART_VERSION, 0; }
cudaError_t cudaRuntimeGetVersion(int *version) { return *version = CUDART_VERSION, 0; }
cudaError_t cudaPeekAtLastError(void) { return last_error; }
const char *cudaGetErrorString(cudaError_t error) { return error ? "out of memory" : "no error"; }
const char *cudaGetErrorName(cudaError_t error) { return error ? "cudaErrorMemoryAllocation" : "cudaSuccess"; }

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    return last_error = 0, error;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    *properties = (struct cudaDeviceProp){
        .name = CARD_NAME,
        .totalGlobalMem = CARD_BYTES,
        .major = 9,
        .warpSize = 32,
        .multiProcessorCount = 132,
        .maxThreadsPerBlock = 1024,
        .maxThreadsPerMultiProcessor = 2048,
        .maxThreadsDim = {1024, 1024, 64},
        .maxGridSize = {2147483647, 65535, 65535},
        .regsPerBlock = 65536,
        .regsPerMultiprocessor = 65536,
        .sharedMemPerBlock = 49152,
        .sharedMemPerBlockOptin = 232448,
        .sharedMemPerMultiprocessor = 233472,
        .maxBlocksPerMultiProcessor = 32,
        .unifiedAddressing = 1,
    };
    return DRIVER(cuDeviceGetUuid)(properties->uuid.bytes, card_of(device));
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags, enum cudaDriverEntryPointQueryResult *result) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    *function = dlsym(driver, name);
    if (!*function) *function = dlsym(driver, "card_does_nothing");
    if (result) *result = cudaDriverEntryPointSuccess;
    return 0;
}

/* --- Memory --- */

/* By system call, since a driver's mappings do not pass through a preloaded mmap. */
static char *map(size_t size, int protection, int flags) {
    return (char *)syscall(SYS_mmap, 0, size, protection, flags | MAP_ANONYMOUS, -1, 0);
}

static int is_on_a_card(const void *address) {
    return addresses && (uintptr_t)address - (uintptr_t)addresses < CARDS * SPAN;
}

/* Under the lock. Asking for memory makes the context, as any call that needs one does. */
static char *take_from_card(size_t size) {
    struct device *device = &devices[current];
    if (!addresses) {
        addresses = map(CARDS * SPAN + PAGE, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE);
        addresses += -(uintptr_t)addresses % PAGE;
        if (getenv("CARD_KEEPS_COPIES")) copies = map(CARDS * SPAN, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE);
    }
    tell_driver(current);
    if (size > DRIVER(card_free_bytes)(card_of(current)) || device->next + size >= SPAN) return NULL;
    char *address = addresses + current * SPAN + device->next;
    device->next += (size + PAGE - 1) & ~(PAGE - 1), device->used += size;
    tell_driver(current);
    return address;
}

static cudaError_t allocate(void **address, size_t size, int device) {
    pthread_mutex_lock(&lock);
    if (block_count == MOST_BLOCKS) *address = NULL;
    else if (device == HOST) *address = map(size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE);
    else *address = take_from_card(size);
    int fits = *address && *address != MAP_FAILED;
    if (fits) blocks[block_count++] = (struct block){*address, size, device};
    pthread_mutex_unlock(&lock);
    return fits ? 0 : (last_error = cudaErrorMemoryAllocation);
}

/* Under the lock. */
static struct block *block_around(const void *address) {
    for (size_t index = block_count; index--;)
        if ((uintptr_t)address - (uintptr_t)blocks[index].address < blocks[index].size) return &blocks[index];
    return NULL;
}

static struct block release(void *address) {
    pthread_mutex_lock(&lock);
    struct block *found = block_around(address), block = found ? *found : (struct block){0};
    if (found) {
        *found = blocks[--block_count];
        if (block.device == HOST) munmap(block.address, block.size);
        else devices[block.device].used -= block.size, tell_driver(block.device);
    }
    pthread_mutex_unlock(&lock);
    return block;
}

cudaError_t cudaMalloc(void **address, size_t size) { return allocate(address, size, current); }
cudaError_t cudaHostAlloc(void **address, size_t size, unsigned flags) { return allocate(address, size, HOST); }
cudaError_t cudaFree(void *address) { return release(address), usleep(FREE_MICROSECONDS), 0; }
cudaError_t cudaFreeHost(void *address) { return release(address), 0; }

cudaError_t cudaMemGetInfo(size_t *room, size_t *total) {
    pthread_mutex_lock(&lock);
    tell_driver(current);
    pthread_mutex_unlock(&lock);
    return *room = DRIVER(card_free_bytes)(card_of(current)), *total = CARD_BYTES, 0;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *address) {
    pthread_mutex_lock(&lock);
    struct block *block = block_around(address);
    *attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered};
    if (block && block->device == HOST) attributes->type = cudaMemoryTypeHost;
    else if (block) attributes->type = cudaMemoryTypeDevice, attributes->device = block->device;
    pthread_mutex_unlock(&lock);
    return 0;
}

/* --- The stream-ordered pool, which keeps nothing that is freed. torch calls it under a lock of its own. --- */

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device) { return *pool = (void *)&devices[device], 0; }

cudaError_t cudaMallocAsync(void **address, size_t size, cudaStream_t stream) {
    struct device *device = &devices[current];
    cudaError_t error = cudaMalloc(address, size);
    if (!error && (device->pooled += size) > device->most_pooled) device->most_pooled = device->pooled;
    return error;
}

cudaError_t cudaFreeAsync(void *address, cudaStream_t stream) {
    struct block block = release(address);
    return devices[block.device].pooled -= block.size, 0;
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value) {
    struct device *device = (void *)pool;
    int is_peak = attribute == cudaMemPoolAttrReservedMemHigh || attribute == cudaMemPoolAttrUsedMemHigh;
    return *(uint64_t *)value = is_peak ? device->most_pooled : device->pooled, 0;
}

/* --- Copies --- */

/* Where the host can reach those bytes, or NULL if they are not kept. */
static char *reachable(const void *address) {
    if (!is_on_a_card(address)) return (char *)address;
    return copies ? copies + ((char *)address - addresses) : NULL;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
    if (reachable(to) && reachable(from)) memmove(reachable(to), reachable(from), size);
    else if (reachable(to)) memset(reachable(to), 0, size);
    return 0;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream) {
    return cudaMemcpy(to, from, size, kind);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int device, const void *from, int peer, size_t size, cudaStream_t stream) {
    return cudaMemcpy(to, from, size, cudaMemcpyDeviceToDevice);
}

/* --- Streams, graphs and kernels. One stream at a time may be captured. --- */

static char handle; /* of every event and graph */

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *most) { return *least = 0, *most = -3, 0; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) { return *event = (void *)&handle, 0; }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    return *stream = malloc(8), 0;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    return capturing = stream, captures++, 0;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    return capturing = NULL, *graph = (void *)&handle, 0;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    return *status = stream && stream == capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone, 0;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **dependencies,
                                     const cudaGraphEdgeData **edges, size_t *count) {
    if (id) *id = captures;
    if (graph) *graph = (void *)&handle;
    if (count) *count = 0;
    return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) { return *count = 1, 0; }

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags) {
    return *executable = (void *)&handle, 0;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel) {
    return *attributes = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024, .ptxVersion = 90, .binaryVersion = 90},
           0;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *count, const void *kernel, int block_size,
                                                                   size_t shared_bytes, unsigned flags) {
    return *count = 4, 0;
}
