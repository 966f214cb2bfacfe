/* The trial runner. Build it with:  cc -O2 *.c -o runner -lm -ldl -pthread
 *
 * For each layer it computes the right answer, checks and times every plan in a process of its own, and then times
 * the fastest side by side. It only measures: `clpick db import` ranks, and `clpick emit --trials` searches. */
#include "runner.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define CLOSE_ENOUGH_TO_COMPARE 1.25
#define RUNS_IN_A_STEP 50        /* a step may take this many times a plan's estimate, beyond the patience */
#define MOST_UNFINISHED_STARTS 2 /* one may be a flat battery; two in a row are the plan's doing */

static const char USAGE[] =
    "Usage: runner [--device NUMBER] [--patience SECONDS] [RESULTS]\n\n"
    "Checks and times this folder's plans, and appends to RESULTS (results.jsonl) for `clpick db import`.\n"
    "The device's profile, for --target, is saved beside it (results.device.json). Run it again to resume.\n\n"
    "  --device NUMBER     From 0, GPUs first. [default: 0]\n"
    "  --patience SECONDS  How long a build or a run may take before it counts as hung. [default: 60]\n";

static struct {
    size_t device;
    double patience;
    const char *results;
} settings = {0, 60, "results.jsonl"};

void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("Error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(1);
}

static bool is(const outcome *result, const char *status) { return !strcmp(result->status, status); }

/* `seal` names what was under way, which is then not held against it. */
static outcome attempt(const char *seal, work *task, const void *job, double estimate) {
    outcome result = isolated(task, job, settings.patience + RUNS_IN_A_STEP * estimate);
    if (is(&result, "interrupted")) {
        if (seal) note(seal, "withdrawn");
        die("interrupted. Finished trials are kept; run it again to go on.");
    }
    return result;
}

/* A failure counts against the plan only if a kernel that is known to be good still works. */
static void require_working_driver(const char *seal) {
    /* New options each time, so that a cached program cannot stand in for a working compiler. */
    char options[64];
    snprintf(options, sizeof options, "-DAFTER_%s", seal);
    clpick_plan plan = known_good_layer.plans[0];
    clpick_launch launch = plan.launches[0];
    clpick_program program = *launch.program;
    program.options = options;
    launch.program = &program;
    plan.launches = &launch;

    sample data;
    if (!make_sample(&data, &known_good_layer, &known_good_formula)) die("out of memory");
    outcome result = attempt(seal, check_plan, &(bench_job){settings.device, &data, {&plan}, 1, INFINITY}, 0);
    free_sample(&data);
    if (is(&result, "ok")) return;
    note(seal, "withdrawn");
    die("the driver fails even a known-good kernel (%s: %s). No plan is blamed; finished trials are kept.",
        result.status, result.message);
}

static void conclude(const clpick_plan *plan, const trial *tried, const outcome *result) {
    if (!is(result, "ok")) require_working_driver(tried->seal);
    note_trial(tried, result);
    if (is(result, "ok"))
        printf("  %-26s %10.1f us\n", plan->kernel, 1e6 * recorded(tried->seal).seconds);
    else
        printf("  %-26s %s: %.*s\n", plan->kernel, result->status, (int)strcspn(result->message, "\n"),
               result->message);
}

/* Infinite for a plan that has failed or has not been tried. */
static double seconds_of(const trial *tried) {
    double seconds = recorded(tried->seal).seconds;
    return seconds > 0 ? seconds : INFINITY;
}

static double best_seconds(const clpick_layer *layer, const contest *entered) {
    double best = INFINITY;
    for (size_t at = 0; at < layer->plan_count; at++) best = fmin(best, seconds_of(&entered->trials[at]));
    return best;
}

static void try_plan(const sample *data, const contest *entered, size_t at) {
    const trial *tried = &entered->trials[at];
    bench_job job = {settings.device, data, {&data->layer->plans[at]}, 1, best_seconds(data->layer, entered)};
    outcome result = {.status = "crashed", .message = "the runner, or the whole device, stopped twice during it"};
    if (recorded(tried->seal).unfinished_starts < MOST_UNFINISHED_STARTS) {
        note(tried->seal, "started");
        result = attempt(tried->seal, check_and_time_plan, &job, tried->estimate);
    }
    conclude(job.plans[0], tried, &result);
}

