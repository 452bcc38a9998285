"""The demo's data: windows of wrist motion from ten people. demo_data/CREDIT.md says whose it is."""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..edge_client.data.table import Table

FOLDER = Path(__file__).with_name("demo_data")
BUNDLE = FOLDER / "motion.bundle"
_WINDOW, _STEP = 128, 64


def window_starts(length: int) -> tuple[range, range]:
    """Where a recording's training and held-out windows start. Its last quarter is held out; none crosses."""
    split = length * 3 // 4
    return range(0, split - _WINDOW + 1, _STEP), range(split, length - _WINDOW + 1, _STEP)


def smartwatch() -> Table:
    """x (n, 6, 128), the exercise as y, and the person as device."""
    with np.load(FOLDER / "smartwatch.npz") as archive:
        signal, offsets, labels, people = (archive[key] for key in ("signal", "offsets", "y", "subject"))
    windows = [
        (offsets[recording] + start, recording, is_test)
        for recording, length in enumerate(np.diff(offsets))
        for is_test, starts in enumerate(window_starts(length))
        for start in starts
    ]
    starts, recordings, is_test = np.array(windows).T
    x = sliding_window_view(signal, _WINDOW, axis=0)[starts]
    owners = np.array([f"person-{person:02}" for person in people])
    return Table(x, labels[recordings], is_test.astype(bool), owners[recordings], "the smartwatch data")
