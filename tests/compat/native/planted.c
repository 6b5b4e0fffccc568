/* Mistakes of a host in C. A comment names the finding that its line must get, and each case is
 * correct when `fixed`. A real driver is not given those that are marked as unsafe. */
#include "scene.h"
#include <pthread.h>
#include <unistd.h>

#define ONES BUFFER(CL_MEM_COPY_HOST_PTR, host)
/* It lets a real driver finish, but orders nothing. */
#define DOZE(queue) (clFlush(queue), usleep(getenv("DOZE") ? 200000 : 0))

CASE(two_queues_with_no_event) {
    cl_event done;
    cl_mem x = ONES;
    SET(twice, 0, x);
    RUN(queue, twice, 0, NULL, &done);
    DOZE(queue);
    clEnqueueReadBuffer(other, x, CL_TRUE, 0, BYTES, host, fixed, fixed ? &done : NULL, NULL); // queue-race
    return all(host, 2);
}

CASE(source_changed_during_a_copy) {
    cl_mem x = BUFFER(0, NULL);
    clEnqueueWriteBuffer(queue, x, fixed, 0, BYTES, host + N, NO_EVENTS); // host-race
    DOZE(queue);
    set_all(host + N, 7);
    READ(queue, x);
    return all(host, 1);
}

CASE(lent_array_read_with_no_map) {
    cl_mem x = BUFFER(CL_MEM_USE_HOST_PTR, host);
    SET(twice, 0, x);
    RUN(queue, twice, NO_EVENTS); // unread-result
    if (fixed) MAP(x, CL_MAP_READ);
    clFinish(queue);
    int right = all(host, 2);
    if (fixed) UNMAP(x, host), clFinish(queue);
    return clReleaseMemObject(x), right;
}

CASE(lent_array_written_with_no_map) {
    cl_mem x = BUFFER(CL_MEM_USE_HOST_PTR, host + N);
    if (fixed) MAP(x, CL_MAP_WRITE);
    set_all(host + N, 3);
    if (fixed) UNMAP(x, host + N);
    READ(queue, x); // unmapped-write
    return clReleaseMemObject(x), all(host, 3);
}

CASE(launch_while_mapped) {
    cl_mem x = ONES;
    int *mapped = MAP(x, CL_MAP_WRITE);
    if (fixed) UNMAP(x, mapped);
    SET(twice, 0, x);
    RUN(queue, twice, NO_EVENTS); // mapped-use
    if (!fixed) UNMAP(x, mapped);
    READ(queue, x);
    return all(host, 2);
}

CASE(launch_past_the_end) {
    cl_mem x = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, BYTES + (fixed ? 8 : 4), host, NULL);
    count = N + 2;
    SET(twice, 0, x);
    RUN(queue, twice, NO_EVENTS); // out-of-bounds
    READ(queue, x);
    return all(host, 2);
}

CASE(never_uploaded) {
    cl_mem x = fixed ? ONES : BUFFER(0, NULL);
    SET(twice, 0, x);
    RUN(queue, twice, NO_EVENTS); // uninitialized-read
    READ(queue, x);
    return host[0] % 2 == 0;
}

CASE(kernel_writes_read_only) {
    cl_mem x = BUFFER((fixed ? 0 : CL_MEM_READ_ONLY) | CL_MEM_COPY_HOST_PTR, host);
    SET(twice, 0, x);
    RUN(queue, twice, NO_EVENTS); // const-write
    READ(queue, x);
    return all(host, 2);
}

CASE(kernel_reads_write_only) {
    cl_mem x = BUFFER((fixed ? 0 : CL_MEM_WRITE_ONLY) | CL_MEM_COPY_HOST_PTR, host);
    SET(twice, 0, x);
    RUN(queue, twice, NO_EVENTS); // api-misuse
    READ(queue, x);
    return all(host, 2);
}

CASE(two_buffers_on_one_array) {
    cl_mem x = BUFFER(CL_MEM_USE_HOST_PTR, host), y = BUFFER(CL_MEM_USE_HOST_PTR, host + fixed * N);
    cl_mem z = BUFFER(0, NULL);
    clEnqueueCopyBuffer(queue, x, z, 0, 0, BYTES, NO_EVENTS);
    clEnqueueCopyBuffer(queue, y, z, 0, 0, BYTES, NO_EVENTS); // api-misuse
    clFinish(queue), clReleaseMemObject(x), clReleaseMemObject(y);
    READ(queue, z);
    return all(host, 1);
}

CASE(parent_beside_its_sub_buffer) {
    int five = 5;
    cl_buffer_region second_half = {4096, 4096};
    cl_mem whole = clCreateBuffer(context, 0, 8192, NULL, NULL);
    cl_mem part = clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &second_half, NULL);
    SET(put, 0, whole), SET(put, 1, five);
    RUN(queue, put, NO_EVENTS);
    if (fixed) clFinish(queue);
    SET(put, 0, part);
    RUN(other, put, NO_EVENTS); // api-misuse
    clFinish(queue), clFinish(other);
    READ(queue, part);
    return all(host, 5);
}

