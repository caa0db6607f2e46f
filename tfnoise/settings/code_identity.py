"""Describes a Python object by what it does, so that the same code resumes a run and other code does not."""

import functools
import sys
import types
import zlib
from typing import Any


def described(value: Any, seen: set[int]) -> str:
    """What an object will do, as text that is the same in another process: its code, and the values that it reads."""
    if isinstance(value, bool | int | float | str | bytes | None):
        return repr(value)
    if id(value) in seen or isinstance(value, types.ModuleType):
        return ""
    seen = seen | {id(value)}
    parts: list[Any]
    if isinstance(value, list | tuple | set | frozenset | dict):
        items = [described(one, seen) for one in (value.items() if isinstance(value, dict) else value)]
        return repr(sorted(items) if isinstance(value, set | frozenset) else items)
    if isinstance(value, types.CodeType):
        parts = [value.co_code, value.co_consts, value.co_names]
    elif isinstance(value, types.FunctionType | type) and _is_a_librarys(value):
        parts = [value.__module__, value.__qualname__]
    elif isinstance(value, types.FunctionType):
        read = {name: value.__globals__[name] for name in _names_in(value.__code__) if name in value.__globals__}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, cells, read]
    elif isinstance(value, type):
        parts = [value.__bases__, {name: one for name, one in vars(value).items() if callable(one) or name[0] != "_"}]
    elif isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif hasattr(value, "get_weights"):  # a Keras model, whose layers' names count all the layers in the process
        layers = [(type(one), None if hasattr(one, "layers") else _config(one)) for one in value._flatten_layers()]
        parts = [layers, value.get_weights(), *([value.blueprint.to_json()] if hasattr(value, "blueprint") else [])]
    elif hasattr(value, "get_config"):
        parts = [type(value), _config(value)]
    elif hasattr(value, "__array__"):
        parts = [zlib.crc32(value.__array__().tobytes())]
    else:
        parts = [
            type(value),
            getattr(value, "__func__", None),
            getattr(value, "__self__", None),
            getattr(value, "__dict__", None),
        ]
    return described(parts, seen)


def _is_a_librarys(value: Any) -> bool:
    package = (value.__module__ or "").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in sys.stdlib_module_names or package == "tfnoise" or "-packages" in file


def _names_in(code: types.CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for one in code.co_consts if isinstance(one, types.CodeType) for name in _names_in(one)),
    ]


def _config(value: Any) -> dict[str, Any]:
    try:
        config = value.get_config()
    except NotImplementedError:  # Keras makes none for a layer that takes objects or *args
        config = {key: one for key, one in vars(value).items() if key[0] != "_" and isinstance(one, int | float | str)}
    return {key: one for key, one in config.items() if key not in ("name", "built")}
