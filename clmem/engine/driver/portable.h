/* The few calls whose names differ between systems, or between versions of CPython. */
#ifndef CLMEM_PORTABLE_H
#define CLMEM_PORTABLE_H

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#define clmem_yield_processor() ((void)SwitchToThread())
#else
#include <sched.h>
#define clmem_yield_processor() ((void)sched_yield())
#endif

#if PY_VERSION_HEX >= 0x030D0000
#define clmem_is_finalizing() Py_IsFinalizing()
#else
#define clmem_is_finalizing() _Py_IsFinalizing()
#endif

#endif
