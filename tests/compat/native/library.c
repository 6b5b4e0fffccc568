/* A library that calls OpenCL under a lock of its own. Each function doubles a number. */
#include "scene.h"
#include <pthread.h>

static int doubled(int number) {
    if (!context) begin();
    set_all(host, number), count = N;
    cl_mem x = BUFFER(CL_MEM_COPY_HOST_PTR, host);
    SET(twice, 0, x), RUN(queue, twice, NO_EVENTS), READ(queue, x);
    return host[0];
}

int with_a_mutex(int number) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    number = doubled(number);
    return pthread_mutex_unlock(&lock), number;
}

int with_a_spin_lock(int number) {
    static char lock;
    while (__atomic_test_and_set(&lock, __ATOMIC_ACQUIRE)) {}
    number = doubled(number);
    return __atomic_clear(&lock, __ATOMIC_RELEASE), number;
}
