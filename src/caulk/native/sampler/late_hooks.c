/* Brings malloc to a sampler that was not preloaded, by rewriting each library's global offset table.
 *
 * An entry is rewritten only if it holds the very function that the hook goes on to call. So a library that is bound to
 * another allocator keeps it, and a block may be allocated and freed on either side of a change. Nothing is remembered:
 * taking the hooks off is the same scan the other way. Guarded by `mutex`. Call it without the GIL, since a thread that
 * has the loader's lock may be waiting for that. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <linux/futex.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sampler.h"

static const char *const names[] = {"free",   "munmap",        "mremap", "realloc",        "malloc", "calloc",
                                    "memalign", "aligned_alloc", "valloc", "posix_memalign", "mmap"};
#define COUNT (sizeof names / sizeof *names)
#define FFI COUNT /* the last place is that of libffi's ffi_call */

static void *real[COUNT + 1], *hooks[COUNT + 1];
static int is_prepared;
static _Atomic int is_wanted;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

#ifdef __x86_64__
#define IS_TABLE_ENTRY(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#else
#define IS_TABLE_ENTRY(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#endif

typedef void visitor(const struct dl_phdr_info *, void **entry, const ElfW(Sym) *, const char *texts);

static int lies_in(const struct dl_phdr_info *object, unsigned type, const void *address) {
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
        if (part->p_type == type && (uintptr_t)address - (object->dlpi_addr + part->p_vaddr) < part->p_memsz) return 1;
    return 0;
}

static int visit_entries(struct dl_phdr_info *object, size_t size, void *visit) {
    uintptr_t tags[DT_JMPREL + 1] = {0}, relative = 0;
    if (lies_in(object, PT_LOAD, sampler) || lies_in(object, PT_LOAD, names)) return 0; /* our own two */
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
        if (part->p_type != PT_DYNAMIC) continue;
        for (const ElfW(Dyn) *tag = (void *)(object->dlpi_addr + part->p_vaddr); tag->d_tag != DT_NULL; tag++) {
            if (tag->d_tag > 0 && tag->d_tag <= DT_JMPREL) tags[tag->d_tag] = tag->d_un.d_ptr;
            if (tag->d_tag == DT_RELACOUNT) relative = tag->d_un.d_val; /* these come first, and name no function */
        }
    }
    const uintptr_t tables[][3] = {{tags[DT_RELA], tags[DT_RELASZ], relative}, {tags[DT_JMPREL], tags[DT_PLTRELSZ], 0}};
    for (int table = 0; table < 2; table++) {
        const ElfW(Rela) *rows = (void *)tables[table][0];
        if (!rows || !lies_in(object, PT_LOAD, rows)) continue; /* as in the vDSO, whose addresses glibc leaves alone */
        for (size_t row = tables[table][2]; row < tables[table][1] / sizeof *rows; row++) {
            if (!IS_TABLE_ENTRY(ELF64_R_TYPE(rows[row].r_info))) continue;
            const ElfW(Sym) *symbol = (ElfW(Sym) *)tags[DT_SYMTAB] + ELF64_R_SYM(rows[row].r_info);
            ((visitor *)visit)(object, (void **)(object->dlpi_addr + rows[row].r_offset), symbol,
                               (const char *)tags[DT_STRTAB]);
        }
    }
    return 0;
}

/* It adds 0 to the word, in a system call, which fails where a store would crash. */
static int is_writable(void *address) {
    int unused = 0, add_nothing = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0);
    return syscall(SYS_futex, &unused, FUTEX_WAKE_OP | FUTEX_PRIVATE_FLAG, 0, 0, address, add_nothing) >= 0;
}

