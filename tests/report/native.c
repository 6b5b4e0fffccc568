/* A program whose kernel races with a fill on another queue. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

static const char *source =
    "__kernel void twice(__global float *dst, __global const float *src) {\n"
    "    dst[get_global_id(0)] = 2 * src[get_global_id(0)];\n"
    "}\n";
static float host[64];

static cl_mem make(cl_context context) {
    cl_mem made = clCreateBuffer(context, 0, sizeof host, NULL, NULL);
    return made;
}

static void launch(cl_command_queue queue, cl_kernel kernel, size_t size) {
    clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, NULL, 0, NULL, NULL);
}

int main(void) {
    cl_platform_id platform;
    cl_device_id device;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue upload = clCreateCommandQueue(context, device, 0, NULL);
    cl_command_queue compute = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 0, NULL, "", NULL, NULL);
    cl_kernel twice = clCreateKernel(program, "twice", NULL);
    cl_mem lent =
        clCreateBuffer(context, CL_MEM_USE_HOST_PTR, sizeof host, host, NULL);
    struct { cl_mem cells; } grid;
    grid.cells = make(context);
    clEnqueueFillBuffer(upload, grid.cells, host, 4, 0, sizeof host, 0, NULL, NULL);
    clSetKernelArg(twice, 0, sizeof lent, &lent);
    clSetKernelArg(twice, 1, sizeof grid.cells, &grid.cells);
    launch(compute, twice, 64);
    clFinish(upload);
    clFinish(compute);
    return 0;
}
