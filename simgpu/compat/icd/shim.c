/* The library that an OpenCL loader opens. It finds or starts Python, which does all the rest. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A function of Python's C API, by its result and its parameters. So no header is needed. */
#define PY(result, name, ...) ((result (*)(__VA_ARGS__)) dlsym(RTLD_DEFAULT, #name))

/* simgpu.compat.icd.start sets these. */
static struct { void *(*address_of)(const char *); void (*at_exit)(int); volatile unsigned pulse; } python;
static pid_t owner;

#include "lending.c"

/* `last` runs after the program's exit handlers and static destructors, which may release objects.
 * By then the libraries that Python loaded are shut down, so `first` runs what is pending. */
static void first(void) { if (python.at_exit && owner == getpid()) python.at_exit(0); }
__attribute__((destructor)) static void last(void) { if (python.at_exit && owner == getpid()) python.at_exit(1); }

static int start_python(void) {
    const char *library = getenv("SIMGPU_LIBPYTHON"), *program = getenv("SIMGPU_PYTHON");
    if (!library || !program || !dlopen(library, RTLD_NOW | RTLD_GLOBAL)) {
        fprintf(stderr, "simgpu: the simulated driver needs a shared libpython: %s\n",
                library && program ? dlerror() : "the Python that runs simgpu has none");
        return 0;
    }
    char *locale = strdup(setlocale(LC_CTYPE, NULL));
    setlocale(LC_CTYPE, "");
    wchar_t *name = PY(wchar_t *, Py_DecodeLocale, const char *, size_t *)(program, NULL);
    PY(void, Py_SetProgramName, wchar_t *)(name); /* which finds its virtual environment */
    PY(void, Py_InitializeEx, int)(0);
    PY(void *, PyEval_SaveThread, void)();
    setlocale(LC_CTYPE, locale);
    free(locale);
    owner = getpid();
    return 1;
}

void *clGetExtensionFunctionAddress(const char *name) {
    static int tried;
    int (*is_running)(void) = PY(int, Py_IsInitialized, void);
    if (!tried++ && ((is_running && is_running()) || start_python())) {
        char code[160];
        if (!owner) start_lending();
        snprintf(code, sizeof code, "__import__('simgpu.compat.icd.start', fromlist=['_']).start(%p, %d)",
                 (void *) &python, owner != 0);
        int state = PY(int, PyGILState_Ensure, void)();
        PY(int, PyRun_SimpleStringFlags, const char *, void *)(code, NULL);
        PY(void, PyGILState_Release, int)(state);
        atexit(first);
    }
    return python.address_of ? python.address_of(name) : NULL;
}
