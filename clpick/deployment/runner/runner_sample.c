/* Seeded data for a layer, its right answer in double precision, and how far a result is from it.
 * Both are computed on the device's own processor, so the folder carries no tensors. */
#include "runner.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#ifdef __FAST_MATH__
#error "-ffast-math would let NaN pass for a right answer"
#endif

#define CHEAP_REFERENCE_PRODUCTS 5e7
#define DISTINCT_FILTERS 23

static const size_t ITEM_BYTES[] = {
    [CLPICK_FLOAT32] = 4, [CLPICK_FLOAT16] = 2, [CLPICK_INT32] = 4,
    [CLPICK_INT16] = 2,   [CLPICK_INT8] = 1,    [CLPICK_UINT8] = 1,
};

/* ---- Elements ---- */

static double from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    if (exponent == 31) return NAN;
    double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

/* For values within half's range. A fraction that rounds up carries into the exponent. */
static uint16_t to_half(double value) {
    int exponent;
    frexp(fmax(fabs(value), 0x1p-14), &exponent);
    return (uint16_t)((value < 0 ? 0x8000 : 0) + (exponent + 13) * 1024 + lrint(ldexp(fabs(value), 11 - exponent)));
}

static double load(clpick_type type, const void *values, size_t at) {
    switch (type) {
    case CLPICK_FLOAT32: return ((const float *)values)[at];
    case CLPICK_FLOAT16: return from_half(((const uint16_t *)values)[at]);
    case CLPICK_INT32: return ((const int32_t *)values)[at];
    case CLPICK_INT16: return ((const int16_t *)values)[at];
    case CLPICK_INT8: return ((const int8_t *)values)[at];
    default: return ((const uint8_t *)values)[at];
    }
}

/* Returns the value as the tensor now holds it. */
static double store(const sample *data, int slot, size_t at, double value) {
    clpick_type type = data->layer->tensors[slot].type;
    void *values = data->contents[slot];
    switch (type) {
    case CLPICK_FLOAT32: ((float *)values)[at] = (float)value; break;
    case CLPICK_FLOAT16: ((uint16_t *)values)[at] = to_half(value); break;
    case CLPICK_INT32: ((int32_t *)values)[at] = (int32_t)value; break;
    case CLPICK_INT16: ((int16_t *)values)[at] = (int16_t)value; break;
    case CLPICK_INT8: ((int8_t *)values)[at] = (int8_t)value; break;
    default: ((uint8_t *)values)[at] = (uint8_t)value;
    }
    return load(type, values, at);
}

static size_t pixels_of(const formula *f) { return f->down.outputs * f->across.outputs; }
static size_t outputs_of(const formula *f) { return f->batches * f->groups * f->features * pixels_of(f); }
static size_t depth_of(const formula *f) { return f->channels * f->down.taps * f->across.taps; }

/* Where the element that comes `index`th, counting by batch, channel, y and x, lies under these strides. */
static size_t place(size_t index, size_t channels, size_t height, size_t width, const size_t *strides) {
    size_t row = index / width, plane = row / height;
    return plane / channels * strides[0] + plane % channels * strides[1] + row % height * strides[2] +
           index % width * strides[3];
}

static size_t output_place(const formula *f, size_t index, const size_t *strides) {
    return place(index, f->groups * f->features, f->down.outputs, f->across.outputs, strides);
}

/* ---- Random numbers ---- */

static uint64_t random_state;

/* Strictly between 0 and 1, from the upper half of a linear congruential generator. */
static double uniform(void) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return ((double)(random_state >> 32) + 0.5) * 0x1p-32;
}

static double normal(void) {
    double radius = sqrt(-2 * log(uniform()));
    return radius * cos(6.283185307179586 * uniform());
}

static double lowest_byte(clpick_type type) { return type == CLPICK_INT8 ? -128 : 0; }

/* A value that the type holds exactly. */
static float draw(clpick_type type, double size) {
    if (type == CLPICK_INT8 || type == CLPICK_UINT8) return (float)(lowest_byte(type) + floor(256 * uniform()));
    return (float)(type == CLPICK_FLOAT16 ? from_half(to_half(size * normal())) : size * normal());
}

/* ---- The right answer ---- */

typedef struct {
    float *input;    /* dense, less its zero point */
    float *filters;  /* one group's distinct filters */
    float *patch;    /* what one output pixel reads */
    double *sums;    /* of that patch with each distinct filter */
    size_t *filter;  /* which of them each feature of the group has */
    size_t distinct; /* a large layer repeats a few in random order, so its reference costs a fraction of the layer */
} workspace;

