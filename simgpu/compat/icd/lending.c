/* Ends one kind of deadlock, which only a driver that is written in Python can get into.
 *
 * A library such as Halide takes a lock of its own and calls OpenCL, which here needs the GIL.
 * Meanwhile another thread enters the library with the GIL held, and waits for that lock. No Python
 * can run then, so this is C. When Python's pulse stops, each thread is sampled with a signal. One
 * that has the GIL, and whose registers stay the same, is only waiting, and lends the GIL out.
 */
#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>

enum { SAMPLE_US = 5000, QUIET_SAMPLES = 10, LOAN_US = 500000, REGISTERS = 23 };

static int (*is_initialized)(void), (*has_gil)(void);
static void *(*give_gil)(void), (*take_gil)(void *);

static void lend_if_waiting(int number, siginfo_t *info, void *context) {
    static size_t last[REGISTERS]; /* the GIL guards these */
    static int repeats;
    const void *registers = &((ucontext_t *) context)->uc_mcontext;
    if (!is_initialized() || !has_gil()) return;
    repeats = memcmp(last, registers, sizeof last) ? 0 : repeats + 1;
    memcpy(last, registers, sizeof last);
    if (repeats < 3) return;
    int saved = errno;
    repeats = 0;
    void *state = give_gil();
    usleep(LOAN_US);
    take_gil(state);
    errno = saved;
}

static void *watch(void *unused) {
    for (unsigned seen = 0, quiet = 0; is_initialized(); usleep(SAMPLE_US)) {
        quiet = seen == python.pulse ? quiet + 1 : 0, seen = python.pulse;
        DIR *threads = quiet > QUIET_SAMPLES ? opendir("/proc/self/task") : NULL;
        for (struct dirent *each; threads && (each = readdir(threads));)
            syscall(SYS_tgkill, getpid(), atoi(each->d_name), SIGURG);
        if (threads) closedir(threads);
    }
    return NULL;
}

static void start_lending(void) {
    struct sigaction theirs, ours = {.sa_sigaction = lend_if_waiting, .sa_flags = SA_SIGINFO | SA_RESTART};
    if (sigaction(SIGURG, NULL, &theirs) || theirs.sa_handler != SIG_DFL) return;
    is_initialized = PY(int, Py_IsInitialized, void), has_gil = PY(int, PyGILState_Check, void);
    give_gil = PY(void *, PyEval_SaveThread, void), take_gil = PY(void, PyEval_RestoreThread, void *);
    sigaction(SIGURG, &ours, NULL);
    sigset_t all, before; /* the program's own signals must not come to our thread */
    pthread_t thread;
    sigfillset(&all), pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_create(&thread, NULL, watch, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
