"""Things that go wrong once, at a chosen point of a program. `place` says where they did."""

import inspect
import os
import sys

from . import commands, objects


class Refusal:
    """The driver refuses clmem's call number `count`."""

    def __init__(self, count, code):
        self.count = self.calls_left = count
        self.code, self.place = code, None

    def attempt(self, world, action, *arguments):
        device = world.device
        device.calls_until_refusal, device.refusal_code = self.calls_left, self.code
        try:
            action(*arguments)
        except world.clmem.DeviceError:
            if self.place or not device.refused:
                raise
        finally:
            self.calls_left, device.calls_until_refusal = device.calls_until_refusal, 0
            self.place = device.refused

    def __str__(self):
        return f"call {self.count}, {self.place}, was refused with {self.code}."


class Interrupt:
    """Raises where CPython looks for signals: on entering a function, and after a call into C.

    Each run takes the first such point that no earlier run has `tried`.
    """

    DRIVER = (commands.__file__, objects.__file__)

    def __init__(self, tried):
        self.tried, self.place = tried, None

    def attempt(self, world, action, *arguments):
        self.product = (os.path.dirname(world.clmem.__file__) + os.sep, "<clmem")
        try:
            if self.place is None:
                sys.setprofile(self.watch)
            action(*arguments)
        except KeyboardInterrupt:
            if self.place is None:
                raise
        finally:
            sys.setprofile(None)

    def watch(self, frame, event, argument):
        code = frame.f_code
        if event == "return":
            # The simulated driver stands for C, and the interpreter calls a class through C.
            is_c = code.co_name == "call" and code.co_filename in self.DRIVER
            if not (is_c or code.co_name == "__init__"):
                return
            frame = frame.f_back
        elif event == "call":
            # A generator is also entered when it is collected, where no error can be raised.
            if code.co_flags & inspect.CO_GENERATOR:
                return
        elif event != "c_return":
            return
        if frame.f_code.co_filename.startswith(self.product):
            caller = frame.f_back
            point = (frame.f_code, frame.f_lasti, event, caller.f_code)
            if point not in self.tried:
                self.tried.add(point)
                where = [f"{f.f_code.co_name}:{f.f_lineno}" for f in (frame, caller)]
                self.place = f"{event} in {where[0]}, called from {where[1]}"
                raise KeyboardInterrupt

    def __str__(self):
        return f"interrupted at the {self.place}."
