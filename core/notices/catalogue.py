"""Every sentence that a device can cause the aggregator to show.

A notice's numbers fill the slots in the order in which these first appear. So once a kind is released, it keeps its
slots and their order. A slot whose name ends in `_bytes` is shown in MB.
"""

import errno
import math
import os
from string import Formatter

from ..protocol.messages import Notice
from ..rows import Rows

LABEL = -1  # as a `column`: the label or target

READ_MORE = "Read more on the device: `sudo edgemapo doctor`, or client.log in its state folder."
_SMALLER = "Export a smaller model, or with fewer --batch-rows."

_ABOUT_DATA = {
    "unusable data": "Its data cannot be used.",
    "missing marker": "In {column}, {cells} value(s) look like a marker such as -9999, and are taken as missing.",
    "out of range": "Its values in {column} lie far outside the sample's range. It trains on. Check the unit.",
    "files skipped": "It skipped {files} file(s) that it cannot read.",
    "images damaged": "It left out {files} damaged image(s).",
    "sounds damaged": "It left out {files} sound file(s) that it cannot read.",
    "lines skipped": "It skipped {lines} damaged line(s).",
    "no data": "There is no data file where it looks.",
    "unreadable file": "It cannot read a data file. Save the rows as CSV UTF-8, .npz, images or WAV.",
    "damaged line": "Line {line} of a data file cannot be read. Correct or remove it.",
    "missing column": "A data file lacks {column}. Add it, or export the model with this data.",
    "missing input": "Its data lack an array that the model takes. Add it, or flash the device with --bundle.",
    "unknown label": "Its data hold a label that the model lacks. Relabel those rows, or export with this data.",
    "wrong shape": "Its rows or labels do not have the shape that the model takes. Export the model with this data.",
    "not finite": "Row {row} of its data holds NaN or infinity. Fill or remove such rows.",
    "no rows": "It has no rows to train on. Add labelled rows that are not held out.",
    "nothing held out": "None of its rows can be held out, so it gives no scores. Add data, or set is_test.",
    "no own rows": "Its data name several devices, and not this one, so it uses all rows. Check the device column.",
    "doubtful decimals": "A number in its data may have decimals or thousands. Export with --decimal.",
    "changed in use": "A data file changed while in use. Write a new file beside it, and rename that.",
    "too much data": "Its data are over the limit of size. Move the oldest away.",
}
_ABOUT_THE_DEVICE = {
    "started": "Started.",
    "warning": "It logged a warning.",
    "error": "It met an error.",
    "unheard": "It got no answer to what it published. Check the broker's access rules.",
    "crashed": "Crashed.",
    "killed": "It was killed, or the power was cut.",
    "killed for memory": "It was killed for lack of memory.",
    "killed by watchdog": "It hung, and the watchdog restarted it.",
    "over budget": "This run needs an estimated {needed} MiB, over the budget of {budget}. " + _SMALLER,
    "short of memory": "This run needs an estimated {needed} MiB more, and {free} are free. " + _SMALLER,
    "too hot": "Too hot: {celsius} °C. It goes on below {resume_celsius} °C.",
    "low battery": "The battery is at {percent}%. It goes on once plugged in.",
    "no room": "There is no room for a download of {size_bytes}. Free {lacking_bytes} in its state folder.",
    "cannot store download": "Cannot store a download of {size_bytes}. Free that much, or check the card.",
    "cannot store model": "Cannot store the model. It trains from memory, and stores once {size_bytes} is free.",
    "cannot store rows": "Cannot store what it knows of its rows. It trains from memory. Check the card for room.",
    "model stored again": "The model is stored again, from round {round}.",
    "damaged bundle": "The stored bundle is damaged, and will be fetched again.",
    "damaged model": "The stored model is damaged, and will be fetched again.",
    "weights differ": "Its weights differed from the aggregator's at round {round}, so it fetched a snapshot.",
    "no graph": "The bundle has no graph for its engine. Export with that engine, or change the device's.",
    "no tokenizers": "It lacks a tokenizers library that suits this model. Flash it again with --bundle.",
    "meter failed": "It cannot read a meter or a sensor. Training goes on.",
    "meter caveat": "Its energy meter has limits, which `doctor` explains.",
    "message refused": "It refused a message from the aggregator.",
    "other protocol": "The aggregator speaks another protocol. Install one edgemapo on both.",
    "answer refused": "The aggregator refused its last answer.",
    "no broker": "It could not reach the broker, and tried again.",
    "no consent": "Its owner has not agreed to train.",
    "no rows yet": "It has no rows to train on yet.",
    "rows of another model": "Its rows are for another model. Choose a file, or record again.",
    "task not for phones": "The phone page cannot train reconstruction, multi-label or single-sigmoid models.",
    "page failed": "The page failed. The phone shows why.",
    "unknown": "It reports something that this version of edgemapo does not know. Upgrade the aggregator.",
}
SENTENCES = _ABOUT_DATA | _ABOUT_THE_DEVICE


def concerns_data(notice: Notice) -> bool:
    return notice.kind in _ABOUT_DATA


def slots(kind: str) -> list[str]:
    return list(dict.fromkeys(name for _, name, _, _ in Formatter().parse(SENTENCES[kind]) if name))


def subject(notice: Notice) -> tuple[str, str, int | None]:
    """The same for two notices that differ only in a count."""
    return notice.kind, notice.place, dict(zip(slots(notice.kind), notice.numbers, strict=True)).get("column")


def megabytes(size: int) -> str:
    """Rounded up, so that freeing this much is enough."""
    return f"{math.ceil(size / 1e5) / 10:,.1f} MB"


def describe(notice: Notice, rows: Rows | None = None) -> str:
    """The sentence for a notice that has been `checked`. With the bundle's `rows`, columns get their names."""
    numbers = zip(slots(notice.kind), notice.numbers, strict=True)
    sentence = SENTENCES[notice.kind].format_map({slot: _filling(slot, number, rows) for slot, number in numbers})
    error = os.strerror(getattr(errno, notice.error)) if notice.error in errno.errorcode.values() else notice.error
    origin = " at ".join(filter(None, (error, notice.place)))
    return f"{sentence} ({origin})" if origin else sentence


def _filling(slot: str, number: int, rows: Rows | None) -> str:
    if slot == "column":
        return _column(number, rows)
    return megabytes(number) if slot.endswith("_bytes") else str(number)


def _column(place: int, rows: Rows | None) -> str:
    if rows and rows.text:
        return f"the column {rows.text.label if place == LABEL else rows.text.column!r}"
    columns = rows.columns if rows else None
    if place == LABEL:
        return f"the column {columns.label!r}" if columns and len(columns.labels) == 1 else "the label"
    if columns and 0 <= place < len(columns.features):
        return f"the column {columns.features[place]!r}"
    return f"the bundle's feature {place + 1}"
