/* A USE_HOST_PTR array that the host uses with no map. A CPU driver prints the right answer, since
 * its device works in the array itself. A discrete GPU works in a copy.
 *
 *     cc -g examples/use_host_ptr.c -lOpenCL -o use_host_ptr
 *     simgpu run ./use_host_ptr            # names the bug, at its line
 *     simgpu run ./use_host_ptr --fixed
 */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <string.h>

static const char *source = "__kernel void twice(__global int *x) { x[get_global_id(0)] *= 2; }";
static _Alignas(4096) int numbers[] = {1, 2, 3, 4};

int main(int argc, char **argv) {
    int fixed = argc > 1 && !strcmp(argv[1], "--fixed");
    size_t count = 4;
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, NULL)) return fputs("there is no OpenCL driver\n", stderr), 1;
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 0, NULL, "", NULL, NULL);
    cl_kernel twice = clCreateKernel(program, "twice", NULL);

    cl_mem buffer = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, sizeof numbers, numbers, NULL);
    clSetKernelArg(twice, 0, sizeof buffer, &buffer);
    clEnqueueNDRangeKernel(queue, twice, 1, NULL, &count, NULL, 0, NULL, NULL);
    clFinish(queue);

    /* Only a map brings the array up to date. */
    if (fixed) clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ, 0, sizeof numbers, 0, NULL, NULL, NULL);
    printf("%d %d %d %d\n", numbers[0], numbers[1], numbers[2], numbers[3]);
    if (fixed) clEnqueueUnmapMemObject(queue, buffer, numbers, 0, NULL, NULL);

    clFinish(queue);
    clReleaseMemObject(buffer);
    clReleaseKernel(twice);
    clReleaseProgram(program);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
}
