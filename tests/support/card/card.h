/* What the stand-in's runtime asks of its driver. Cards are numbered as NVML numbers them.
 *
 * The environment describes the machine:
 *   CARD_STATE          a folder, in which each process keeps a file with what it has on each card
 *   CARD_HIDES_PIDS     NVML gives pids of another namespace, as in some containers
 *   CARD_KEEPS_COPIES   what is copied to a card can be copied back; it then takes host memory
 *   CUDA_VISIBLE_DEVICES, in numbers */
#ifndef CARD_H
#define CARD_H

#include <stddef.h>

#define CARDS 2
#define CARD_NAME "Stand-in 8GB"
#define CARD_BYTES 8000000000ull
#define CONTEXT_BYTES 300000000ull

int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);
int cuDeviceGet(int *card, int ordinal);
int cuDeviceGetUuid(char *uuid, int card);

void card_set_use(int card, size_t bytes); /* this process's, to which a context is added */
size_t card_free_bytes(int card);

#endif
