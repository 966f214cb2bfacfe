/* The host: builds a plan's programs, allocates its buffers and enqueues its launches. */
#include "clpick.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clpick_opencl.h"

#define NVIDIA_VENDOR_ID 0x10DE
#define MOST_PLATFORMS 16
#define MOST_CONTEXT_DEVICES 64

typedef struct built_program {
    const clpick_program *source;
    cl_program program;
    struct built_program *next;
} built_program;

struct clpick_host {
    cl_command_queue queue;
    cl_context context;
    cl_device_id device;
    built_program *programs;
};

typedef struct {
    cl_kernel kernel;
    size_t global_size[3], local_size[3];
} step;

struct clpick_op {
    clpick_host *host;
    const clpick_layer *layer;
    const clpick_plan *plan;
    step *steps;    /* one for each launch */
    cl_mem *memory; /* one for each slot; NULL for what comes with each call */
    bool prepared;
};

static const char *const TENSOR_NAMES[CLPICK_TENSORS] = {"input", "weights", "bias", "scale", "output"};

static bool fail(clpick_error *error, cl_int code, const char *format, ...) {
    if (error) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(error->message, sizeof error->message, format, arguments);
        va_end(arguments);
        error->code = code;
    }
    return false;
}

static bool succeeded(cl_int code, const char *action, const char *subject, clpick_error *error) {
    return code == CL_SUCCESS || fail(error, code, "%s %s: OpenCL error %d", action, subject, (int)code);
}

static void *zeroed(size_t count, size_t size, clpick_error *error) {
    void *memory = calloc(count, size);
    if (!memory) fail(error, CL_OUT_OF_HOST_MEMORY, "out of host memory");
    return memory;
}

/* ---- Hosts ---- */

size_t clpick_devices(cl_device_id *devices, size_t most) {
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint platform_count = 0;
    size_t count = 0;
    if (clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count) != CL_SUCCESS) return 0;
    const cl_device_type types[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_CPU};
    for (size_t type = 0; type < sizeof types / sizeof *types; type++) {
        for (cl_uint platform = 0; platform < platform_count && platform < MOST_PLATFORMS && count < most; platform++) {
            cl_uint found = 0, room = (cl_uint)(most - count);
            if (clGetDeviceIDs(platforms[platform], types[type], room, devices + count, &found) == CL_SUCCESS)
                count += found < room ? found : room;
        }
    }
    return count;
}

clpick_host *clpick_open(cl_command_queue queue, clpick_error *error) {
    clpick_host described = {queue, NULL, NULL, NULL};
    cl_command_queue_properties properties = 0;
    cl_int code = clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL);
    if (!code) code = clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &described.context, NULL);
    if (!code) code = clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &described.device, NULL);
    if (!succeeded(code, "querying", "the queue", error)) return NULL;
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) {
        fail(error, CL_INVALID_VALUE, "the queue must run commands in order");
        return NULL;
    }
    clpick_host *host = (clpick_host *)zeroed(1, sizeof *host, error);
    if (!host) return NULL;
    *host = described;
    clRetainContext(host->context);
    clRetainCommandQueue(queue);
    return host;
}

clpick_host *clpick_open_device(cl_device_id device, clpick_error *error) {
    cl_int code;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &code);
    if (!succeeded(code, "creating", "a context", error)) return NULL;
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &code);
    clpick_host *host = succeeded(code, "creating", "a queue", error) ? clpick_open(queue, error) : NULL;
    if (queue) clReleaseCommandQueue(queue);
    clReleaseContext(context);
    return host;
}

cl_command_queue clpick_queue(const clpick_host *host) { return host->queue; }

void clpick_close(clpick_host *host) {
    if (!host) return;
    while (host->programs) {
        built_program *built = host->programs;
        host->programs = built->next;
        clReleaseProgram(built->program);
        free(built);
    }
    clReleaseCommandQueue(host->queue);
    clReleaseContext(host->context);
    free(host);
}

/* ---- Building ---- */

