"""Imports what is as large as torch. Garbage collection takes a third of that time, and finds nothing."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_large(name: str) -> ModuleType:
    """What exists after the first import is never searched for garbage again, not even at exit."""
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
