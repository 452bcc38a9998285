"""The failures that are not bugs."""


class UserError(Exception):
    """The user's mistake. The text names the cause and the fix, and is shown with no traceback."""


class PeerError(Exception):
    """The other side sent something that we refuse. `reason` is one word, by which refusals are counted."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class DeclinedError(Exception):
    """A device cannot train for now. The text goes to the aggregator, and the device tries again later."""
