/* Runs the layers that `clpick emit` wrote into clpick_layers.h. For C99 and C++; example.c shows the calls.
 *
 * OpenCL's handles appear as the structs behind cl_mem and the rest, so any OpenCL header will do, or none.
 * A host and its operations belong to one thread at a time. `error` may always be NULL.
 */
#ifndef CLPICK_H
#define CLPICK_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

struct _cl_command_queue;
struct _cl_device_id;
struct _cl_mem;

/* ---- The tables. manifest.json says the same. ---- */

typedef enum { CLPICK_FLOAT32, CLPICK_FLOAT16, CLPICK_INT32, CLPICK_INT16, CLPICK_INT8, CLPICK_UINT8 } clpick_type;

/* Kernel arguments are slots: these five tensors, then the plan's own buffers. */
enum { CLPICK_INPUT, CLPICK_WEIGHTS, CLPICK_BIAS, CLPICK_SCALE, CLPICK_OUTPUT, CLPICK_TENSORS };

typedef struct {
    clpick_type type;
    size_t bytes; /* the least that its buffer may have; 0 if the layer has no such tensor */
    size_t rank, shape[4];
    size_t offset, strides[4]; /* in elements */
} clpick_tensor;

typedef struct {
    const char *name;
    clpick_type type;
    size_t bytes;
    size_t image_size[2];      /* in RGBA pixels; zeros unless it is a 2D image */
    const unsigned char *fill; /* repeated to give its first contents; NULL if they do not matter */
    size_t fill_bytes;
} clpick_buffer;

typedef struct {
    const char *old_text, *new_text;
} clpick_edit;

typedef struct {
    const char *const *lines;
    size_t line_count;
    const char *options;
    const clpick_edit *edits; /* to the built binary, which is then built again: NVIDIA's is PTX text */
    size_t edit_count;
} clpick_program;

typedef struct {
    const clpick_program *program;
    const char *kernel;
    const unsigned *slots;
    size_t slot_count;
    size_t items[3], local_size[3];
    bool fixed_local_size; /* otherwise the group shrinks to what the built kernel allows */
} clpick_launch;

typedef struct {
    const char *kernel, *config;
    const clpick_buffer *buffers;
    size_t buffer_count;
    const clpick_launch *launches; /* the first `prepare_count` run once, the others at each call */
    size_t launch_count, prepare_count;
} clpick_plan;

typedef struct {
    const char *name;
    clpick_tensor tensors[CLPICK_TENSORS];
    bool constant_weights;    /* false for a GEMM whose B comes with each call */
    const clpick_plan *plans; /* in order of preference */
    size_t plan_count;
} clpick_layer;

/* ---- Running a layer. A call that fails returns NULL or false, and fills in `error`. ---- */

typedef struct {
    int code; /* OpenCL's */
    char message[2000];
} clpick_error;

typedef struct clpick_host clpick_host; /* a queue, and the programs that have been built for it */
typedef struct clpick_op clpick_op;     /* a layer with its prepared weights and scratch memory */

/* The queue must run commands in order. Destroy a host's operations before closing it. */
clpick_host *clpick_open(struct _cl_command_queue *queue, clpick_error *error);
void clpick_close(clpick_host *host);

/* Builds the first plan that the driver accepts and prepares the weights, which are dense arrays in host memory and
 * may be freed on return. Pass NULL for those that the layer lacks, and for a B that comes with each call. */
clpick_op *clpick_create(clpick_host *host, const clpick_layer *layer, const void *weights, const void *bias,
                         const float *scale, clpick_error *error);

/* Enqueues one call and does not wait. `b` is NULL if the layer has constant weights. */
bool clpick_run(clpick_op *op, struct _cl_mem *input, struct _cl_mem *b, struct _cl_mem *output, clpick_error *error);

const clpick_plan *clpick_plan_of(const clpick_op *op);
void clpick_destroy(clpick_op *op);

/* ---- For a program that has no queue yet. ---- */

/* Stores up to `most` devices, GPUs first, and returns how many. */
size_t clpick_devices(struct _cl_device_id **devices, size_t most);

/* A queue in a context of its own, which both last until the host is closed. */
clpick_host *clpick_open_device(struct _cl_device_id *device, clpick_error *error);
struct _cl_command_queue *clpick_queue(const clpick_host *host);

/* A buffer in the host's context, to be freed with clReleaseMemObject. `contents` may be NULL. */
struct _cl_mem *clpick_allocate(clpick_host *host, size_t bytes, const void *contents, clpick_error *error);

/* ---- The two halves of clpick_create, for a program that picks the plan or supplies the memory. ---- */

clpick_op *clpick_build(clpick_host *host, const clpick_layer *layer, const clpick_plan *plan, clpick_error *error);

/* Call once. `memory` has an entry for each slot; those of the input, the output and a B that comes with each call
 * are not read. The plan's buffers are allocated where their entries are NULL. */
bool clpick_prepare(clpick_op *op, struct _cl_mem *const *memory, clpick_error *error);

#ifdef __cplusplus
}
#endif
#endif
