"""The failures that are not bugs."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """The user's mistake. The text names the cause and the fix, and is shown with no traceback."""


class PeerError(Exception):
    """The other side sent something that we refuse. `reason` is one word, by which refusals are counted."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class DeclinedError(Exception):
    """A device cannot train for now. The text goes to the aggregator, and the device tries again later."""


class DivergedError(UserError):
    """Training left the finite numbers."""


def check_known(word: str, known: Iterable[str], what: str) -> None:
    if word not in (known := list(known)):
        close = difflib.get_close_matches(word, known, 1)
        fix = f"Did you mean {close[0]}?" if close else f"Use one of: {', '.join(known)}."
        raise UserError(f"{word!r} is not {what}. {fix}")
