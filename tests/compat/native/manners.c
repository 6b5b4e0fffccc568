/* Correct uses of the C API, and programs that end badly. */
#include "scene.h"
#include <fenv.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define ONES BUFFER(CL_MEM_COPY_HOST_PTR, host)

static void overrun(void) {
    cl_mem x = ONES;
    SET(twice, 0, x), count = N + 1;
    RUN(queue, twice, NO_EVENTS), clFinish(queue);
}

CASE(crash_after_a_finding) { return overrun(), raise(SIGSEGV); }
CASE(status_after_a_finding) { overrun(), exit(7); }

CASE(end_with_no_wait) {
    cl_mem x = ONES;
    SET(twice, 0, x), count = N + 1;
    RUN(queue, twice, NO_EVENTS), exit(0);
}

CASE(sleeps) { return puts("asleep"), fflush(stdout), sleep(60); }

CASE(streams) {
    char line[32];
    printf("%s", fgets(line, sizeof line, stdin));
    count = 1, RUN(queue, kernel("greet"), NO_EVENTS), clFinish(queue);
    return 1;
}

CASE(rounding_mode_is_the_hosts_own) {
    const char *text = "__kernel void add(__global float *x) { x[0] += x[1]; }";
    float numbers[] = {1, 0x1p-30f};
    cl_program adding = clCreateProgramWithSource(context, 1, &text, NULL, NULL);
    clBuildProgram(adding, 0, NULL, NULL, NULL, NULL);
    cl_kernel add = clCreateKernel(adding, "add", NULL);
    cl_mem x = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof numbers, numbers, NULL);
    fesetround(FE_UPWARD);
    SET(add, 0, x), clEnqueueTask(queue, add, NO_EVENTS);
    clEnqueueReadBuffer(queue, x, CL_TRUE, 0, sizeof numbers, numbers, NO_EVENTS);
    int kept = fegetround() == FE_UPWARD;
    return fesetround(FE_TONEAREST), kept && numbers[0] == 1;
}

static _Atomic int calls;
static void CL_CALLBACK on_event(cl_event event, cl_int status, void *seen) {
    *(int *) seen = status == CL_COMPLETE && all(host, 2);
    calls++;
}
static void CL_CALLBACK on_destroy(cl_mem memory, void *unused) { calls++; }

CASE(sleeping_until_called_back) {
    int seen = 0;
    cl_event done;
    cl_mem x = ONES;
    calls = 0, SET(twice, 0, x), RUN(queue, twice, NO_EVENTS);
    clEnqueueReadBuffer(queue, x, CL_FALSE, 0, BYTES, host, 0, NULL, &done);
    clSetEventCallback(done, CL_COMPLETE, on_event, &seen);
    clSetMemObjectDestructorCallback(x, on_destroy, NULL);
    clReleaseMemObject(x), clReleaseEvent(done), clFlush(queue);
    while (calls < 2) usleep(1000);
    return seen;
}

CASE(user_event_holds_a_copy_back) {
    cl_event gate = clCreateUserEvent(context, NULL), done;
    cl_int status;
    cl_mem x = ONES;
    set_all(host, 0);
    clEnqueueReadBuffer(queue, x, CL_FALSE, 0, BYTES, host, 1, &gate, &done), clFlush(queue);
    clGetEventInfo(done, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
    clSetUserEventStatus(gate, CL_COMPLETE), clWaitForEvents(1, &done);
    return status > CL_RUNNING && all(host, 1);
}

CASE(binary_round_trip) {
    size_t size;
    clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    const unsigned char *binary = malloc(size);
    clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL);
    cl_program again = clCreateProgramWithBinary(context, 1, &device, &size, &binary, NULL, NULL);
    clBuildProgram(again, 0, NULL, NULL, NULL, NULL);
    cl_kernel same = clCreateKernel(again, "twice", NULL);
    cl_mem x = ONES;
    SET(same, 0, x), RUN(queue, same, NO_EVENTS), READ(queue, x);
    return all(host, 2);
}