/* The incumbent, which is the first plan, and then the fastest of those that come close to the best. */
static size_t pick_finalists(const clpick_layer *layer, const contest *entered, const trial **finalists) {
    size_t count = 0;
    if (isfinite(seconds_of(entered->trials))) finalists[count++] = entered->trials;
    for (; count < FINALISTS; count++) {
        double fastest = CLOSE_ENOUGH_TO_COMPARE * best_seconds(layer, entered);
        finalists[count] = NULL;
        for (const trial *tried = entered->trials; tried < entered->trials + layer->plan_count; tried++) {
            bool taken = false;
            for (size_t at = 0; at < count; at++) taken = taken || finalists[at] == tried;
            if (!taken && seconds_of(tried) < fastest) fastest = seconds_of(finalists[count] = tried);
        }
        if (!finalists[count]) break;
    }
    return count;
}

/* Leaves the comparison unfinished if a finalist fails, which is then out of the next attempt. */
static void compare(const sample *data, const contest *entered) {
    const trial *finalists[FINALISTS];
    bench_job job = {settings.device, data, {NULL}, pick_finalists(data->layer, entered, finalists), INFINITY};
    if (!job.plan_count || recorded(entered->seal).unfinished_starts >= MOST_UNFINISHED_STARTS) {
        note(entered->seal, "not_compared");
        return;
    }
    double seconds = 0;
    for (size_t at = 0; at < job.plan_count; at++) {
        job.plans[at] = &data->layer->plans[finalists[at] - entered->trials];
        seconds += seconds_of(finalists[at]);
    }
    note(entered->seal, "started");
    outcome result = attempt(entered->seal, compare_plans, &job, seconds);
    if (is(&result, "ok")) {
        note_comparison(entered->seal, finalists, job.plan_count, &result);
    } else if (result.current < job.plan_count) {
        note(entered->seal, "withdrawn");
        conclude(job.plans[result.current], finalists[result.current], &result);
    } else {
        require_working_driver(entered->seal);
        note(entered->seal, "not_compared");
    }
}

/* Whether the layer has a plan that works. */
static bool run_contest(const clpick_layer *layer, const contest *entered) {
    if (!recorded(entered->seal).finished) {
        sample data;
        if (make_sample(&data, layer, &entered->formula)) {
            for (size_t at = 0; at < layer->plan_count; at++)
                if (!recorded(entered->trials[at].seal).finished) try_plan(&data, entered, at);
            while (!recorded(entered->seal).finished) compare(&data, entered);
        } else {
            puts("  there is too little memory for this layer's data");
        }
        free_sample(&data);
    }
    return isfinite(best_seconds(layer, entered));
}

static double number_after(const char *option, const char *text, double least) {
    char *end = NULL;
    double value = text ? strtod(text, &end) : 0;
    if (!text || end == text || *end || !(value >= least && value <= 1e6))
        die("%s takes a number from %g to 1000000", option, least);
    return value;
}

static void read_arguments(char **arguments) {
    for (const char *word; (word = *arguments++);) {
        if (!strcmp(word, "--help") || !strcmp(word, "-h")) {
            fputs(USAGE, stdout);
            exit(0);
        } else if (!strcmp(word, "--device")) {
            settings.device = (size_t)number_after(word, *arguments++, 0);
        } else if (!strcmp(word, "--patience")) {
            settings.patience = number_after(word, *arguments++, 1);
        } else if (word[0] == '-') {
            die("there is no option %s; see --help", word);
        } else {
            settings.results = word;
        }
    }
}

/* results.jsonl gives results.device.json. */
static const char *name_profile(const char *results) {
    static char name[4096];
    const char *dot = strrchr(results, '.');
    size_t stem = dot && !strcmp(dot, ".jsonl") ? (size_t)(dot - results) : strlen(results);
    snprintf(name, sizeof name, "%.*s.device.json", (int)stem, results);
    FILE *earlier = fopen(name, "r");
    if (earlier) {
        require_our_file(earlier, name);
        fclose(earlier);
    }
    return name;
}

int main(int count, char **arguments) {
    if (count > 0) read_arguments(arguments + 1);
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    catch_interrupts();
    profile_job profile = {settings.device, name_profile(settings.results)};
    open_journal(settings.results);
    outcome found = attempt(NULL, save_profile, &profile, 0);
    if (!is(&found, "ok")) die("%s", found.message);
    resume_journal(profile.file);
    printf("Device: %s. The plans were made for: %s.\n", found.message, CLPICK_TARGET);

    int hopeless = 0;
    for (int at = 0; at < CLPICK_LAYERS; at++) {
        printf("Layer %d of %d: %s\n", at + 1, CLPICK_LAYERS, clpick_layers[at].name);
        hopeless += !run_contest(&clpick_layers[at], &contests[at]);
    }
    printf("Finished. Take %s to `clpick db import`, and give %s as --target.\n", settings.results, profile.file);
    if (hopeless) die("%d of %d layers have no plan that works", hopeless, CLPICK_LAYERS);
    return 0;
}
