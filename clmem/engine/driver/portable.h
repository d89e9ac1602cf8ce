/* The few calls whose names differ between systems, or between versions of CPython. */
#ifndef CLMEM_PORTABLE_H
#define CLMEM_PORTABLE_H

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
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
#else
#include <errno.h>
#include <sched.h>
#include <time.h>
#define clmem_yield_processor() ((void)sched_yield())

static void clmem_sleep(double seconds) {
    struct timespec left = {(time_t)seconds, (long)((seconds - (time_t)seconds) * 1e9)};
    while (nanosleep(&left, &left) && errno == EINTR) {
    }
}
#endif

#if PY_VERSION_HEX >= 0x030D0000
#define clmem_is_finalizing() Py_IsFinalizing()
#else
#define clmem_is_finalizing() _Py_IsFinalizing()
#endif

#endif
