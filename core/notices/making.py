"""Notices from errors and warnings, and the check that each passes before it is sent or believed."""

import builtins
import errno
import importlib.resources
import logging
import operator
import re
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import SupportsIndex

from ..errors import DeclinedError, ExplainedError
from ..protocol.messages import Notice
from .catalogue import SENTENCES, describe, slots

_PACKAGE = Path(__file__).parents[2]
_DEVICE_FILE = re.compile(r"(core|edge_client)(/[a-z0-9_]{1,40}){1,4}\.py")
_ERROR_NAMES = frozenset(
    [name for name, kind in vars(builtins).items() if isinstance(kind, type) and issubclass(kind, BaseException)]
    + ["UserError", "PeerError", "DeclinedError", *errno.errorcode.values(), *signal.Signals.__members__]
)
_LAST_TIME = 1 << 33  # the year 2242

_collected: ContextVar[list[Notice] | None] = ContextVar("collected", default=None)


def notice(kind: str, cause: BaseException | None = None, **numbers: SupportsIndex) -> Notice:
    """A notice from the catalogue, with a whole number for each slot. Of a `cause`, only the class is kept."""
    if sorted(numbers) != sorted(slots(kind)):
        raise TypeError(f"the notice {kind!r} takes {slots(kind)}")
    filled = tuple(operator.index(numbers[slot]) for slot in slots(kind))
    return Notice(kind, filled, error=_error_name(cause) if cause else "")


def notice_of(error: BaseException, otherwise: str = "error") -> Notice:
    """The notice that the error carries, or that one which it restates does. Failing that, its class and place."""
    while isinstance(error, ExplainedError):
        if error.notice:
            return error.notice
        cause = error.__cause__ or error.__context__
        if not cause or not (type(error) is DeclinedError or isinstance(cause, ExplainedError)):
            break
        error = cause
    places = [place(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return Notice(otherwise, error=_error_name(error), place=next(filter(None, reversed(places)), ""))


def in_public(error: BaseException) -> str:
    """A sentence about the error that may leave the device."""
    return describe(checked(notice_of(error)))


def place(file: str, line: int) -> str:
    """As in `core/rows.py:12`, or nothing for a file that is not a device's own code."""
    name = file.removeprefix(f"{_PACKAGE}/")
    return f"{name}:{line}" if _DEVICE_FILE.fullmatch(name) and _exists(name) else ""


@lru_cache
def _exists(name: str) -> bool:
    """In Termux, our code runs from a zip file."""
    return importlib.resources.files("edgemapo").joinpath(name).is_file()


def checked(notice: Notice) -> Notice:
    """The notice with only words that are in our own code, whether it came from a caller, a file or the network."""
    time = notice.time if 0 <= notice.time < _LAST_TIME else 0
    if notice.kind not in SENTENCES or len(notice.numbers) != len(slots(notice.kind)):
        return Notice("unknown", time=time)
    where = re.fullmatch(r"(.+):([0-9]{1,5})", notice.place)
    return Notice(
        notice.kind,
        tuple(map(operator.index, notice.numbers)),
        error=notice.error if notice.error in _ERROR_NAMES else "",
        place=place(where[1], int(where[2])) if where else "",
        time=time,
    )


def warn(log: logging.Logger, notice: Notice, text: str, *arguments: object) -> None:
    """Log `text` on this machine. On a device, the aggregator hears `notice` in its place."""
    log.warning(text, *arguments, extra={"notice": notice}, stacklevel=2)
    if (collected := _collected.get()) is not None:
        collected.append(notice)


@contextmanager
def collecting() -> Iterator[list[Notice]]:
    """The notices that this thread gives to `warn` meanwhile."""
    token = _collected.set(collected := [])
    try:
        yield collected
    finally:
        _collected.reset(token)


def _error_name(error: BaseException) -> str:
    if isinstance(error, OSError) and error.errno in errno.errorcode:
        return errno.errorcode[error.errno or 0]
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__name__ in _ERROR_NAMES)
