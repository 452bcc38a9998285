"""Typed dataclasses from the plain values of msgpack and JSON. Validation libraries cost a device too much memory."""

import dataclasses
import types
import typing
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Check = Callable[[Any], Any]


def parse(kind: type[T], plain: object) -> T:
    """Build `kind` from a list of its fields or a map of them; ValueError if `plain` does not fit."""
    return _checker(kind)(plain)


def field_values(record: Any) -> list[Any]:
    """The fields in order, less the trailing ones that hold their default."""
    fields = list(dataclasses.fields(record))
    while fields and getattr(record, fields[-1].name) == _default(fields[-1]):
        fields.pop()
    return [getattr(record, field.name) for field in fields]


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
    if abs(_exactly(value, int)) >= 2**53:  # beyond JavaScript, and sums would overflow SQLite
        raise ValueError("the number is too large")
    return value


def _record_checker(kind: Any) -> Check:
    checks = {name: _checker(hint) for name, hint in typing.get_type_hints(kind).items()}

    def check(value: Any) -> Any:
        if type(_exactly(value, list, tuple, dict)) is not dict:
            value = dict(zip(checks, value, strict=len(value) > len(checks)))
        fields = {}
        for name, item in value.items():
            try:
                fields[name] = checks[name](item)
            except (KeyError, ValueError) as error:
                raise ValueError(f"{kind.__name__}.{name}: {error}") from None
        try:
            return kind(**fields)
        except TypeError as error:
            raise ValueError(str(error)) from None

    return check
