"""The failures that are not bugs."""

import difflib
import shlex
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from . import VERSION

if TYPE_CHECKING:
    from .protocol.messages import Notice


class ExplainedError(Exception):
    """The text stays on this machine. If this is a device, the aggregator hears `notice`: see `core.notices`."""

    def __init__(self, *text: object, notice: "Notice | None" = None) -> None:
        super().__init__(*text)
        self.notice = notice


class UserError(ExplainedError):
    """The user's mistake. The text names the cause and the fix, and is shown with no traceback."""


class PeerError(Exception):
    """The other side sent something that we refuse. `reason` is one word, by which refusals are counted."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class DeclinedError(ExplainedError):
    """A device cannot train for now, and tries again later."""


class DivergedError(UserError):
    """Training left the finite numbers."""


def check_known(word: str, known: Iterable[str], what: str) -> None:
    if word not in (known := list(known)):
        close = difflib.get_close_matches(word, known, 1)
        fix = f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(known)}."
        raise UserError(f"{word!r} is not {what}. {fix}")


def install_hint(extra: Literal["export", "executorch"]) -> str:
    """A sentence with the command that adds an extra's libraries to this installation.

    It names this very Python, which has pip and edgemapo already. So pip fetches only the libraries, whether edgemapo
    came from a checkout, a wheel, a git URL or `uv tool install`.
    """
    command = [sys.executable, "-m", "pip", "install", f"edgemapo[{extra}]=={VERSION}"]
    return f"Install the {extra} extra with: {shlex.join(command)}"