static void fail_with_log(const clpick_host *host, cl_program program, cl_int code, clpick_error *error) {
    size_t size = 0;
    clGetProgramBuildInfo(program, host->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = (char *)zeroed(size + 1, 1, error);
    if (!log) return;
    clGetProgramBuildInfo(program, host->device, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    fail(error, code, "building a program: OpenCL error %d\n%s", (int)code, log);
    free(log);
}

/* Takes over a program that was just created with this code. */
static cl_program built_or_null(const clpick_host *host, cl_program program, cl_int code, const char *options,
                                clpick_error *error) {
    if (!succeeded(code, "creating", "a program", error)) return NULL;
    code = clBuildProgram(program, 1, &host->device, options, NULL, NULL);
    if (code == CL_SUCCESS) return program;
    fail_with_log(host, program, code, error);
    clReleaseProgram(program);
    return NULL;
}

/* A program has a binary for each device of its context; only the one that was built for has a size. */
static char *binary_text(cl_program program, clpick_error *error) {
    size_t sizes[MOST_CONTEXT_DEVICES] = {0}, own = 0;
    char *binaries[MOST_CONTEXT_DEVICES] = {NULL};
    cl_int code = clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, NULL);
    while (own + 1 < MOST_CONTEXT_DEVICES && !sizes[own]) own++;
    if (!(binaries[own] = (char *)zeroed(sizes[own] + 1, 1, error))) return NULL;
    if (!code) code = clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binaries, binaries, NULL);
    if (succeeded(code, "reading", "a program's binary", error)) return binaries[own];
    free(binaries[own]);
    return NULL;
}

/* Frees `text`. */
static char *edited(char *text, const clpick_edit *edit, clpick_error *error) {
    size_t old_length = strlen(edit->old_text), length = strlen(text);
    char *result = (char *)zeroed(length + length / old_length * strlen(edit->new_text) + 1, 1, error), *end = result;
    const char *rest = text;
    for (const char *found; result && (found = strstr(rest, edit->old_text)); rest = found + old_length)
        end += sprintf(end, "%.*s%s", (int)(found - rest), rest, edit->new_text);
    if (result) strcpy(end, rest);
    free(text);
    return result;
}

/* The only place where source becomes a program. */
static cl_program build_program(const clpick_host *host, const clpick_program *source, clpick_error *error) {
    cl_int code;
    cl_program program = clCreateProgramWithSource(host->context, (cl_uint)source->line_count,
                                                   (const char **)source->lines, NULL, &code);
    program = built_or_null(host, program, code, source->options, error);
    if (!program || !source->edit_count) return program;
    char *text = binary_text(program, error);
    clReleaseProgram(program);
    for (size_t at = 0; text && at < source->edit_count; at++) text = edited(text, &source->edits[at], error);
    if (!text) return NULL;
    const unsigned char *binary = (const unsigned char *)text;
    size_t bytes = strlen(text) + 1;
    program = clCreateProgramWithBinary(host->context, 1, &host->device, &bytes, &binary, NULL, &code);
    free(text);
    return built_or_null(host, program, code, source->options, error);
}

/* A layer that a network repeats is compiled once. */
static cl_program program_for(clpick_host *host, const clpick_program *source, clpick_error *error) {
    for (const built_program *known = host->programs; known; known = known->next)
        if (known->source == source) return known->program;
    built_program *built = (built_program *)zeroed(1, sizeof *built, error);
    if (!built || !(built->program = build_program(host, source, error))) {
        free(built);
        return NULL;
    }
    built->source = source;
    built->next = host->programs;
    host->programs = built;
    return built->program;
}

static cl_int group_limit(const clpick_host *host, cl_kernel kernel, bool fixed, size_t *limit) {
    cl_uint vendor = 0;
    clGetDeviceInfo(host->device, CL_DEVICE_VENDOR_ID, sizeof vendor, &vendor, NULL);
    /* NVIDIA answers 256 for every kernel, but fits one that declares its size into the registers. */
    if (fixed && vendor == NVIDIA_VENDOR_ID)
        return clGetDeviceInfo(host->device, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof *limit, limit, NULL);
    return clGetKernelWorkGroupInfo(kernel, host->device, CL_KERNEL_WORK_GROUP_SIZE, sizeof *limit, limit, NULL);
}

