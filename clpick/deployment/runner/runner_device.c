/* Finds the device and writes down what its driver reports, in the form that `--target` reads. */
#include "runner.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MOST_DEVICES 64
#define COMPUTE_CAPABILITY_MAJOR_NV 0x4000
#define COMPUTE_CAPABILITY_MINOR_NV 0x4001

typedef enum { TEXT, UINT, ULONG, SIZE, SIZES } answer_type;

typedef struct {
    const char *name;
    cl_uint code;
    answer_type type;
} query;

/* Those before TYPE make the fingerprint. */
static const query QUERIES[] = {
    {"NAME", CL_DEVICE_NAME, TEXT},
    {"VENDOR", CL_DEVICE_VENDOR, TEXT},
    {"VENDOR_ID", CL_DEVICE_VENDOR_ID, UINT},
    {"VERSION", CL_DEVICE_VERSION, TEXT},
    {"DRIVER_VERSION", CL_DRIVER_VERSION, TEXT},
    {"MAX_COMPUTE_UNITS", CL_DEVICE_MAX_COMPUTE_UNITS, UINT},
    {"TYPE", CL_DEVICE_TYPE, ULONG},
    {"MAX_CLOCK_FREQUENCY", CL_DEVICE_MAX_CLOCK_FREQUENCY, UINT},
    {"NATIVE_VECTOR_WIDTH_FLOAT", CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT, UINT},
    {"MAX_WORK_GROUP_SIZE", CL_DEVICE_MAX_WORK_GROUP_SIZE, SIZE},
    {"MAX_WORK_ITEM_SIZES", CL_DEVICE_MAX_WORK_ITEM_SIZES, SIZES},
    {"LOCAL_MEM_SIZE", CL_DEVICE_LOCAL_MEM_SIZE, ULONG},
    {"MAX_MEM_ALLOC_SIZE", CL_DEVICE_MAX_MEM_ALLOC_SIZE, ULONG},
    {"IMAGE_SUPPORT", CL_DEVICE_IMAGE_SUPPORT, UINT},
    {"IMAGE2D_MAX_WIDTH", CL_DEVICE_IMAGE2D_MAX_WIDTH, SIZE},
    {"IMAGE2D_MAX_HEIGHT", CL_DEVICE_IMAGE2D_MAX_HEIGHT, SIZE},
    {"EXTENSIONS", CL_DEVICE_EXTENSIONS, TEXT},
};
static const query NVIDIA_QUERIES[] = {
    {"COMPUTE_CAPABILITY_MAJOR_NV", COMPUTE_CAPABILITY_MAJOR_NV, UINT},
    {"COMPUTE_CAPABILITY_MINOR_NV", COMPUTE_CAPABILITY_MINOR_NV, UINT},
};

static void *ask(cl_device_id device, cl_uint name, size_t *size) {
    cl_int code = clGetDeviceInfo(device, name, 0, NULL, size);
    void *answer = code ? NULL : calloc(*size + 1, 1);
    if (!answer || clGetDeviceInfo(device, name, *size, answer, NULL))
        give_up("run_failed", "the driver does not answer query 0x%X", (unsigned)name);
    return answer;
}

static const char *ask_text(cl_device_id device, cl_uint name) {
    size_t size;
    return ask(device, name, &size);
}

cl_device_id numbered_device(size_t number) {
    cl_device_id devices[MOST_DEVICES];
    size_t count = clpick_devices(devices, MOST_DEVICES);
    if (!count) give_up("run_failed", "no OpenCL device. CLPICK_OPENCL_LIBRARY can name the driver's library.");
    if (number < count) return devices[number];
    for (size_t at = 0; at < count; at++) fprintf(stderr, "%zu: %s\n", at, ask_text(devices[at], CL_DEVICE_NAME));
    give_up("run_failed", "there is no device %zu; those above are attached", number);
}

void write_quoted(FILE *file, const char *text) {
    fputc('"', file);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        fprintf(file, *at < ' ' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    fputc('"', file);
}

static void write_answer(FILE *file, cl_device_id device, const query *asked) {
    size_t size;
    void *answer = ask(device, asked->code, &size);
    fprintf(file, "%s\"%s\":", asked == QUERIES ? "" : ",", asked->name);
    switch (asked->type) {
    case TEXT: write_quoted(file, answer); break;
    case UINT: fprintf(file, "%" PRIu32, *(cl_uint *)answer); break;
    case ULONG: fprintf(file, "%" PRIu64, *(cl_ulong *)answer); break;
    case SIZE: fprintf(file, "%zu", *(size_t *)answer); break;
    case SIZES:
        for (size_t at = 0; at < size / sizeof(size_t); at++)
            fprintf(file, "%c%zu", at ? ',' : '[', ((size_t *)answer)[at]);
        fputc(']', file);
    }
    free(answer);
}

void save_profile(const void *given, outcome *result) {
    const profile_job *job = given;
    cl_device_id device = numbered_device(job->device);
    size_t size;
    char platform_name[1024] = "";
    cl_platform_id *platform = ask(device, CL_DEVICE_PLATFORM, &size);
    clGetPlatformInfo(*platform, CL_PLATFORM_NAME, sizeof platform_name - 1, platform_name, NULL);

    FILE *file = fopen(job->file, "w");
    if (!file) give_up("run_failed", "%s: %s", job->file, strerror(errno));
    fputs(START_OF_PROFILE "\"platforms\":[{\"CL_PLATFORM_NAME\":", file);
    write_quoted(file, platform_name);
    fputs("}],\"devices\":[{\"online\":[{", file);
    for (size_t at = 0; at < sizeof QUERIES / sizeof *QUERIES; at++) write_answer(file, device, &QUERIES[at]);
    if (strstr(ask_text(device, CL_DEVICE_EXTENSIONS), "cl_nv_device_attribute_query"))
        for (size_t at = 0; at < sizeof NVIDIA_QUERIES / sizeof *NVIDIA_QUERIES; at++)
            write_answer(file, device, &NVIDIA_QUERIES[at]);
    fputs("}]}]}\n", file);
    if (fclose(file)) give_up("run_failed", "%s: %s", job->file, strerror(errno));
    snprintf(result->message, sizeof result->message, "%s", ask_text(device, CL_DEVICE_NAME));
}
