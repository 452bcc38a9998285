"""What a device may tell the aggregator about its troubles.

An error's or a warning's text can quote a cell, a label or a file's name, so no such text ever leaves the device. It
goes to the local log. The aggregator gets a `Notice`: a kind from `catalogue.py`, whole numbers, and at most an error's
class and a line of our own code. The aggregator turns that into a sentence with its own copy of the catalogue.

An error or a warning with no notice is safe: it travels as its class and its place. To say more, give it one:

    raise UserError(f"{path} has -9999 in {name}.", notice=notice("missing marker", column=2, cells=26))
    warn(log, notice("files skipped", files=3), "Skipped %s.", names)

`column` is a place among the bundle's features (or channels), from 0, or `LABEL`. The aggregator adds the name.
A number may be a count, a line's number or a fact about the board, and never a value from the data.

A notice about the data also becomes an event of the run. One that is given to `warn` stands until the data are read
again, so warn at each reading, even of rows that come from a cache.
"""

from .catalogue import LABEL, READ_MORE, concerns_data, describe, subject
from .making import checked, collecting, in_public, notice, notice_of, place, warn

__all__ = [
    "LABEL",
    "READ_MORE",
    "checked",
    "collecting",
    "concerns_data",
    "describe",
    "in_public",
    "notice",
    "notice_of",
    "place",
    "subject",
    "warn",
]