static void draw_input(const sample *data, workspace *space, size_t count) {
    const formula *f = data->formula;
    const clpick_tensor *input = &data->layer->tensors[CLPICK_INPUT];
    for (size_t index = 0; index < count; index++) {
        size_t at = place(index, f->groups * f->channels, f->down.size, f->across.size, f->input_strides);
        double value = store(data, CLPICK_INPUT, input->offset + at, draw(input->type, 1));
        space->input[index] = (float)(value - f->input_zero_point);
    }
}

static void draw_filters(const sample *data, workspace *space, size_t batch, size_t group) {
    const formula *f = data->formula;
    size_t depth = depth_of(f);
    for (size_t feature = 0; feature < f->features; feature++) { /* a shuffle */
        size_t other = (size_t)(uniform() * (double)(feature + 1));
        space->filter[feature] = space->filter[other];
        space->filter[other] = feature % space->distinct;
    }
    for (size_t at = 0; at < space->distinct * depth; at++)
        space->filters[at] = draw(data->layer->tensors[CLPICK_WEIGHTS].type, 1 / sqrt((double)depth));
    for (size_t feature = 0; feature < f->features; feature++) {
        const size_t *strides = f->weights_strides;
        const float *value = space->filters + space->filter[feature] * depth;
        size_t start = batch * strides[0] + (group * f->features + feature) * strides[1];
        for (size_t channel = 0; channel < f->channels; channel++)
            for (size_t y = 0; y < f->down.taps; y++)
                for (size_t x = 0; x < f->across.taps; x++)
                    store(data, CLPICK_WEIGHTS, start + channel * strides[2] + y * strides[3] + x * strides[4],
                          *value++);
    }
}

/* Returns the patch's sum. A position before the image wraps round to one far beyond it. */
static double gather_patch(const formula *f, const float *image, size_t pixel, float *patch) {
    const window *down = &f->down, *across = &f->across;
    size_t top = pixel / across->outputs * down->stride - down->before;
    size_t left = pixel % across->outputs * across->stride - across->before;
    double total = 0;
    for (size_t channel = 0; channel < f->channels; channel++, image += down->size * across->size)
        for (size_t row = 0, y = top; row < down->taps; row++, y += down->dilation)
            for (size_t column = 0, x = left; column < across->taps; column++, x += across->dilation)
                total += *patch++ = y < down->size && x < across->size ? image[y * across->size + x] : 0;
    return total;
}

static void sum_products(const sample *data, workspace *space, size_t batch, size_t group) {
    const formula *f = data->formula;
    size_t depth = depth_of(f), pixels = pixels_of(f), part = batch * f->groups + group;
    const float *image = space->input + part * f->channels * f->down.size * f->across.size;
    for (size_t pixel = 0; pixel < pixels; pixel++) {
        double patch_sum = gather_patch(f, image, pixel, space->patch);
        for (size_t filter = 0; filter < space->distinct; filter++) {
            double sum = 0;
            for (size_t at = 0; at < depth; at++) sum += (double)space->patch[at] * space->filters[filter * depth + at];
            space->sums[filter] = sum;
        }
        for (size_t feature = 0; feature < f->features; feature++) {
            int zero_point = f->weights_zero_points[(group * f->features + feature) % f->weights_zero_point_count];
            data->expected[(part * f->features + feature) * pixels + pixel] =
                space->sums[space->filter[feature]] - zero_point * patch_sum;
        }
    }
}

static bool multiply(const sample *data) {
    const formula *f = data->formula;
    size_t depth = depth_of(f), inputs = f->batches * f->groups * f->channels * f->down.size * f->across.size;
    bool cheap = (double)outputs_of(f) * (double)depth < CHEAP_REFERENCE_PRODUCTS || f->features < DISTINCT_FILTERS;
    size_t distinct = cheap ? f->features : DISTINCT_FILTERS;
    workspace space = {
        .input = calloc(inputs, sizeof(float)),
        .filters = calloc(distinct * depth, sizeof(float)),
        .patch = calloc(depth, sizeof(float)),
        .sums = calloc(distinct, sizeof(double)),
        .filter = calloc(f->features, sizeof(size_t)),
        .distinct = distinct,
    };
    bool allocated = space.input && space.filters && space.patch && space.sums && space.filter;
    if (allocated) draw_input(data, &space, inputs);
    for (size_t group = 0; allocated && group < f->groups; group++) {
        for (size_t batch = 0; batch < f->batches; batch++) {
            if (batch == 0 || f->weights_strides[0]) draw_filters(data, &space, batch, group);
            sum_products(data, &space, batch, group);
        }
    }
    free(space.input);
    free(space.filters);
    free(space.patch);
    free(space.sums);
    free(space.filter);
    return allocated;
}

