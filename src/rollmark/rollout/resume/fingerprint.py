"""A digest of a callable's code and of the values that it carries, equal in every process that builds it.

A pickle will not do: it holds line numbers, addresses, and sets in an order that changes with each process.
What Ray sends by name counts by its name, and the actor reports the file that it is imported from.
"""

import dis
import hashlib
import sys
from collections.abc import Iterator
from pathlib import PurePath
from random import Random
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
from ray import cloudpickle

MAX_PATH_LENGTH = 4096
_GENERATORS = (Random, np.random.Generator, np.random.RandomState)
# Python derives these from the rest of a class, or they say only where it is written.
_DERIVED = {"__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"}


class Fingerprint:
    def __init__(self, value: object) -> None:
        self.texts: set[str] = set()  # any of them may name a file of weights
        self._open: dict[int, int] = {}  # how deep each value is that is being digested
        self._known: dict[int, tuple[object, bytes]] = {}  # holding the value keeps its id its own
        self._by_value = cloudpickle.list_registry_pickle_by_value()
        self.digest = self._of(value).hex()[:16]

    def _of(self, value: Any) -> bytes:
        kind = type(value)
        if kind is str and len(value) < MAX_PATH_LENGTH:
            self.texts.add(value)
        if value is None or kind in (bool, int, float, complex, str):
            return _hashed(repr(value).encode())
        if kind in (bytes, bytearray):
            return _hashed(value)
        if id(value) in self._known:
            return self._known[id(value)][1]
        if id(value) in self._open:
            return _hashed(b"cycle %d" % (len(self._open) - self._open[id(value)]))
        self._open[id(value)] = len(self._open)
        parts = list(map(self._of, self._parts(value)))
        del self._open[id(value)]
        digest = _hashed(b"".join([kind.__name__.encode(), *(sorted(parts) if _is_set(value) else parts)]))
        if kind not in (tuple, frozenset):  # which of these are shared depends on how the code was loaded
            self._known[id(value)] = value, digest
        return digest

    def _parts(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return value
        if _is_set(value):
            return sorted(value, key=lambda item: item if isinstance(item, str) else "")
        if type(value) in (dict, MappingProxyType):
            return [part for item in value.items() for part in item]
        if isinstance(value, PurePath):
            return [str(value)]
        if isinstance(value, ModuleType):
            by_value = value.__name__ in self._by_value
            return [value.__name__, by_value and {k: v for k, v in vars(value).items() if k[:2] != "__"}]
        if isinstance(value, _GENERATORS):
            return []  # each actor draws from a copy, so its state never decided which episodes were played
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_freevars]
        if isinstance(value, FunctionType | type):
            if self._is_sent_by_name(value):
                return [value.__module__, value.__qualname__]
            return _class_parts(value) if isinstance(value, type) else _function_parts(value)
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            dense = value.detach().cpu().to_dense()
            dense = dense.dequantize() if dense.is_quantized else dense
            data = dense.contiguous().reshape(-1).view(torch.uint8).numpy()
            return [str(value.dtype), tuple(value.shape), _hashed(data)]
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, _hashed(value.tobytes())]
        return _pickled_parts(value)

    def _is_sent_by_name(self, value: Any) -> bool:
        module = value.__module__ or ""
        if module == "__main__" or any(f"{module}.".startswith(f"{name}.") for name in self._by_value):
            return False
        found: Any = sys.modules.get(module)
        for name in value.__qualname__.split("."):
            found = getattr(found, name, None)
        return found is value or module == "builtins"


def _function_parts(function: FunctionType) -> list[Any]:
    names = sorted(set(_names_in(function.__code__)) & function.__globals__.keys() - {"__file__"})
    used = {name: function.__globals__[name] for name in names}
    cells = [_contents(cell) for cell in function.__closure__ or ()]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, vars(function), used, cells]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from (
        step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _contents(cell: Any) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # not assigned yet
        return []


def _class_parts(kind: type) -> list[Any]:
    # Pydantic's schemas hold addresses, and follow from the fields.
    own = {
        name: value
        for name, value in sorted(vars(kind).items())
        if name not in _DERIVED and (name == "__pydantic_fields__" or not name.startswith("__pydantic_"))
    }
    return [kind.__qualname__, kind.__bases__, own]


def _pickled_parts(value: Any) -> list[Any]:
    """What pickle would rebuild it from."""
    reduce = cloudpickle.CloudPickler.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [getattr(value, "__module__", None), reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _is_set(value: object) -> bool:
    return isinstance(value, set | frozenset)


def _hashed(data: Any) -> bytes:
    return hashlib.sha256(data).digest()
