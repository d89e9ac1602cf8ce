"""Things that go wrong once, at a chosen point of a program. `place` says where they did."""

import contextlib
import dis
import inspect
import itertools
import os
import sys
import threading

import clmem


class Refusal:
    """The driver refuses clmem's call number `count`."""

    def __init__(self, count, code):
        self.count = self.calls_left = count
        self.code, self.place = code, None

    def attempt(self, world, action, *arguments):
        world.calls_until_refusal, world.refusal_code = self.calls_left, self.code
        try:
            action(*arguments)
        except clmem.DeviceError:
            if self.place or not world.refused:
                raise
        finally:
            self.calls_left, world.calls_until_refusal = world.calls_until_refusal, 0
            self.place = world.refused

    def __str__(self):
        return f"call {self.count}, {self.place}, was refused with {self.code}."


class Closing:
    """Another thread closes the pools during clmem's call number `count` to the driver.

    If that call is made under a pool's lock, the thread gets its turn at the next that is not.
    """

    def __init__(self, count):
        self.count, self.place = count, None

    def attempt(self, world, action, *arguments):
        def close(name):
            with contextlib.suppress(clmem.Error):  # The lock is held.
                for state in world.states():
                    state.close()
                    self.place = name

        def count(name):
            if next(calls) >= self.count and threading.get_ident() == thread:
                world.before_call = None
                close(name)
                world.before_call = None if self.place else count

        calls, thread, world.before_call = itertools.count(1), threading.get_ident(), count
        try:
            action(*arguments)
        except clmem.ClosedError:
            assert self.place
        finally:
            world.before_call = None

    def __str__(self):
        return f"the pool closed in call {self.count}, {self.place}."


class Interrupt:
    """Raises where CPython looks for signals: on entering a function, and after a call.

    Each run takes the first such point in clmem's Python code that no earlier run has `tried`.
    """

    PRODUCT = os.path.dirname(clmem.__file__) + os.sep

    def __init__(self, tried):
        self.tried, self.place = tried, None

    def attempt(self, world, action, *arguments):
        outer = sys.gettrace()
        try:
            if self.place is None:
                # Python 3.12 traces no instructions unless some frame has asked before.
                sys._getframe().f_trace_opcodes = True
                sys.settrace(self.enter)
            action(*arguments)
        except KeyboardInterrupt:
            if self.place is None:
                raise
        finally:
            sys.settrace(outer)

    def enter(self, frame, event, argument):
        code, follows_call = frame.f_code, False
        if not code.co_filename.startswith(self.PRODUCT):
            return None

        # A profile function would not see the calls into Cython.
        def step(frame, event, argument):
            nonlocal follows_call
            if event == "opcode":
                if follows_call:
                    self.reach(frame)
                name = dis.opname[code.co_code[frame.f_lasti]]
                follows_call = name.startswith("CALL") and "INTRINSIC" not in name
            elif event == "exception":
                follows_call = False
            return step

        # A generator is also entered when it is collected, where no error can be raised.
        if not code.co_flags & inspect.CO_GENERATOR:
            self.reach(frame)
        frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = step, False, True
        return step

    def reach(self, frame):
        point = (frame.f_code, frame.f_lasti, frame.f_back.f_code)
        if self.place is None and point not in self.tried:
            self.tried.add(point)
            where = [f"{f.f_code.co_name}:{f.f_lineno}" for f in (frame, frame.f_back)]
            self.place = f"{where[0]}, called from {where[1]}"
            self.strike()

    def strike(self):
        raise KeyboardInterrupt

    def __str__(self):
        return f"interrupted in {self.place}."


class ClosingHandler(Interrupt):
    """A signal handler closes the pools, at each point at which Ctrl-C could come."""

    def attempt(self, world, action, *arguments):
        self.world = world
        try:
            super().attempt(world, action, *arguments)
        except clmem.ClosedError:
            assert self.place

    def strike(self):
        for state in self.world.states():
            state.close()
