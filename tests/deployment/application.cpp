// A C++ application with Khronos's headers and its own queue. Layer L's tensor in slot S is the file "L.S".
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "clpick_layers.h"
#include "clpick_opencl.h" // whose prototypes must agree with Khronos's

static clpick_error error;

static void refused(bool accepted) { std::cout << (accepted ? "accepted" : error.message) << "\n"; }

static void make_mistakes(clpick_host *host, cl_context context, cl_device_id device) {
    const clpick_layer *layer = &clpick_layers[0];
    std::vector<char> zeros(1 << 20);
    refused(clpick_create(host, layer, nullptr, zeros.data(), nullptr, &error));
    refused(clpick_create(host, layer, zeros.data(), zeros.data(), (float *)zeros.data(), &error));
    clpick_op *op = clpick_create(host, layer, zeros.data(), zeros.data(), nullptr, nullptr);
    cl_mem small = clpick_allocate(host, 4, nullptr, nullptr), large = clpick_allocate(host, 1 << 20, nullptr, nullptr);
    refused(clpick_run(op, large, nullptr, small, &error));
    refused(clpick_run(op, large, nullptr, large, &error));
    refused(clpick_run(op, large, large, large, &error));
    refused(clpick_open(clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, nullptr), &error));
}

static bool run_layer(clpick_host *host, int number) {
    const clpick_layer *layer = &clpick_layers[number];
    std::vector<char> values[CLPICK_TENSORS];
    void *data[CLPICK_TENSORS];
    for (int slot = 0; slot < CLPICK_TENSORS; slot++) {
        std::ifstream file(std::to_string(number) + "." + std::to_string(slot), std::ios::binary);
        values[slot].assign(std::istreambuf_iterator<char>(file), {});
        if (values[slot].size() != layer->tensors[slot].bytes) return false;
        data[slot] = values[slot].empty() ? nullptr : values[slot].data();
    }
    auto upload = [&](int slot) { return clpick_allocate(host, values[slot].size(), data[slot], &error); };
    clpick_op *op = clpick_create(host, layer, layer->constant_weights ? data[CLPICK_WEIGHTS] : nullptr,
                                  data[CLPICK_BIAS], (float *)data[CLPICK_SCALE], &error);
    cl_mem output = nullptr;
    for (int call = 0; call < 2; call++) { // the second on other buffers
        cl_mem b = layer->constant_weights ? nullptr : upload(CLPICK_WEIGHTS);
        output = upload(CLPICK_OUTPUT);
        if (!op || !clpick_run(op, upload(CLPICK_INPUT), b, output, &error)) return false;
    }
    std::vector<char> &result = values[CLPICK_OUTPUT];
    clEnqueueReadBuffer(clpick_queue(host), output, CL_TRUE, 0, result.size(), result.data(), 0, nullptr, nullptr);
    std::ofstream(std::to_string(number) + ".result", std::ios::binary).write(result.data(), result.size());
    std::cout << clpick_plan_of(op)->kernel << "\n";
    clpick_destroy(op);
    return true;
}

int main(int count, char **) {
    cl_device_id device;
    clpick_devices(&device, 1);
    cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
    clpick_host *host = clpick_open(clCreateCommandQueue(context, device, 0, nullptr), &error);
    if (count > 1) {
        make_mistakes(host, context, device);
        return 0;
    }
    for (int number = 0; number < CLPICK_LAYERS; number++) {
        if (!run_layer(host, number)) {
            std::cerr << clpick_layers[number].name << ": " << error.message << "\n";
            return 1;
        }
    }
    clpick_close(host);
}