CASE(write_after_the_unmap) {
    cl_mem x = ONES;
    int *mapped = MAP(x, CL_MAP_WRITE);
    if (fixed) set_all(mapped, 4);
    UNMAP(x, mapped), clFinish(queue); // api-misuse
    if (!fixed) set_all(mapped, 4);
    READ(queue, x);
    return all(host, 4);
}

CASE(write_to_a_map_for_reading) {
    cl_mem x = ONES;
    int *mapped = MAP(x, fixed ? CL_MAP_WRITE : CL_MAP_READ); // api-misuse
    set_all(mapped, 4);
    UNMAP(x, mapped);
    READ(queue, x);
    return all(host, 4);
}

CASE(one_image_as_source_and_target) {
    size_t origin[] = {0, 0, 0}, region[] = {N / 4, 1, 1};
    cl_image_format format = {CL_RGBA, CL_SIGNED_INT32};
    cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, N / 4, 1};
    cl_mem from = clCreateImage(context, CL_MEM_COPY_HOST_PTR, &format, &shape, host, NULL);
    cl_mem to = fixed ? clCreateImage(context, 0, &format, &shape, NULL, NULL) : from;
    cl_kernel dim = kernel("dim");
    SET(dim, 0, from), SET(dim, 1, to), count = N / 4;
    RUN(queue, dim, NO_EVENTS); // api-misuse
    clEnqueueReadImage(queue, to, CL_TRUE, origin, region, 0, 0, host, NO_EVENTS);
    return all(host, 2);
}

CASE(int_for_a_float) {
    int whole = 2;
    float real = 2;
    cl_mem x = ONES;
    cl_kernel scale = kernel("scale");
    SET(scale, 0, x);
    clSetKernelArg(scale, 1, 4, fixed ? (void *) &real : (void *) &whole); // api-misuse
    RUN(queue, scale, NO_EVENTS);
    READ(queue, x);
    return all(host, 2);
}

static void *set_and_launch(void *kernel) {
    int six = 6;
    cl_mem x = ONES;
    SET(kernel, 0, x), SET(kernel, 1, six);
    RUN(queue, kernel, NO_EVENTS);
    READ(queue, x);
    return NULL;
}

CASE(one_kernel_in_two_threads) {
    int five = 5;
    pthread_t thread;
    cl_mem x = ONES;
    SET(put, 0, x), SET(put, 1, five);
    pthread_create(&thread, NULL, set_and_launch, fixed ? kernel("put") : put);
    pthread_join(thread, NULL);
    RUN(queue, put, NO_EVENTS); // api-misuse
    return all(host, 6);
}

CASE(wait_with_no_flush) {
    cl_event done;
    cl_mem x = ONES;
    SET(twice, 0, x);
    RUN(queue, twice, 0, NULL, &done);
    if (fixed) clFlush(queue);
    clEnqueueReadBuffer(other, x, CL_TRUE, 0, BYTES, host, 1, &done, NULL); // api-misuse
    return all(host, 2);
}

static volatile int called;

static void CL_CALLBACK finishing(cl_event event, cl_int status, void *unused) {
    if (!fixed) clFinish(other); // api-misuse
    called = 1;
}

CASE(blocking_in_a_callback) {
    cl_event done;
    clEnqueueMarkerWithWaitList(queue, 0, NULL, &done);
    clSetEventCallback(done, CL_COMPLETE, finishing, NULL);
    clFinish(queue);
    while (!called) usleep(1000);
    return 1;
}

CASE(argument_released_before_the_launch) { // unsafe
    cl_mem x = ONES;
    SET(twice, 0, x);
    if (!fixed) clReleaseMemObject(x);
    return RUN(queue, twice, NO_EVENTS) == (fixed ? CL_SUCCESS : CL_INVALID_MEM_OBJECT); // use-after-free
}

CASE(released_twice) { // unsafe
    cl_mem x = ONES;
    if (fixed) clRetainMemObject(x);
    clReleaseMemObject(x);
    return clReleaseMemObject(x) == (fixed ? CL_SUCCESS : CL_INVALID_MEM_OBJECT); // double-free
}

CASE(handle_of_another_kind) { // unsafe
    cl_command_queue given = fixed ? queue : (cl_command_queue) context;
    return clFlush(given) == (fixed ? CL_SUCCESS : CL_INVALID_COMMAND_QUEUE); // api-misuse
}

CASE(host_pointer_to_nothing) { // unsafe
    cl_mem x = ONES;
    void *to = fixed ? host : (void *) 4096;
    cl_int code = clEnqueueReadBuffer(queue, x, CL_TRUE, 0, BYTES, to, NO_EVENTS); // api-misuse
    return code == (fixed ? CL_SUCCESS : CL_INVALID_VALUE);
}

