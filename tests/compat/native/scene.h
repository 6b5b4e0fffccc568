/* What every C program here starts from. Its arguments are `bug` or `twin`, and names of cases. */
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define N 64
#define BYTES (N * sizeof(int))
#define NO_EVENTS 0, NULL, NULL
/* Macros, so that a finding names the line of the case. */
#define BUFFER(flags, host) clCreateBuffer(context, flags, BYTES, host, NULL)
#define SET(kernel, index, value) clSetKernelArg(kernel, index, sizeof value, &value)
#define RUN(queue, kernel, ...) clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &count, NULL, __VA_ARGS__)
#define READ(queue, buffer) clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, BYTES, host, NO_EVENTS)
#define MAP(buffer, flags) clEnqueueMapBuffer(queue, buffer, CL_TRUE, flags, 0, BYTES, NO_EVENTS, NULL)
#define UNMAP(buffer, pointer) clEnqueueUnmapMemObject(queue, buffer, pointer, NO_EVENTS)

static const char *source =
    "__kernel void twice(__global int *x) { x[get_global_id(0)] *= 2; }\n"
    "__kernel void put(__global int *x, int value) { x[get_global_id(0)] = value; }\n"
    "__kernel void copy(__global int *to, __global int *from) {\n"
    "    to[get_global_id(0)] = from[get_global_id(0)];\n"
    "}\n"
    "__kernel void scale(__global int *x, float by) { x[get_global_id(0)] *= by < 1 ? 2 : by; }\n"
    "__kernel void dim(__read_only image2d_t from, __write_only image2d_t to) {\n"
    "    int2 at = (int2)(get_global_id(0), 0);\n"
    "    write_imagei(to, at, read_imagei(from, at) * 2);\n"
    "}\n"
    "typedef struct node { __global struct node *next; int value; } node;\n"
    "__kernel void total(__global node *first, __global int *sum) {\n"
    "    for (__global node *at = first; at; at = at->next) *sum += at->value;\n"
    "}\n"
    "__kernel void greet(void) { printf(\"from the kernel\\n\"); }\n";

static int fixed;
static size_t count;
static _Alignas(4096) int host[2 * N];
static cl_device_id device;
static cl_context context;
static cl_command_queue queue, other;
static cl_program program;
static cl_kernel twice, put, copy;

static cl_kernel kernel(const char *name) { return clCreateKernel(program, name, NULL); }

static int all(const int *values, int wanted) {
    for (int i = 0; i < N; i++)
        if (values[i] != wanted) return 0;
    return 1;
}

static void set_all(int *values, int value) {
    for (int i = 0; i < N; i++) values[i] = value;
}

static void begin(void) {
    cl_platform_id platform;
    if (clGetPlatformIDs(1, &platform, NULL)) exit(9);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, device, 0, NULL);
    other = clCreateCommandQueue(context, device, 0, NULL);
    program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    if (clBuildProgram(program, 0, NULL, "", NULL, NULL)) exit(8);
    twice = kernel("twice"), put = kernel("put"), copy = kernel("copy");
}

/* Each case is a function that says whether its answer was right. */
#define CASE(name) int name(void)
#include <dlfcn.h>

int main(int argc, char **argv) {
    fixed = !strcmp(argv[1], "twin");
    begin();
    for (int i = 2; i < argc; i++) {
        set_all(host, 1), set_all(host + N, 1), count = N;
        int right = ((int (*)(void)) dlsym(dlopen(NULL, RTLD_NOW), argv[i]))();
        clFinish(queue), clFinish(other);
        printf("%s %s\n", argv[i], right ? "right" : "wrong");
    }
}
