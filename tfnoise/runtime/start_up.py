"""Shortens the loading of large libraries, which is most of what a small command waits for."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Keras and NLTK import these if they can, for features that no command uses. They are a third of the time.
_EXTRAS = ("scipy.signal", "scipy.stats", "matplotlib.pyplot", "sklearn")

is_command = False  # a program that uses the Python API may want those features, and has its own garbage


@contextmanager
def lean_loading() -> Iterator[None]:
    """In a command, what loads in this block finds no extras, and is never searched for garbage."""
    if not is_command:
        yield
        return
    hidden = [name for name in _EXTRAS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]
