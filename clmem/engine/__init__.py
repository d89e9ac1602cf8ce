"""The compiled engine: the only code that enqueues commands on pooled memory.

Python calls whole operations. It never holds a pool's lock.
"""

import importlib.util

if importlib.util.find_spec(f"{__name__}.compiled") is None:
    raise ImportError(
        f"clmem's engine is not built in {__path__[0]}. Install this copy with 'pip install -e .', "
        "or start Python in another folder to use the installed one."
    )

from .compiled import *  # noqa: F403
