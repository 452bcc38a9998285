"""Opening the phones' port once a fleet has phones. Until then no web server is loaded."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ...core.errors import UserError
from ..fleet.folder import Fleet

log = logging.getLogger(__name__)

_CHECK_S = 0.25
_RETRY_S = 1.0


def _watch(fleet: Fleet, stopping: threading.Event) -> None:
    """Trouble here must not end the rounds of the other devices, so it is logged and tried again."""
    while not fleet.phones_folder.exists():
        if stopping.wait(_CHECK_S):
            return
    from .server import run_site

    reported = None
    while not stopping.is_set():
        try:
            run_site(fleet, stopping)
            reported = None
        except (UserError, OSError) as error:
            if str(error) != reported:
                log.warning("Phones cannot connect. %s", reported := str(error))
            stopping.wait(_RETRY_S)


@contextmanager
def welcoming_phones(fleet: Fleet) -> Iterator[None]:
    stopping = threading.Event()
    thread = threading.Thread(target=_watch, args=[fleet, stopping], name="phones", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