static void draw_bias_and_scale(const sample *data) {
    const clpick_tensor *bias = &data->layer->tensors[CLPICK_BIAS];
    size_t outputs = outputs_of(data->formula);
    /* A positive mean keeps a ReLU from leaving a small output nothing but rounding error. */
    for (size_t at = 0; at < bias->bytes / ITEM_BYTES[bias->type]; at++)
        store(data, CLPICK_BIAS, at, (normal() + 1) * (bias->type == CLPICK_INT32 ? 1000 : 0.5));
    double typical = 1;
    for (size_t index = 0; index < outputs; index++) typical += fabs(data->expected[index]) / (double)outputs;
    for (size_t at = 0; at < data->layer->tensors[CLPICK_SCALE].bytes / sizeof(float); at++)
        store(data, CLPICK_SCALE, at, (0.5 + 1.5 * uniform()) * 64 / typical);
}

static void apply_epilogue(const sample *data) {
    const formula *f = data->formula;
    const clpick_tensor *tensors = data->layer->tensors, *output = &tensors[CLPICK_OUTPUT];
    const float *scale = data->contents[CLPICK_SCALE];
    for (size_t index = 0; index < outputs_of(f); index++) {
        double value = f->alpha * data->expected[index];
        if (f->beta != 0) {
            size_t at = output->offset + output_place(f, index, f->output_strides);
            value += f->beta * store(data, CLPICK_OUTPUT, at, normal());
        }
        if (data->contents[CLPICK_BIAS])
            value +=
                load(tensors[CLPICK_BIAS].type, data->contents[CLPICK_BIAS], output_place(f, index, f->bias_strides));
        if (value < 0) value *= f->negative_slope;
        if (f->ceiling != 0) value = fmin(value, f->ceiling);
        if (scale) {
            float scaled = (float)value * scale[index / pixels_of(f) % (f->groups * f->features)];
            double lowest = lowest_byte(output->type);
            value = fmin(fmax(rint(scaled) + f->output_zero_point, lowest), lowest + 255);
        }
        data->expected[index] = value;
    }
}

bool make_sample(sample *made, const clpick_layer *layer, const formula *f) {
    *made = (sample){layer, f, {NULL}, calloc(outputs_of(f), sizeof(double))};
    random_state = 1;
    if (!made->expected) return false;
    for (int slot = 0; slot < CLPICK_TENSORS; slot++) {
        size_t bytes = layer->tensors[slot].bytes;
        if (!bytes) continue;
        if (!(made->contents[slot] = malloc(bytes))) return false;
        memset(made->contents[slot], POISON, bytes);
    }
    if (!multiply(made)) return false;
    draw_bias_and_scale(made);
    apply_epilogue(made);
    return true;
}

void free_sample(sample *made) {
    for (int slot = 0; slot < CLPICK_TENSORS; slot++) free(made->contents[slot]);
    free(made->expected);
    *made = (sample){0};
}

bool judge(const sample *data, void *output, double *error, char *fault, size_t fault_size) {
    const formula *f = data->formula;
    const clpick_tensor *tensor = &data->layer->tensors[CLPICK_OUTPUT];
    unsigned char *bytes = output;
    double wrong = 0, right = 0, worst = 0;
    for (size_t index = 0; index < outputs_of(f); index++) {
        size_t at = tensor->offset + output_place(f, index, f->output_strides);
        double difference = load(tensor->type, output, at) - data->expected[index];
        wrong += difference * difference;
        right += data->expected[index] * data->expected[index];
        worst = fmax(worst, fabs(difference));
        memset(bytes + at * ITEM_BYTES[tensor->type], POISON, ITEM_BYTES[tensor->type]);
    }
    for (size_t at = 0; at < tensor->bytes; at++) {
        if (bytes[at] != POISON) {
            snprintf(fault, fault_size, "wrote between the output's rows");
            return false;
        }
    }
    if (right == 0) right = 1;
    if (!isfinite(wrong)) wrong = worst = INFINITY;
    *error = sqrt(wrong / right);
    worst /= sqrt(right / (double)outputs_of(f));
    if (*error <= f->error_limit && worst <= f->element_limit) return true;
    snprintf(fault, fault_size, "error %.2g, worst element %.2g; the limit is %g", *error, worst, f->error_limit);
    return false;
}