static void replace(const struct dl_phdr_info *object, void **entry, void *old, void *new) {
    size_t page_size = (size_t)getpagesize();
    char *page = (char *)((uintptr_t)entry & ~(page_size - 1));
    int is_protected = lies_in(object, PT_GNU_RELRO, page + page_size - 1);
    /* A page that is yet to be protected belongs to a library that another thread is still loading. */
    if (is_protected == is_writable(entry)) return;
    if (is_protected && mprotect(page, page_size, PROT_READ | PROT_WRITE)) return;
    __atomic_compare_exchange_n(entry, &old, new, 0, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
    if (is_protected) mprotect(page, page_size, PROT_READ);
}

/* An entry is 0 or an offset while its library is being loaded, and leads into that library until a lazy call. */
static int is_bound(const struct dl_phdr_info *object, void *value) {
    return (uintptr_t)value > UINT32_MAX && !lies_in(object, PT_LOAD, value);
}

static void replace_among(const struct dl_phdr_info *object, void **entry, void **old, void **new) {
    void *now = __atomic_load_n(entry, __ATOMIC_RELAXED);
    for (size_t index = 0; now && index <= FFI; index++)
        if (now == old[index]) return replace(object, entry, now, new[index]);
}

/* ctypes calls malloc and free by their addresses, and through no table. But it makes every call through libffi. */
static void call_through_ffi(void *signature, void *function, void *result, void **arguments) {
    for (size_t index = 0; index < COUNT; index++)
        if (function == real[index]) function = hooks[index];
    ((__typeof__(call_through_ffi) *)real[FFI])(signature, function, result, arguments);
}

static void hook(const struct dl_phdr_info *object, void **entry, const ElfW(Sym) *symbol, const char *texts) {
    if (!real[FFI] && strstr(object->dlpi_name, "/_ctypes.") && !strcmp(texts + symbol->st_name, "ffi_call") &&
        is_bound(object, *entry))
        real[FFI] = *entry, hooks[FFI] = call_through_ffi;
    replace_among(object, entry, real, hooks);
}

static void unhook(const struct dl_phdr_info *object, void **entry, const ElfW(Sym) *symbol, const char *texts) {
    replace_among(object, entry, hooks, real);
}

/* An executable at a fixed address gives out its own stub as the address of a function that it imports. A hook that
 * called the stub would be calling itself, so it must call what the stub leads to. */
static void see_through_stub(const struct dl_phdr_info *object, void **entry, const ElfW(Sym) *symbol,
                             const char *texts) {
    if (*object->dlpi_name || symbol->st_shndx != SHN_UNDEF || !symbol->st_value) return;
    for (size_t index = 0; index < COUNT; index++)
        if ((uintptr_t)real[index] == object->dlpi_addr + symbol->st_value && !lies_in(object, PT_LOAD, *entry))
            real[index] = *entry;
}

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

static int prepare(void) {
    Dl_info own;
    void *library = dladdr(sampler, &own) ? dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD) : NULL;
    for (size_t index = 0; index < COUNT; index++) {
        real[index] = dlsym(RTLD_DEFAULT, names[index]);
        hooks[index] = library ? dlsym(library, names[index]) : NULL;
        if (!real[index] || !hooks[index] || real[index] == hooks[index]) return 0;
    }
    /* A child must not inherit the loader's lock from the middle of a scan. */
    if (pthread_atfork(lock, unlock, unlock)) return 0;
    lock();
    dl_iterate_phdr(visit_entries, see_through_stub);
    unlock();
    for (size_t index = 0; index < COUNT; index++) {
        Dl_info place;
        const ElfW(Sym) *symbol = NULL;
        if (dladdr1(real[index], &place, (void **)&symbol, RTLD_DL_SYMENT) && symbol && symbol->st_shndx == SHN_UNDEF)
            real[index] = hooks[index]; /* a stub that has never been called: this function is left alone */
        else sampler->forward(names[index], real[index]);
    }
    return 1;
}

int late_hooks_prepare(void) {
    static int has_tried;
    if (!has_tried++) is_prepared = prepare();
    return is_prepared;
}

void late_hooks_want(int on) { is_wanted = on && is_prepared; }
int late_hooks_are_on(void) { return is_wanted; }

void late_hooks_scan(void) {
    if (!is_prepared) return;
    lock();
    dl_iterate_phdr(visit_entries, is_wanted ? hook : unhook);
    unlock();
}
