"""An object that was made without ``__init__`` raises when it is used, and never crashes."""

import contextlib
import inspect
import itertools

import numpy as np

import clmem
import clmem.engine

from ..isolated import isolated
from ..support import SOURCE


def blank_objects():
    for module in (clmem, clmem.engine):
        for cls in vars(module).values():
            is_ours = inspect.isclass(cls) and cls.__module__.startswith("clmem")
            # pyopencl warns of its own blank objects.
            if is_ours and not any("pyopencl" in base.__module__ for base in cls.__mro__):
                with contextlib.suppress(TypeError):
                    yield cls.__new__(cls)


@isolated
def test_no_member_of_a_blank_object_crashes():
    pool, calls = clmem.Pool(), 0
    values = [None, 1, "", pool.zeros(4, np.int32), np.zeros(4, np.int32), clmem.Buffer]
    for blank in blank_objects():
        for name in set(dir(blank)) - set(dir(object)) | {"__repr__", "__str__"}:
            with contextlib.suppress(Exception):
                member = getattr(blank, name)
                for value, count in itertools.product(values, range(6)):
                    calls += 1
                    with contextlib.suppress(Exception):
                        member(*[value] * count)
    assert calls > 1000


@isolated
def test_a_blank_object_as_an_argument_changes_nothing():
    pool = clmem.Pool()
    x, add = pool.zeros(4, np.int32), pool.build(SOURCE).add
    uses = [
        lambda blank: pool.run(blank, 4, x, 1),
        lambda blank: pool.run(add, 4, blank, 1),
        lambda blank: pool.run(add, 4, x, blank),
        lambda blank: x.fill(1, queue=blank),
        lambda blank: list(pool.map(lambda item: blank, [1])),
        *(x.copy_from, x.write, x.fill, pool.empty_like, pool.upload),
    ]
    for blank, use in itertools.product(blank_objects(), uses):
        with contextlib.suppress(Exception):
            use(blank)
    assert not x.read().any()
