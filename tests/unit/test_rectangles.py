"""A copy is cut into the fewest rectangles that OpenCL allows."""

import pytest

from clmem.rectangles import Cut, cut
from clmem.strides import c_strides

HUGE = 1 << 31


@pytest.mark.parametrize(
    ("shape", "strides", "expected"),
    [
        pytest.param((3, 1, 5), (20, 999, 4), Cut(60, (), ()), id="no gaps"),
        pytest.param((7,), (40,), Cut(4, ((7, 40, 4),), ()), id="column"),
        pytest.param((2, 3, 5), (120, 40, 4), Cut(20, ((6, 40, 20),), ()), id="axes that merge"),
        pytest.param(
            (2, 9, 3, 5),
            (4000, 200, 40, 4),
            Cut(20, ((3, 40, 20), (9, 200, 60)), ((2, 4000, 540),)),
            id="four axes",
        ),
        pytest.param(
            (4, 2, 2),
            (40, 12, 4),
            Cut(8, ((4, 40, 16),), ((2, 12, 8),)),
            id="a slice pitch that is no multiple",
        ),
        pytest.param((3, 5), (-20, 4), Cut(20, (), ((3, -20, 20),)), id="backwards"),
        pytest.param((3, 5), (HUGE, 4), Cut(20, (), ((3, HUGE, 20),)), id="too long a pitch"),
    ],
)
def test_a_copy_to_packed_memory(shape, strides, expected):
    assert cut(shape, 4, strides, c_strides(shape, 4)) == expected