CASE(codes_of_refused_calls) {
    cl_int empty, unknown, broken;
    char log[4096];
    const char *text = "__kernel void k(void) { missing = 1; }";
    size_t odd = 7;
    cl_mem x = ONES;
    clCreateBuffer(context, 0, 0, NULL, &empty);
    clCreateKernel(program, "thrice", &unknown);
    cl_program bad = clCreateProgramWithSource(context, 1, &text, NULL, NULL);
    broken = clBuildProgram(bad, 0, NULL, NULL, NULL, NULL);
    clGetProgramBuildInfo(bad, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
    return empty == CL_INVALID_BUFFER_SIZE && unknown == CL_INVALID_KERNEL_NAME
        && broken == CL_BUILD_PROGRAM_FAILURE && strstr(log, "missing")
        && RUN(queue, copy, NO_EVENTS) == CL_INVALID_KERNEL_ARGS
        && SET(twice, 1, x) == CL_INVALID_ARG_INDEX && !SET(twice, 0, x)
        && clEnqueueNDRangeKernel(queue, twice, 1, NULL, &count, &odd, NO_EVENTS) == CL_INVALID_WORK_GROUP_SIZE
        && clEnqueueReadBuffer(queue, x, CL_TRUE, 4, BYTES, host, NO_EVENTS) == CL_INVALID_VALUE;
}

CASE(siblings_of_a_mapped_sub_buffer) {
    int five = 5;
    cl_buffer_region halves[] = {{0, 4096}, {4096, 4096}};
    cl_mem whole = clCreateBuffer(context, 0, 8192, NULL, NULL), parts[2];
    for (int i = 0; i < 2; i++)
        parts[i] = clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, halves + i, NULL);
    int *mapped = MAP(parts[0], CL_MAP_WRITE);
    SET(put, 0, parts[1]), SET(put, 1, five), RUN(other, put, NO_EVENTS), READ(other, parts[1]);
    set_all(mapped, 1), UNMAP(parts[0], mapped);
    return all(host, 5);
}

static void CL_CALLBACK on_free(cl_command_queue on, cl_uint n, void *pointers[], void *unused) {
    clSVMFree(context, pointers[0]), calls += n;
}

CASE(svm_through_a_buffer) {
    cl_bool is_svm;
    int *x = clSVMAlloc(context, CL_MEM_READ_WRITE, 2 * BYTES, 128);
    clEnqueueSVMMemcpy(queue, CL_TRUE, x, host, 2 * BYTES, NO_EVENTS);
    cl_mem view = BUFFER(CL_MEM_USE_HOST_PTR, x);
    clGetMemObjectInfo(view, CL_MEM_USES_SVM_POINTER, sizeof is_svm, &is_svm, NULL);
    SET(twice, 0, view), RUN(queue, twice, NO_EVENTS);
    clEnqueueSVMMemcpy(queue, CL_FALSE, x + N, x, BYTES, NO_EVENTS);
    clEnqueueSVMMemcpy(queue, CL_TRUE, host, x + N, BYTES, NO_EVENTS);
    calls = 0, clReleaseMemObject(view);
    clEnqueueSVMFree(queue, 1, (void **) &x, on_free, NULL, NO_EVENTS), clFinish(queue);
    while (!calls) usleep(1000);
    return is_svm && (size_t) x % 128 == 0 && all(host, 2);
}

CASE(child_that_only_exits) {
    int status;
    fflush(stdout);
    if (!fork()) exit(0);
    return wait(&status), !status;
}

CASE(out_of_memory) {
    cl_ulong largest;
    cl_int code = CL_SUCCESS;
    clGetDeviceInfo(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof largest, &largest, NULL);
    while (!code) clCreateBuffer(context, 0, largest, NULL, &code);
    return code == CL_MEM_OBJECT_ALLOCATION_FAILURE;
}
