/* The unwinder against libgcc's on sound stacks, and alone on unwind tables that are damaged at random. */
#define _GNU_SOURCE
#include <assert.h>
#include <execinfo.h>
#include <link.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "unwind.h"

#define ROOM 64
#define PAGE 4096
#define DAMAGES 30000

static int comparisons;

__attribute__((noinline)) static void compare_with_libgcc(void) {
    struct native_frame ours[ROOM];
    void *theirs[ROOM];
    int count = unwind(&(struct unwind_bounds){0}, ours, ROOM), their_count = backtrace(theirs, ROOM);
    assert(count > 4 && count < ROOM && abs(count - their_count) <= 1);
    /* From the outermost: the two begin in different functions, and at different calls of this one. */
    for (int back = 1; back <= count - 2; back++) {
        struct native_frame frame = ours[count - back];
        assert((uintptr_t)theirs[their_count - back] - (loaded_objects[frame.object].bias + frame.offset) <= 1);
    }
    comparisons++;
}

static void on_signal(int number) { compare_with_libgcc(); }

static int by_value(const void *first, const void *second) {
    compare_with_libgcc();
    raise(SIGUSR1);
    return *(const int *)first - *(const int *)second;
}

/* Sorting recurses through libc, which was built by other flags than ours. */
static void through_libc(void) {
    int numbers[100];
    for (int index = 0; index < 100; index++) numbers[index] = rand();
    signal(SIGUSR1, on_signal);
    qsort(numbers, 100, sizeof *numbers, by_value);
}

/* Finds the segment around an address. */
static int find_segment(struct dl_phdr_info *object, size_t size, void *argument) {
    uintptr_t *range = argument;
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
        if (segment->p_type == PT_LOAD && range[0] - (object->dlpi_addr + segment->p_vaddr) < segment->p_memsz)
            return range[1] = object->dlpi_addr + segment->p_vaddr + segment->p_memsz, 1;
    return 0;
}

/* A copy of libc's tables lies between pages that cannot be read, and is damaged more and more. */
static void damaged_tables(void) {
    struct object object = *object_around((uintptr_t)labs);
    uintptr_t range[2] = {object.index};
    assert(dl_iterate_phdr(find_segment, range));
    size_t size = range[1] - range[0], room = (size + PAGE - 1) / PAGE * PAGE;
    char *copy = (char *)mmap(NULL, room + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + PAGE;
    mprotect(copy, room, PROT_READ | PROT_WRITE);
    memcpy(copy, (void *)range[0], size);
    uintptr_t shift = (uintptr_t)copy - object.index;
    object.index += shift;
    int found[2] = {0};
    for (int damage = 0; damage < DAMAGES; damage++) {
        readable_begin();
        for (int turn = 0; turn < 20; turn++) {
            uintptr_t code = object.code_start + (uintptr_t)rand() % (object.code_end - object.code_start);
            found[damage >= DAMAGES / 2] += frame_rules_at(&object, code + shift, &(struct frame_rules){0});
        }
        size_t place = 256 + (size_t)rand() % (size - 256);
        if (place > size / 4 || damage % 8 == 0) copy[place] = (char)rand(); /* less often in the index */
    }
    assert(found[0] > DAMAGES && found[1] < found[0]);
}

int main(void) {
    through_libc();
    assert(comparisons > 500);
    damaged_tables();
    return 0;
}
