"""Typed dataclasses from the plain values of msgpack and JSON. Validation libraries cost a device too much memory."""

import dataclasses
import types
import typing
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Check = Callable[[Any], Any]


def parse(kind: type[T], plain: object) -> T:
    """Build `kind` from a list of its fields or a map of them; ValueError if `plain` does not fit."""
    return _checker(kind)(plain)


def field_values(record: Any) -> list[Any]:
    """The fields in order, less the trailing ones that hold their default."""
    names, defaults = _fields(type(record))
    values = [getattr(record, name) for name in names]
    while values and values[-1] == defaults[len(values) - 1]:
        values.pop()
    return values


@cache
def _fields(kind: Any) -> tuple[list[str], list[object]]:
    fields = dataclasses.fields(kind)
    return [field.name for field in fields], [_default(field) for field in fields]


def _default(field: dataclasses.Field[Any]) -> object:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def _exactly(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise ValueError(f"expected {kinds[0].__name__}, found {type(value).__name__}")
    return value


@cache
def _checker(kind: Any) -> Check:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        return _record_checker(kind)
    if origin in (types.UnionType, typing.Union):  # only `X | None`
        present = _checker(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is tuple:  # only `tuple[X, ...]`
        item = _checker(arguments[0])
        return lambda value: tuple(map(item, _exactly(value, list, tuple)))
    if origin is dict:
        key, item = map(_checker, arguments)
        return lambda value: {key(k): item(v) for k, v in _exactly(value, dict).items()}
    if origin is Literal:
        return lambda value: _one_of(value, arguments)
    if isinstance(kind, type) and issubclass(kind, IntEnum):
        return lambda value: kind(_integer(value))
    if kind is float:
        return lambda value: float(_exactly(value, float, int))
    if kind is int:
        return _integer
    return lambda value: _exactly(value, kind)


def _one_of(value: Any, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ValueError(f"expected one of {', '.join(choices)}")
    return value


def _integer(value: Any) -> int:
    if type(value) is int and abs(value) < 2**53:  # more is beyond JavaScript, and sums would overflow SQLite
        return value
    _exactly(value, int)
    raise ValueError("the number is too large")


def _record_checker(kind: Any) -> Check:
    checks = {name: _checker(hint) for name, hint in typing.get_type_hints(kind).items()}

    in_order = list(checks.values())

    def check(value: Any) -> Any:
        listed, named, name = [], {}, None
        if type(_exactly(value, list, tuple, dict)) is not dict and len(value) > len(in_order):
            raise ValueError(f"{kind.__name__} has {len(in_order)} fields, not {len(value)}")
        try:
            if type(value) is dict:
                for name, item in value.items():
                    named[name] = checks[name](item)
            else:
                for index, item in enumerate(value):
                    listed.append(in_order[index](item))
        except (KeyError, ValueError) as error:
            where = name if type(value) is dict else list(checks)[len(listed)]
            raise ValueError(f"{kind.__name__}.{where}: {error}") from None
        try:
            return kind(*listed, **named)
        except TypeError as error:
            raise ValueError(str(error)) from None

    return check