/* A kernel's own limit on its work-group is known only now, and can be below the device's. */
static bool build_step(clpick_host *host, const clpick_launch *launch, step *built, clpick_error *error) {
    cl_program program = program_for(host, launch->program, error);
    if (!program) return false;
    cl_int code;
    size_t limit = 0, *local = built->local_size;
    built->kernel = clCreateKernel(program, launch->kernel, &code);
    if (!code) code = group_limit(host, built->kernel, launch->fixed_local_size, &limit);
    if (!succeeded(code, "creating the kernel", launch->kernel, error)) return false;
    memcpy(local, launch->local_size, sizeof built->local_size);
    for (size_t group; (group = local[0] * local[1] * local[2]) > limit;) {
        if (launch->fixed_local_size || group == 1)
            return fail(error, CL_INVALID_WORK_GROUP_SIZE,
                        "%s needs %zu work-items in a group; once built it allows %zu", launch->kernel, group, limit);
        size_t longest = local[1] > local[0] ? 1 : 0;
        local[local[2] > local[longest] ? 2 : longest] /= 2;
    }
    for (size_t axis = 0; axis < 3; axis++)
        built->global_size[axis] = (launch->items[axis] + local[axis] - 1) / local[axis] * local[axis];
    return true;
}

static size_t slot_count(const clpick_plan *plan) { return CLPICK_TENSORS + plan->buffer_count; }

clpick_op *clpick_build(clpick_host *host, const clpick_layer *layer, const clpick_plan *plan, clpick_error *error) {
    clpick_op *op = (clpick_op *)zeroed(1, sizeof *op, error);
    if (!op) return NULL;
    op->host = host;
    op->layer = layer;
    op->plan = plan;
    op->steps = (step *)zeroed(plan->launch_count, sizeof(step), error);
    op->memory = (cl_mem *)zeroed(slot_count(plan), sizeof(cl_mem), error);
    bool ok = op->steps && op->memory;
    for (size_t at = 0; ok && at < plan->launch_count; at++)
        ok = build_step(host, &plan->launches[at], &op->steps[at], error);
    if (ok) return op;
    clpick_destroy(op);
    return NULL;
}

const clpick_plan *clpick_plan_of(const clpick_op *op) { return op->plan; }

void clpick_destroy(clpick_op *op) {
    if (!op) return;
    for (size_t at = 0; op->steps && at < op->plan->launch_count; at++)
        if (op->steps[at].kernel) clReleaseKernel(op->steps[at].kernel);
    for (size_t slot = 0; op->memory && slot < slot_count(op->plan); slot++)
        if (op->memory[slot]) clReleaseMemObject(op->memory[slot]);
    free(op->steps);
    free(op->memory);
    free(op);
}

/* ---- Memory ---- */

cl_mem clpick_allocate(clpick_host *host, size_t bytes, const void *contents, clpick_error *error) {
    cl_int code;
    cl_mem_flags flags = CL_MEM_READ_WRITE | (contents ? CL_MEM_COPY_HOST_PTR : 0);
    cl_mem memory = clCreateBuffer(host->context, flags, bytes, (void *)contents, &code);
    if (code) fail(error, code, "allocating %zu bytes: OpenCL error %d", bytes, (int)code);
    return memory;
}

static cl_mem allocate_for(clpick_host *host, const clpick_buffer *buffer, clpick_error *error) {
    if (!buffer->image_size[0]) return clpick_allocate(host, buffer->bytes, NULL, error);
    cl_image_format format = {CL_RGBA, (cl_uint)(buffer->type == CLPICK_FLOAT16 ? CL_HALF_FLOAT : CL_FLOAT)};
    cl_image_desc description;
    memset(&description, 0, sizeof description);
    description.image_type = CL_MEM_OBJECT_IMAGE2D;
    description.image_width = buffer->image_size[0];
    description.image_height = buffer->image_size[1];
    cl_int code;
    cl_mem image = clCreateImage(host->context, CL_MEM_READ_WRITE, &format, &description, NULL, &code);
    return succeeded(code, "allocating the image", buffer->name, error) ? image : NULL;
}

