"""Host arrays that a launch passes through pooled temporaries."""

from ..engine import HostArgument


class In(HostArgument):
    """Uploads `array` for one launch."""

    _is_input, _is_output = True, False


class Out(HostArgument):
    """Fills `array` with what the kernel wrote, and zeros elsewhere, before the launch returns."""

    _is_input, _is_output = False, True


class InOut(HostArgument):
    """Uploads `array`, and reads it back before the launch returns."""

    _is_input, _is_output = True, True
