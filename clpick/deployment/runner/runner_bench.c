/* Runs plans on poisoned, guarded memory, and times them by the wall clock. All of it happens in a child process. */
#include "runner.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define GUARD_BYTES 4096
#define MOST_PENDING_LAUNCHES 192 /* some drivers fail with over 256 in a queue */
#define BATCH_SECONDS 0.002
#define SEARCH_BATCHES 3
#define FEWEST_ROUNDS 3
#define COMPARISON_SECONDS 0.25

typedef struct {
    const char *name;
    cl_mem whole, inner;
    size_t bytes;
} guarded;

typedef struct {
    const sample *data;
    clpick_host *host;
    guarded tensors[CLPICK_TENSORS];
} bench;

static clpick_error error;

static void need(bool success, const char *status) {
    if (!success) give_up(status, "%s", error.message);
}

static void need_success(cl_int code, const char *doing) {
    if (code) give_up("run_failed", "%s: OpenCL error %d", doing, (int)code);
}

static void *zeroed(size_t bytes) {
    void *memory = calloc(bytes, 1);
    if (!memory) give_up("run_failed", "out of host memory");
    return memory;
}

/* ---- Checking ---- */

static void write_to(const bench *on, cl_mem memory, size_t offset, size_t bytes, const void *from) {
    need_success(clEnqueueWriteBuffer(clpick_queue(on->host), memory, CL_TRUE, offset, bytes, from, 0, NULL, NULL),
                 "writing a buffer");
}

static void read_from(const bench *on, cl_mem memory, size_t offset, size_t bytes, void *to) {
    need_success(clEnqueueReadBuffer(clpick_queue(on->host), memory, CL_TRUE, offset, bytes, to, 0, NULL, NULL),
                 "reading a buffer");
}

/* Reading a guard gives NaN, and writing one is noticed. */
static guarded guard(const bench *on, const char *name, size_t bytes, const void *contents) {
    size_t whole_bytes = bytes + 2 * GUARD_BYTES;
    char *staged = memset(zeroed(whole_bytes), POISON, whole_bytes);
    if (contents) memcpy(staged + GUARD_BYTES, contents, bytes);
    guarded made = {name, clpick_allocate(on->host, whole_bytes, staged, &error), NULL, bytes};
    need(made.whole, "run_failed");
    free(staged);
    cl_int code;
    cl_buffer_region region = {GUARD_BYTES, bytes};
    made.inner = clCreateSubBuffer(made.whole, CL_MEM_READ_WRITE, CL_BUFFER_CREATE_TYPE_REGION, &region, &code);
    need_success(code, "making a sub-buffer");
    return made;
}

static void check_guards(const bench *on, const guarded *buffer) {
    unsigned char bands[2 * GUARD_BYTES];
    read_from(on, buffer->whole, 0, GUARD_BYTES, bands);
    read_from(on, buffer->whole, GUARD_BYTES + buffer->bytes, GUARD_BYTES, bands + GUARD_BYTES);
    for (size_t at = 0; at < sizeof bands; at++)
        if (bands[at] != POISON) give_up("wrong", "wrote outside the %s buffer", buffer->name);
}

static bench set_up(const bench_job *job) {
    static const char *const names[CLPICK_TENSORS] = {"input", "weights", "bias", "scale", "output"};
    bench on = {.data = job->data, .host = clpick_open_device(numbered_device(job->device), &error)};
    need(on.host, "run_failed");
    for (int slot = 0; slot < CLPICK_TENSORS; slot++)
        if (job->data->contents[slot])
            on.tensors[slot] =
                guard(&on, names[slot], job->data->layer->tensors[slot].bytes, job->data->contents[slot]);
    return on;
}

static void call(const bench *on, clpick_op *op, size_t times) {
    cl_mem b = on->data->layer->constant_weights ? NULL : on->tensors[CLPICK_WEIGHTS].inner;
    while (times--)
        need(clpick_run(op, on->tensors[CLPICK_INPUT].inner, b, on->tensors[CLPICK_OUTPUT].inner, &error),
             "run_failed");
    need_success(clFinish(clpick_queue(on->host)), "waiting for the plan");
}