static bool fill(const clpick_host *host, const clpick_buffer *buffer, cl_mem memory, clpick_error *error) {
    unsigned char *contents = (unsigned char *)zeroed(buffer->bytes, 1, error);
    if (!contents) return false;
    for (size_t at = 0; at < buffer->bytes; at++) contents[at] = buffer->fill[at % buffer->fill_bytes];
    cl_int code = clEnqueueWriteBuffer(host->queue, memory, CL_TRUE, 0, buffer->bytes, contents, 0, NULL, NULL);
    free(contents);
    return succeeded(code, "filling the buffer", buffer->name, error);
}

static bool comes_with_each_call(const clpick_layer *layer, size_t slot) {
    return slot == CLPICK_INPUT || slot == CLPICK_OUTPUT || (slot == CLPICK_WEIGHTS && !layer->constant_weights);
}

static bool is_constant(const clpick_layer *layer, size_t slot) {
    return layer->tensors[slot].bytes && !comes_with_each_call(layer, slot);
}

/* Kernels do not know their buffers' sizes, so one that is too small would corrupt memory. */
static bool large_enough(const clpick_layer *layer, size_t slot, cl_mem memory, clpick_error *error) {
    size_t bytes = 0, needed = layer->tensors[slot].bytes;
    if (memory) clGetMemObjectInfo(memory, CL_MEM_SIZE, sizeof bytes, &bytes, NULL);
    return bytes >= needed || fail(error, CL_INVALID_VALUE, "the %s of %s needs a buffer of %zu bytes, not %zu",
                                   TENSOR_NAMES[slot], layer->name, needed, bytes);
}

static bool take_memory(clpick_op *op, const cl_mem *given, clpick_error *error) {
    for (size_t slot = 0; slot < CLPICK_TENSORS; slot++) {
        if (!is_constant(op->layer, slot)) continue;
        if (!large_enough(op->layer, slot, given[slot], error)) return false;
        clRetainMemObject(op->memory[slot] = given[slot]);
    }
    for (size_t slot = CLPICK_TENSORS; slot < slot_count(op->plan); slot++) {
        const clpick_buffer *buffer = &op->plan->buffers[slot - CLPICK_TENSORS];
        if (given[slot]) clRetainMemObject(given[slot]);
        op->memory[slot] = given[slot] ? given[slot] : allocate_for(op->host, buffer, error);
        if (!op->memory[slot] || (buffer->fill && !fill(op->host, buffer, op->memory[slot], error))) return false;
    }
    return true;
}

static bool needed_by_calls(const clpick_plan *plan, size_t slot) {
    for (size_t at = plan->prepare_count; at < plan->launch_count; at++)
        for (size_t argument = 0; argument < plan->launches[at].slot_count; argument++)
            if (plan->launches[at].slots[argument] == slot) return true;
    return false;
}

/* ---- Launching ---- */

/* Sets the arguments whose slots are below `count` and have memory. */
static bool bind(const clpick_op *op, size_t at, const cl_mem *memory, size_t count, clpick_error *error) {
    const clpick_launch *launch = &op->plan->launches[at];
    cl_int code = CL_SUCCESS;
    for (cl_uint argument = 0; !code && argument < launch->slot_count; argument++) {
        size_t slot = launch->slots[argument];
        if (slot < count && memory[slot])
            code = clSetKernelArg(op->steps[at].kernel, argument, sizeof(cl_mem), &memory[slot]);
    }
    return succeeded(code, "setting the arguments of", launch->kernel, error);
}

static bool enqueue(const clpick_op *op, size_t at, clpick_error *error) {
    const step *one = &op->steps[at];
    cl_int code =
        clEnqueueNDRangeKernel(op->host->queue, one->kernel, 3, NULL, one->global_size, one->local_size, 0, NULL, NULL);
    return succeeded(code, "launching", op->plan->launches[at].kernel, error);
}

