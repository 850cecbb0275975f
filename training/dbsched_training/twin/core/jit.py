"""How the core is compiled."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()

# Nothing in the core allocates, and counting references to its arrays would cost more than all
# the rest.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def inner(function: Function) -> Function:
    """Compile a function that only compiled code calls."""
    return cast(Function, njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


def entry(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code for the next process.

    Numba keeps it beside the source, or else in the user's cache folder. It would notice a change
    to this function's own file only, so the digest of all of them goes into the name.
    """
    function.__qualname__ += "_" + SOURCES[:12]
    try:
        return cast(Function, njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # Neither folder is writable.
        return cast(Function, njit(**_OPTIONS)(function))