/* Returns only if the plan is correct. */
static clpick_op *checked(const bench *on, const clpick_plan *plan, outcome *result) {
    next_step("building");
    clpick_op *op = clpick_build(on->host, on->data->layer, plan, &error);
    need(op, "build_failed");

    next_step("running");
    size_t slots = CLPICK_TENSORS + plan->buffer_count;
    guarded *buffers = memcpy(zeroed(slots * sizeof *buffers), on->tensors, sizeof on->tensors);
    cl_mem *memory = zeroed(slots * sizeof *memory);
    for (size_t at = 0; at < plan->buffer_count; at++) {
        const clpick_buffer *own = &plan->buffers[at];
        if (!own->image_size[0]) buffers[CLPICK_TENSORS + at] = guard(on, own->name, own->bytes, NULL);
    }
    for (size_t slot = 0; slot < slots; slot++) memory[slot] = buffers[slot].inner;
    const guarded *output = &on->tensors[CLPICK_OUTPUT];
    write_to(on, output->whole, GUARD_BYTES, output->bytes, on->data->contents[CLPICK_OUTPUT]);
    need(clpick_prepare(op, memory, &error), "run_failed");
    call(on, op, 1);

    next_step("checking");
    for (size_t slot = 0; slot < slots; slot++)
        if (buffers[slot].whole) check_guards(on, &buffers[slot]);
    void *found = zeroed(output->bytes);
    read_from(on, output->whole, GUARD_BYTES, output->bytes, found);
    need(judge(on->data, found, &result->error, error.message, sizeof error.message), "wrong");
    free(found);
    free(memory);
    free(buffers);
    return op;
}

void check_plan(const void *given, outcome *result) {
    const bench_job *job = given;
    bench on = set_up(job);
    checked(&on, job->plans[0], result);
}

/* ---- Timing ---- */

/* Seconds for each of so many calls, back to back as an application makes them. */
static double watch(const bench *on, clpick_op *op, size_t calls) {
    struct timespec start, end;
    next_step("timing");
    clock_gettime(CLOCK_MONOTONIC, &start);
    call(on, op, calls);
    clock_gettime(CLOCK_MONOTONIC, &end);
    double seconds = (double)(end.tv_sec - start.tv_sec) + 1e-9 * (double)(end.tv_nsec - start.tv_nsec);
    if (seconds <= 0) give_up("run_failed", "the clock gave no positive duration");
    return seconds / (double)calls;
}

static size_t launches_of(const clpick_plan *plan) { return plan->launch_count - plan->prepare_count; }

static size_t calls_in_a_batch(double seconds, size_t launches) {
    return (size_t)fmax(1, fmin((double)(MOST_PENDING_LAUNCHES / launches), round(BATCH_SECONDS / seconds)));
}

/* Spends less on a plan the further it is behind the best. */
void check_and_time_plan(const void *given, outcome *result) {
    const bench_job *job = given;
    bench on = set_up(job);
    clpick_op *op = checked(&on, job->plans[0], result);
    double *seconds = result->seconds[0], fastest = INFINITY;
    seconds[0] = watch(&on, op, 1);
    if (seconds[0] > fmax(3 * job->best, BATCH_SECONDS)) {
        result->rounds = 1;
        return;
    }
    size_t calls = calls_in_a_batch(fmin(seconds[0], watch(&on, op, 1)), launches_of(job->plans[0]));
    do {
        seconds[result->rounds] = watch(&on, op, calls);
        fastest = fmin(fastest, seconds[result->rounds++]);
    } while (result->rounds < SEARCH_BATCHES && fastest < 1.5 * job->best);
}

/* In turns and in alternating order, so that a drifting clock favours none. */
void compare_plans(const void *given, outcome *result) {
    const bench_job *job = given;
    result->current = FINALISTS;
    bench on = set_up(job);
    clpick_op *ops[FINALISTS];
    size_t count = job->plan_count, launches = 1;
    for (size_t at = 0; at < count; at++) {
        result->current = at;
        ops[at] = checked(&on, job->plans[at], result);
        if (launches_of(job->plans[at]) > launches) launches = launches_of(job->plans[at]);
    }
    result->current = FINALISTS;
    double fastest = INFINITY, total = 0;
    for (size_t at = 0; at < count; at++) {
        double warm = fmin(watch(&on, ops[at], 1), watch(&on, ops[at], 1));
        fastest = fmin(fastest, warm);
        total += warm;
    }
    size_t calls = calls_in_a_batch(fastest, launches);
    result->rounds = (size_t)fmax(FEWEST_ROUNDS, fmin(MOST_ROUNDS, COMPARISON_SECONDS / ((double)calls * total)));
    for (size_t turn = 0; turn < result->rounds; turn++) {
        for (size_t step = 0; step < count; step++) {
            size_t at = turn % 2 ? count - 1 - step : step;
            result->seconds[at][turn] = watch(&on, ops[at], calls);
        }
    }
}