bool clpick_prepare(clpick_op *op, const cl_mem *memory, clpick_error *error) {
    const clpick_plan *plan = op->plan;
    if (op->prepared) return fail(error, CL_INVALID_VALUE, "%s is prepared already", op->layer->name);
    if (!take_memory(op, memory, error)) return false;
    for (size_t at = 0; at < plan->launch_count; at++)
        if (!bind(op, at, op->memory, slot_count(plan), error) || (at < plan->prepare_count && !enqueue(op, at, error)))
            return false;
    if (!succeeded(clFinish(op->host->queue), "preparing the weights of", op->layer->name, error)) return false;
    for (size_t slot = 0; slot < slot_count(plan); slot++) {
        if (op->memory[slot] && !needed_by_calls(plan, slot)) {
            clReleaseMemObject(op->memory[slot]);
            op->memory[slot] = NULL;
        }
    }
    return op->prepared = true;
}

static clpick_op *create_from(clpick_host *host, const clpick_layer *layer, const clpick_plan *plan,
                              const void *const *constants, clpick_error *error) {
    clpick_op *op = clpick_build(host, layer, plan, error);
    cl_mem *memory = op ? (cl_mem *)zeroed(slot_count(plan), sizeof(cl_mem), error) : NULL;
    bool ok = memory != NULL;
    for (size_t slot = 0; ok && slot < CLPICK_TENSORS; slot++)
        if (constants[slot])
            ok = (memory[slot] = clpick_allocate(host, layer->tensors[slot].bytes, constants[slot], error)) != NULL;
    ok = ok && clpick_prepare(op, memory, error);
    for (size_t slot = 0; memory && slot < CLPICK_TENSORS; slot++)
        if (memory[slot]) clReleaseMemObject(memory[slot]);
    free(memory);
    if (ok) return op;
    clpick_destroy(op);
    return NULL;
}

clpick_op *clpick_create(clpick_host *host, const clpick_layer *layer, const void *weights, const void *bias,
                         const float *scale, clpick_error *error) {
    const void *constants[CLPICK_TENSORS] = {NULL, weights, bias, scale, NULL};
    for (size_t slot = 0; slot < CLPICK_TENSORS; slot++) {
        if (is_constant(layer, slot) != (constants[slot] != NULL)) {
            const char *wish = constants[slot] ? "takes no constant" : "needs its";
            fail(error, CL_INVALID_VALUE, "%s %s %s", layer->name, wish, TENSOR_NAMES[slot]);
            return NULL;
        }
    }
    clpick_op *op = NULL;
    for (size_t at = 0; !op && at < layer->plan_count; at++) /* if all fail, the chosen plan's reason is kept */
        op = create_from(host, layer, &layer->plans[at], constants, at == 0 ? error : NULL);
    return op;
}

bool clpick_run(clpick_op *op, cl_mem input, cl_mem b, cl_mem output, clpick_error *error) {
    const clpick_layer *layer = op->layer;
    const cl_mem tensors[CLPICK_TENSORS] = {input, b, NULL, NULL, output};
    if (!op->prepared) return fail(error, CL_INVALID_VALUE, "%s is not prepared", layer->name);
    if (b && layer->constant_weights)
        return fail(error, CL_INVALID_VALUE, "%s has constant weights, so b must be NULL", layer->name);
    for (size_t slot = 0; slot < CLPICK_TENSORS; slot++)
        if (comes_with_each_call(layer, slot) && !large_enough(layer, slot, tensors[slot], error)) return false;
    /* Slices of one buffer are the caller's to keep apart, unless they plainly start together. */
    if (b == output || (input == output && layer->tensors[CLPICK_INPUT].offset == layer->tensors[CLPICK_OUTPUT].offset))
        return fail(error, CL_INVALID_VALUE, "the output of %s must not share memory with an input", layer->name);
    for (size_t at = op->plan->prepare_count; at < op->plan->launch_count; at++)
        if (!bind(op, at, tensors, CLPICK_TENSORS, error) || !enqueue(op, at, error)) return false;
    return true;
}
