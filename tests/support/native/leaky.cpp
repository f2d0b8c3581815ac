// A library that leaks in each of the places where a stack is hard to read.
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdlib>
#include <cstring>

#define EXPORT extern "C" __attribute__((visibility("default"), noinline))

static const size_t SIZE = 20000;
static void *volatile last;

namespace physics {
template <typename T>
struct Contacts {
    __attribute__((noinline)) static void grow(size_t count) { last = memset(new T[count], 1, count * sizeof(T)); }
};
} // namespace physics

EXPORT void first_export() { last = nullptr; }

EXPORT void simulate() { physics::Contacts<char>::grow(SIZE), last = nullptr; }

// Its temporaries are larger than what `simulate` leaks.
EXPORT void render() { free(last = memset(malloc(20 * SIZE), 1, 20 * SIZE)), last = nullptr; }

EXPORT void frame() { render(), simulate(), last = nullptr; }

EXPORT void map_pages() {
    last = memset(mmap(nullptr, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 1 << 16);
}

EXPORT void *work(void *) { return simulate(), nullptr; }

EXPORT void on_a_thread() {
    pthread_attr_t small;
    pthread_t thread;
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 32768);
    if (pthread_create(&thread, &small, work, nullptr) || pthread_join(thread, nullptr)) abort();
}

// A frame that is both realigned and of varying size is described by an expression.
EXPORT void realigned() {
    alignas(64) volatile char aligned[64];
    volatile size_t size = 100;
    last = __builtin_alloca(size), aligned[0] = 1, simulate(), aligned[1] = aligned[0];
}

EXPORT void in_a_handler() {
    signal(SIGUSR2, [](int) { simulate(), last = nullptr; });
    raise(SIGUSR2), last = nullptr;
}

EXPORT void in_a_coroutine() {
    static char stack[65536];
    ucontext_t caller, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = {stack, 0, sizeof stack}, coroutine.uc_link = &caller;
    makecontext(&coroutine, simulate, 0), swapcontext(&caller, &coroutine);
}

// Another thread holds the loader's lock, and waits for this one's allocation.
EXPORT void beside_the_loader() {
    static pthread_barrier_t barrier;
    pthread_t thread;
    pthread_barrier_init(&barrier, nullptr, 2);
    auto hold = [](void *) -> void * {
        auto wait = [](dl_phdr_info *, size_t, void *) {
            return pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier), 1;
        };
        return dl_iterate_phdr(wait, nullptr), nullptr;
    };
    pthread_create(&thread, nullptr, hold, nullptr);
    pthread_barrier_wait(&barrier), simulate(), pthread_barrier_wait(&barrier);
    pthread_join(thread, nullptr);
}

// Code in no file, which calls its argument with nonsense in the frame pointer.
EXPORT void from_generated_code() {
    static const unsigned char code[] = {0x55, 0xbd, 0x08, 0x10, 0, 0, 0xff, 0xd7, 0x5d, 0xc3};
    static void *page = memcpy(
        mmap(nullptr, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), code, sizeof code);
    reinterpret_cast<void (*)(void (*)())>(page)(simulate), last = nullptr;
}

// Its unwind table says that the caller's frame is at an address where nothing is mapped.
asm(R"(
    .text
    .globl with_a_wrong_table
    .type with_a_wrong_table, @function
with_a_wrong_table:
    .cfi_startproc
    push %rbp
    movabs $0x7ffffffffff0, %rbp
    .cfi_def_cfa %rbp, 8
    call simulate@PLT
    pop %rbp
    ret
    .cfi_endproc
    .size with_a_wrong_table, . - with_a_wrong_table
)");
