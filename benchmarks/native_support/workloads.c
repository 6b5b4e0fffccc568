/* workloads (start | product | stencil | launches) COUNT: prints a checksum and its peak memory. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static const char *source =
    "__kernel void product(__global const float *a, __global float *c, int n) {\n"
    "    int x = get_global_id(0), y = get_global_id(1);\n"
    "    float sum = 0;\n"
    "    for (int k = 0; k < n; k++) sum += a[y * n + k] * a[k * n + x];\n"
    "    c[y * n + x] = sum;\n"
    "}\n"
    "__kernel void stencil(__global const float *a, __global float *c, int n) {\n"
    "    int x = get_global_id(0), y = get_global_id(1);\n"
    "    float sum = 0;\n"
    "    for (int j = -2; j <= 2; j++) for (int i = -2; i <= 2; i++)\n"
    "        sum += a[clamp(y + j, 0, n - 1) * n + clamp(x + i, 0, n - 1)];\n"
    "    c[y * n + x] = sum;\n"
    "}\n"
    "__kernel void launches(__global const float *a, __global float *c, int n) {\n"
    "    c[get_global_id(0)] = a[get_global_id(0)] + n;\n"
    "}\n";

int main(int argc, char **argv) {
    cl_platform_id platform;
    cl_device_id device;
    if (argc != 3 || clGetPlatformIDs(1, &platform, NULL)) return 2;
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    double checksum = 0;
    if (strcmp(argv[1], "start")) {
        int count = atoi(argv[2]), tiny = !strcmp(argv[1], "launches");
        size_t side = tiny ? 4 : count, sizes[] = {side, side}, n = side * side;
        float *host = malloc(n * sizeof *host);
        for (size_t i = 0; i < n; i++) host[i] = i % 7;
        cl_mem a = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, n * sizeof *host, host, NULL);
        cl_mem c = clCreateBuffer(context, 0, n * sizeof *host, NULL, NULL);
        cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
        if (clBuildProgram(program, 0, NULL, "", NULL, NULL)) return 3;
        cl_kernel kernel = clCreateKernel(program, argv[1], NULL);
        clSetKernelArg(kernel, 0, sizeof a, &a);
        clSetKernelArg(kernel, 1, sizeof c, &c);
        for (int i = tiny ? 1 : count; i <= count; i++) {
            cl_event done;
            clSetKernelArg(kernel, 2, sizeof i, &i);
            clEnqueueNDRangeKernel(queue, kernel, 2 - tiny, NULL, tiny ? &n : sizes, NULL, 0, NULL, &done);
            clReleaseEvent(done);
        }
        clEnqueueReadBuffer(queue, c, CL_TRUE, 0, n * sizeof *host, host, 0, NULL, NULL);
        for (size_t i = 0; i < n; i++) checksum += host[i];
        clReleaseKernel(kernel), clReleaseProgram(program);
        clReleaseMemObject(a), clReleaseMemObject(c);
    }
    clReleaseCommandQueue(queue), clReleaseContext(context);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%.0f %ld\n", checksum, usage.ru_maxrss);
}
