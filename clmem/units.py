"""Byte counts as text."""


def format_size(nbytes: int) -> str:
    """Return text such as ``'1.5 MiB'``."""
    if nbytes < 1024:
        return f"{nbytes} B"
    power = min((nbytes.bit_length() - 1) // 10, 6)
    whole, tenths = divmod((20 * nbytes // 1024**power + 1) // 2, 10)
    return f"{whole}{f'.{tenths}' if tenths else ''} {'KMGTPE'[power - 1]}iB"
