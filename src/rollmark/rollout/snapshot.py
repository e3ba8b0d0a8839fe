"""Pickles a policy as it is now, so that each call of a warm pool plays its own weights.

Plain cloudpickle shares state between calls in two ways. It only names what an importable module holds, and
an actor keeps the module as first imported. And it loads every copy of a class into one class object.
"""

import inspect
import io
import pkgutil
import random
import site
import sys
import sysconfig
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from ray import cloudpickle

_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_registry_lock = threading.Lock()  # cloudpickle has one list of modules to copy for the whole process
_originals: WeakKeyDictionary[type, str] = WeakKeyDictionary()  # on an actor: each copied class's name


def snapshot(value: object) -> bytes:
    """Copies what `value` uses of the user's own modules. Installed packages are only named."""
    file = io.BytesIO()
    pickler = _SnapshotPickler(file)
    with _registry_lock:
        try:
            pickler.dump(value)
        finally:
            for module in pickler.registered:
                cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


def pickled_for_driver(value: object) -> bytes:
    """An instance of a copied class arrives as one of the driver's own class, which stays as it is."""
    file = io.BytesIO()
    _ReturningPickler(file).dump(value)
    return file.getvalue()


class _SnapshotPickler(cloudpickle.CloudPickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.registered: list[ModuleType] = []
        self._generators: dict[int, str] = {}

    def reducer_override(self, value: Any) -> Any:
        if name := self._generators.get(id(value)):
            return pkgutil.resolve_name, (name,)  # a copy would draw the same numbers at every call
        if isinstance(value, ModuleType):
            self._copy_if_own(value)
        elif isinstance(value, type | FunctionType) and (module := sys.modules.get(value.__module__)):
            self._copy_if_own(module)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            make, (*arguments, _shared_id, extra), *state = reduced
            return _new_class, (make, (*arguments, None, extra), _importable_name(value)), *state
        return reduced

    def _copy_if_own(self, module: ModuleType) -> None:
        name = module.__name__
        if name == "__main__" or name in cloudpickle.list_registry_pickle_by_value():
            return
        if sys.modules.get(name) is module and _is_own(getattr(module, "__file__", None)):
            cloudpickle.register_pickle_by_value(module)
            self.registered.append(module)
            for attribute, value in vars(module).items():
                owner = value.__self__ if inspect.isroutine(value) and hasattr(value, "__self__") else value
                if isinstance(owner, _GENERATORS):  # also `from random import choice`
                    self._generators[id(value)] = f"{name}:{attribute}"


class _ReturningPickler(cloudpickle.CloudPickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value in _originals:
            return pkgutil.resolve_name, (_originals[value],)
        return super().reducer_override(value)


def _new_class(make: Callable[..., type], arguments: tuple[Any, ...], original: str | None) -> type:
    copy = make(*arguments)
    if original:
        _originals[copy] = original
    return copy


def _importable_name(kind: type) -> str | None:
    name = f"{kind.__module__}:{kind.__qualname__}"
    try:
        return name if pkgutil.resolve_name(name) is kind else None
    except (ImportError, AttributeError, ValueError):  # it was made in a function
        return None


@cache
def _is_own(file: str | None) -> bool:
    if not (file and file.endswith(".py")):
        return False
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), str(Path(__file__).parents[1])]
    path = Path(file).resolve()
    is_installed = "site-packages" in path.parts
    return not is_installed and not any(path.is_relative_to(Path(one).resolve()) for one in libraries)
