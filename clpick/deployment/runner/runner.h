/* What the files of the trial runner share. runner_main.c says how they work together. */
#ifndef RUNNER_H
#define RUNNER_H

#define _DEFAULT_SOURCE /* POSIX under -std=c99, so this header comes first */
#include <stdio.h>

#include "clpick_layers.h"
#include "clpick_opencl.h"

#define POISON 0xFF /* NaN in both float types */
#define FINALISTS 4 /* the incumbent and three challengers */
#define MOST_ROUNDS 11
#define ENDS_WITH_MESSAGE(at) __attribute__((noreturn, format(printf, at, at + 1)))

/* ---- runner_trials.c, which is generated ---- */

typedef struct {
    size_t size, taps, stride, dilation, before, outputs;
} window;

/* Any layer as a convolution. A GEMM is one with a single tap, whose rows go down an image of one column. */
typedef struct {
    size_t batches, groups, channels, features; /* the last two for each group */
    window down, across;
    size_t input_strides[4], output_strides[4], bias_strides[4]; /* batch, channel or feature, y, x */
    size_t weights_strides[5];                                   /* batch, feature, channel, y, x */
    int input_zero_point, output_zero_point;
    const int *weights_zero_points; /* one, or one for each feature */
    size_t weights_zero_point_count;
    double alpha, beta;
    double negative_slope, ceiling; /* the activation; a ceiling of 0 is none */
    double error_limit, element_limit;
} formula;

typedef struct {
    const char *seal;         /* names the problem and the plan in the results file */
    const char *const *label; /* JSON that says what they are, in pieces that end with NULL */
    double estimate;          /* seconds */
} trial;

typedef struct {
    const char *seal; /* names this set of trials, and so its comparison */
    formula formula;
    const trial *trials; /* one for each plan of the layer */
} contest;

extern const contest contests[CLPICK_LAYERS];
extern const clpick_layer known_good_layer;
extern const formula known_good_formula;

/* ---- runner_sample.c ---- */

typedef struct {
    const clpick_layer *layer;
    const formula *formula;
    void *contents[CLPICK_TENSORS]; /* of each buffer before a call */
    double *expected;               /* by batch, feature, y and x */
} sample;

bool make_sample(sample *made, const clpick_layer *layer, const formula *f);
void free_sample(sample *made);

/* Whether the output buffer's contents, which are spoilt, are right. If not, `fault` says why. */
bool judge(const sample *data, void *output, double *error, char *fault, size_t fault_size);

/* ---- runner_isolation.c ---- */

typedef struct {
    const char *status; /* as in the database */
    char message[2000];
    size_t current; /* which of the job's plans is to blame; FINALISTS if none can be singled out */
    double error;
    double seconds[FINALISTS][MOST_ROUNDS]; /* for each call */
    size_t rounds;
} outcome;

typedef void work(const void *job, outcome *result);

/* Does the work in a child process. The status is "interrupted" once the user has asked to stop. */
outcome isolated(work *task, const void *job, double patience);
void catch_interrupts(void);

/* For the child: another step begins, or the work ends in failure. */
void next_step(const char *doing);
void give_up(const char *status, const char *format, ...) ENDS_WITH_MESSAGE(2);

/* ---- runner_device.c ---- */

typedef struct {
    size_t device;
    const char *file;
} profile_job;

work save_profile;
cl_device_id numbered_device(size_t number);
void write_quoted(FILE *file, const char *text);

/* The profile's line up to here holds what the device's fingerprint is made of. */
#define END_OF_IDENTITY ",\"TYPE\":"
#define START_OF_PROFILE "{\"clpick_results\":1,"

/* ---- runner_bench.c ---- */

typedef struct {
    size_t device;
    const sample *data;
    const clpick_plan *plans[FINALISTS];
    size_t plan_count;
    double best; /* the layer's fastest time so far */
} bench_job;

work check_plan, check_and_time_plan, compare_plans;

/* ---- runner_journal.c ---- */

typedef struct {
    bool finished;
    int unfinished_starts;
    double seconds; /* 0 unless it is correct */
} record;

void require_our_file(FILE *file, const char *name);
void open_journal(const char *file);
void resume_journal(const char *profile_file);
record recorded(const char *seal);
void note(const char *seal, const char *status);
void note_trial(const trial *tried, const outcome *result);
void note_comparison(const char *seal, const trial *const *finalists, size_t count, const outcome *result);

/* ---- runner_main.c ---- */

void die(const char *format, ...) ENDS_WITH_MESSAGE(1);

#endif