CASE(lent_array_freed_too_soon) { // unsafe
    size_t bytes = 1 << 20; /* so large that `free` gives its pages back */
    int *array = calloc(bytes, 1);
    cl_mem x = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, bytes, array, NULL);
    if (!fixed) free(array);
    READ(queue, x); // use-after-free
    return clReleaseMemObject(x), !fixed || all(host, 0);
}

/* Shared virtual memory */

#define SVM() clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0)
#define SVM_MAP(pointer, flags) clEnqueueSVMMap(queue, CL_TRUE, flags, pointer, BYTES, NO_EVENTS)
#define SVM_UNMAP(pointer) clEnqueueSVMUnmap(queue, pointer, NO_EVENTS)
#define SVM_COPY(to, from) clEnqueueSVMMemcpy(queue, CL_TRUE, to, from, BYTES, NO_EVENTS)

CASE(svm_written_with_no_map) {
    int *x = SVM();
    if (fixed) SVM_MAP(x, CL_MAP_WRITE);
    set_all(x, 3);
    if (fixed) SVM_UNMAP(x);
    SVM_COPY(host, x); // unmapped-write
    return clSVMFree(context, x), all(host, 3);
}

CASE(svm_read_with_no_map) {
    int *x = SVM();
    SVM_MAP(x, CL_MAP_WRITE), set_all(x, 3), SVM_UNMAP(x);
    clSetKernelArgSVMPointer(twice, 0, x);
    RUN(queue, twice, NO_EVENTS), clFinish(queue); // unread-result
    if (fixed) SVM_MAP(x, CL_MAP_READ);
    int right = all(x, 6);
    if (fixed) SVM_UNMAP(x), clFinish(queue);
    return clSVMFree(context, x), right;
}

CASE(svm_used_while_mapped) {
    int *x = SVM();
    SVM_MAP(x, CL_MAP_WRITE), set_all(x, 3);
    if (fixed) SVM_UNMAP(x);
    SVM_COPY(host, x); // mapped-use
    return clSVMFree(context, x), all(host, 3);
}

CASE(svm_never_written) {
    int *x = SVM();
    if (fixed) SVM_COPY(x, host);
    clSetKernelArgSVMPointer(twice, 0, x);
    RUN(queue, twice, NO_EVENTS), clFinish(queue); // uninitialized-read
    return clSVMFree(context, x), 1;
}

CASE(svm_overrun_from_the_middle) {
    int *x = SVM(), two = 2;
    clEnqueueSVMMemFill(queue, x, &two, sizeof two, BYTES, NO_EVENTS);
    clSetKernelArgSVMPointer(twice, 0, x + 8), count = N - 7 - fixed;
    RUN(queue, twice, NO_EVENTS); // out-of-bounds
    SVM_COPY(host, x);
    return host[7] == 2 && host[8] == 4 && host[N - 1] == 4;
}

CASE(svm_freed_under_a_command) {
    int *x = SVM();
    SVM_COPY(x, host);
    clSetKernelArgSVMPointer(twice, 0, x);
    RUN(queue, twice, NO_EVENTS);
    DOZE(queue);
    if (fixed) clEnqueueSVMFree(queue, 1, (void **) &x, NULL, NULL, NO_EVENTS);
    else clSVMFree(context, x); // use-after-free
    return 1;
}

CASE(svm_used_after_its_free) { // unsafe
    int *x = SVM();
    if (!fixed) clSVMFree(context, x);
    return !SVM_COPY(x, host); // use-after-free
}

CASE(svm_freed_twice) { // unsafe
    int *x = SVM();
    if (!fixed) clSVMFree(context, x);
    return clSVMFree(context, x), 1; // double-free
}

CASE(host_memory_passed_as_svm) { // unsafe
    cl_int code = clSetKernelArgSVMPointer(twice, 0, fixed ? SVM() : host); // api-misuse
    return code == (fixed ? CL_SUCCESS : CL_INVALID_VALUE);
}

typedef struct node { struct node *next; int value; } node;

CASE(svm_list_with_an_undeclared_node) {
    node *first = SVM(), *second = SVM();
    SVM_MAP(first, CL_MAP_WRITE), SVM_MAP(second, CL_MAP_WRITE);
    first[0] = (node){second + 3, 10}, second[3] = (node){first + 1, 20}, first[1] = (node){0, 30};
    SVM_UNMAP(first), SVM_UNMAP(second);
    cl_mem sum = ONES;
    cl_kernel total = kernel("total");
    clSetKernelArgSVMPointer(total, 0, first), SET(total, 1, sum), count = 1;
    if (fixed) clSetKernelExecInfo(total, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof second, &second);
    RUN(queue, total, NO_EVENTS); // out-of-bounds
    READ(queue, sum);
    return host[0] == 61;
}
