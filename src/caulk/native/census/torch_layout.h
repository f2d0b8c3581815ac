/* Where torch keeps what the census reads. probe/torch_layout.py measures it, and has the same fields in this order. */
#ifndef CAULK_TORCH_LAYOUT_H
#define CAULK_TORCH_LAYOUT_H

#include <stdint.h>

#define MOST_TENSOR_WORDS 32
#define STORAGE_WORDS 10
#define INLINE_AXES 5 /* a tensor with more keeps its sizes and strides in a block of their own */

extern struct torch_layout {
    int64_t impl;                                 /* word of a tensor's Python object */
    int64_t storage, autograd, rank, offset, end; /* words of a TensorImpl; the number of elements follows the offset */
    int64_t dtype, device_type, device_index;     /* its bytes */
    int64_t data, size;                           /* words of a StorageImpl */
    int64_t grad;                                 /* word of an AutogradMeta; grad_fn follows */
    int64_t node_pointer_words;                   /* 2 for a shared_ptr, 1 for an intrusive_ptr */
    int64_t vtable, undefined;                    /* of a plain TensorImpl, and the one that stands for no tensor */
    int64_t view_vtable, base;                    /* of a view's AutogradMeta, or 0, and its word for the base */
    char memories[256];                           /* by device type: 'h' for the host, 'c' for CUDA */
    struct torch_dtype {
        char name[30];
        uint8_t item_size, is_float;
    } dtypes[256];
} torch_layout;

#endif
