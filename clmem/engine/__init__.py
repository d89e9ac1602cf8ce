"""The compiled engine: the only code that enqueues commands on pooled memory.

Python calls whole operations on handles. It never holds a pool's lock, and never sees a block.
"""

try:
    from . import shutdown as shutdown
except ImportError as error:
    if error.name != __name__:
        raise
    raise ImportError(
        f"clmem's engine is not built in {__path__[0]}. Install this copy with 'pip install -e .', "
        "or start Python in another folder to use the installed one."
    ) from None
