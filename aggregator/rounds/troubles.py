"""The sentences for what devices report. Text that a device wrote is dropped here, before anything can keep it."""

import time

from ...core import notices
from ...core.protocol.messages import MOST_NOTICES, EnergySource, Health, Notice, Status
from ...core.rows import Rows

UPGRADE = (
    "Its client is an old one, whose messages can quote its data, so they are discarded. To upgrade it, flash it "
    "again; on a phone, reload the page. Until then, read client.log in its state folder."
)
_BROWSER = "browser"  # a phone page's version


def reason(status: Status, rows: Rows, health: Health | None) -> str:
    """Why the device sits out, if it does."""
    if not status.obstacle:
        return UPGRADE if status.reason else ""
    obstacle = notices.checked(status.obstacle)
    sentence, has_log = notices.describe(obstacle, rows), not health or health.version != _BROWSER
    if has_log and (notices.concerns_data(obstacle) or obstacle.place):
        return f"{sentence} {notices.READ_MORE}"
    return sentence


def findings(status: Status) -> list[Notice]:
    """What is amiss in the device's data, whether or not it trains."""
    said = filter(None, (status.obstacle, *status.findings[:MOST_NOTICES]))
    return list(filter(notices.concerns_data, map(notices.checked, said)))


def is_from_old_client(health: Health) -> bool:
    return bool(health.log or health.crash)


def in_our_words(health: Health) -> Health:
    """With `crash` and `log` written from the notices, and the names cut to what we store."""
    if is_from_old_client(health):
        crash, log = "It has crashed. See `fleet logs`." if health.crash else "", UPGRADE
    else:
        crash = _dated(health.last_crash, "%Y-%m-%d %H:%M") if health.last_crash else ""
        lines = [_dated(notice, "%Y-%m-%d %H:%M:%S") for notice in health.journal[-MOST_NOTICES:]]
        log = "\n".join([*lines, notices.READ_MORE]) if lines else ""
    source = health.energy_source
    source = source and EnergySource(source.name[:40], source.covers[:120], source.estimated)
    return Health(health.version[:40], health.board[:80], health.rows, crash=crash, log=log, energy_source=source)


def _dated(notice: Notice, pattern: str) -> str:
    """Columns go by number, since the notice may be from a run with another bundle."""
    notice = notices.checked(notice)
    return f"{time.strftime(pattern, time.localtime(notice.time))} {notices.describe(notice)}"
