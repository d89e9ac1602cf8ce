/* The few calls whose names differ between systems, or between versions of CPython. */
#ifndef CLMEM_PORTABLE_H
#define CLMEM_PORTABLE_H

/* Intel's CPU runtime runs kernels on a thread that waits, and their arrays take its stack. */
#define CLMEM_STACK_BYTES (64 << 20)

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <process.h>
#include <windows.h>
#define clmem_yield_processor() ((void)SwitchToThread())

/* Any other sleep lasts until the system's next tick, which may be 15.6 ms away. */
static void clmem_sleep(double seconds) {
    const DWORD high_resolution = 2; /* Windows 10 has it from version 1803 on. */
    HANDLE timer = CreateWaitableTimerExW(NULL, NULL, high_resolution, TIMER_ALL_ACCESS);
    LARGE_INTEGER due;
    due.QuadPart = -1 - (LONGLONG)(seconds * 1e7);
    if (timer != NULL && SetWaitableTimer(timer, &due, 0, NULL, NULL, FALSE))
        WaitForSingleObject(timer, INFINITE);
    else
        Sleep(1 + (DWORD)(seconds * 1e3));
    if (timer != NULL)
        CloseHandle(timer);
}

typedef unsigned clmem_thread_result;

static int clmem_start_thread(unsigned (*run)(void *), void *argument) {
    uintptr_t thread = _beginthreadex(
        NULL, CLMEM_STACK_BYTES, run, argument, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL
    );
    return thread != 0 && (CloseHandle((HANDLE)thread), 1);
}
#else
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <time.h>
#define clmem_yield_processor() ((void)sched_yield())

static void clmem_sleep(double seconds) {
    struct timespec left = {(time_t)seconds, (long)((seconds - (time_t)seconds) * 1e9)};
    while (nanosleep(&left, &left) && errno == EINTR) {
    }
}

typedef void *clmem_thread_result;

static int clmem_start_thread(void *(*run)(void *), void *argument) {
    pthread_attr_t settings;
    pthread_t thread;
    int has_started;
    if (pthread_attr_init(&settings))
        return 0;
    has_started = !pthread_attr_setstacksize(&settings, CLMEM_STACK_BYTES)
                  && !pthread_attr_setdetachstate(&settings, PTHREAD_CREATE_DETACHED)
                  && !pthread_create(&thread, &settings, run, argument);
    pthread_attr_destroy(&settings);
    return has_started;
}
#endif

#if PY_VERSION_HEX >= 0x030D0000
#define clmem_is_finalizing() Py_IsFinalizing()
#else
#define clmem_is_finalizing() _Py_IsFinalizing()
#endif

#endif
