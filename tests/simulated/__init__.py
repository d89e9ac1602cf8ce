"""Tests on a simulated driver, which is as lazy and reorders as much as OpenCL allows.

`device` schedules commands and notes what would be undefined on a real driver. `objects` and
`commands` give it pyopencl's interface, and `world` imports an unmodified clmem against that.
"""
