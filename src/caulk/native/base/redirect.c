/* Redirects one library's calls of a function that it imports, by rewriting its entry in the global offset table. */
#include "base.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

struct search {
    const char *library, *symbol;
    void **entry;
    int is_read_only;
    const char *path;
};

static void **entry_in(const struct dl_phdr_info *object, const ElfW(Dyn) *dynamic, const char *symbol) {
    uintptr_t tables[DT_JMPREL + 1] = {0};
    for (; dynamic->d_tag != DT_NULL; dynamic++)
        if (dynamic->d_tag > 0 && dynamic->d_tag <= DT_JMPREL) tables[dynamic->d_tag] = dynamic->d_un.d_ptr;
    /* glibc has added the library's address to these. */
    const ElfW(Rela) *calls = (void *)tables[DT_JMPREL];
    const ElfW(Sym) *symbols = (void *)tables[DT_SYMTAB];
    if (tables[DT_PLTREL] != DT_RELA || tables[DT_JMPREL] < object->dlpi_addr) return NULL;
    for (size_t index = 0; index < tables[DT_PLTRELSZ] / sizeof *calls; index++)
        if (!strcmp((char *)tables[DT_STRTAB] + symbols[ELF64_R_SYM(calls[index].r_info)].st_name, symbol))
            return (void **)(object->dlpi_addr + calls[index].r_offset);
    return NULL;
}

static int search_object(struct dl_phdr_info *object, size_t size, void *argument) {
    struct search *search = argument;
    const char *slash = strrchr(object->dlpi_name, '/');
    if (strcmp(slash ? slash + 1 : object->dlpi_name, search->library)) return 0;
    const ElfW(Phdr) *first = object->dlpi_phdr, *end = first + object->dlpi_phnum;
    uintptr_t page_mask = ~((uintptr_t)getpagesize() - 1);
    for (const ElfW(Phdr) *segment = first; segment < end; segment++)
        if (segment->p_type == PT_DYNAMIC)
            search->entry = entry_in(object, (void *)(object->dlpi_addr + segment->p_vaddr), search->symbol);
    for (const ElfW(Phdr) *segment = first; segment < end; segment++) {
        uintptr_t start = object->dlpi_addr + segment->p_vaddr, entry = (uintptr_t)search->entry;
        /* The loader leaves a last, partial page writable. */
        if (segment->p_type == PT_GNU_RELRO && entry >= start && entry < ((start + segment->p_memsz) & page_mask))
            search->is_read_only = 1;
    }
    search->path = object->dlpi_name;
    return 1;
}

/* The function that the loader would bind. The entry itself may still lead to the lazy binder, which would overwrite
 * it. */
static void *definition(const struct search *search) {
    void *found = dlsym(RTLD_DEFAULT, search->symbol);
    void *library = found ? NULL : dlopen(search->path, RTLD_LAZY | RTLD_NOLOAD);
    if (library) found = dlsym(library, search->symbol), dlclose(library);
    return found;
}

int redirect_calls(const char *library, const char *symbol, void *replacement, void **original) {
    struct search search = {library, symbol};
    dl_iterate_phdr(search_object, &search);
    if (!search.entry || !(*original = definition(&search))) return 0;
    size_t page_size = (size_t)getpagesize();
    void *page = (void *)((uintptr_t)search.entry & ~(page_size - 1));
    if (search.is_read_only && mprotect(page, page_size, PROT_READ | PROT_WRITE)) return 0;
    __atomic_store_n(search.entry, replacement, __ATOMIC_RELEASE);
    if (search.is_read_only) mprotect(page, page_size, PROT_READ);
    return 1;
}
