"""The live dashboard and the Prometheus endpoint.

Nothing is computed or imported until someone asks. The plots are drawn by a short-lived process at low
priority, so the aggregator never holds a plotting library, and no round waits for one.
"""

import ipaddress
import logging
import math
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import urlsplit

from ...core.errors import UserError
from ...core.mqtt.address import is_loopback
from ..brokers.child import Child
from ..rounds.course import Aggregator
from .standing import standing

log = logging.getLogger(__name__)

DEFAULT_PORT = 8765
_HTML, _TEXT = "text/html; charset=utf-8", "text/plain; version=0.0.4; charset=utf-8"
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'; frame-ancestors 'none'"
_REST = 4  # after making something, rest for this many times as long as it took


@dataclass(frozen=True)
class Dashboard:
    """Where to listen. With no `port` it is 8765, or any free one if that is taken."""

    port: int | None = None
    host: str = "127.0.0.1"

    def __post_init__(self) -> None:
        if not 0 <= (self.port or 0) < 2**16:
            raise UserError(f"The dashboard's port is {self.port}. Give one from 1 to 65535, or 0 for any free one.")


class _Rationed:
    """Reuses what `make` gave, so that any number of viewers cost a bounded share of a processor."""

    def __init__(self, make: Callable[[], bytes], least_s: float) -> None:
        self._make, self._least_s, self._lock = make, least_s, threading.Lock()
        self._content, self._fresh_until = b"", -math.inf

    def __call__(self) -> bytes:
        if self._lock.acquire(blocking=not self._content):
            try:
                if (began := time.monotonic()) >= self._fresh_until:
                    self._content, now = self._make(), time.monotonic()
                    self._fresh_until = now + max(self._least_s, _REST * (now - began))
            finally:
                self._lock.release()
        return self._content


class _Site:
    def __init__(self, aggregator: Aggregator, enrolled: Sequence[str]) -> None:
        self._aggregator, self._enrolled, self._folder = aggregator, enrolled, aggregator.store.folder.absolute()
        self._drawer: Child | None = None
        self._live = _Rationed(self._draw_live, 0.5)
        self.routes: dict[str, tuple[str, Callable[[], bytes]]] = {
            "/": (_HTML, self._page),
            "/live": (_HTML, self._live),
            "/figures": (_HTML, _Rationed(self._draw_figures, 3)),
            "/metrics": (_TEXT, _Rationed(self._metrics, 1)),
            "/refresh.js": ("text/javascript", Path(__file__).with_name("templates").joinpath("refresh.js").read_bytes),
        }

    def close(self) -> None:
        if drawer := self._drawer:
            drawer.close()

    def _page(self) -> bytes:
        from markupsafe import Markup

        from .templating import render

        live = Markup(self._live().decode())
        return render("page.html", title=self._folder.name, live=live, figures="Drawing the plots…").encode()

    def _draw_live(self) -> bytes:
        from .templating import render

        return render("live.html", now=standing(self._aggregator, self._enrolled)).encode()

    def _draw_figures(self) -> bytes:
        command = ["nice", "-n", "10", sys.executable, "-P", "-m", f"{__package__}.pages", str(self._folder)]
        self._drawer = drawer = Child(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        figures: Any = drawer.process.communicate()[0]
        failed = b"<p>The plots could not be drawn. <code>edgemapo report RUN --html FILE</code> will say why.</p>"
        return failed if drawer.poll() else figures

    def _metrics(self) -> bytes:
        from .metrics import exposition

        return exposition(self._folder, standing(self._aggregator, self._enrolled))


def _is_ours(header: str, host: str) -> bool:
    """Another site can point its own name at this machine, and so read the page. Any port passes, for tunnels."""
    try:
        name = urlsplit(f"//{header}").hostname or ""
        if is_loopback(name) or is_loopback(host):
            return is_loopback(name)
        machine = socket.gethostname().lower()
        return name in (host.lower(), machine, f"{machine}.local") or bool(ipaddress.ip_address(name))
    except ValueError:
        return False


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, host: str, port: int, site: _Site) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.host, self.site = host, site
        super().__init__((host, port), _Handler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(error := sys.exception(), ConnectionError):  # a closed tab is no news
            log.warning("The dashboard could not answer: %a", error)


class _Handler(BaseHTTPRequestHandler):
    timeout = 30

    def do_GET(self) -> None:
        assert isinstance(self.server, _Server)
        if not _is_ours(self.headers.get("Host", ""), self.server.host):
            return self.send_error(HTTPStatus.FORBIDDEN, explain="Use the address that edgemapo printed")
        if not (route := self.server.site.routes.get(self.path.partition("?")[0])):
            return self.send_error(HTTPStatus.NOT_FOUND)
        content = route[1]()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", route[0])
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests would bury the run's own messages."""


def _listen(where: Dashboard, site: _Site) -> _Server:
    if where.port is None:
        with suppress(OSError):
            return _Server(where.host, DEFAULT_PORT, site)
    try:
        return _Server(where.host, where.port or 0, site)
    except OSError as error:
        raise UserError(
            f"The dashboard cannot listen on {where.host}, port {where.port or DEFAULT_PORT}: {error.strerror}. "
            "Change --dashboard-port or --dashboard-host, or give --no-dashboard."
        ) from None


@contextmanager
def showing(aggregator: Aggregator, where: Dashboard, enrolled: Sequence[str] = ()) -> Iterator[str]:
    """Serve the dashboard, and give its URL. `enrolled` names the devices that are expected."""
    site = _Site(aggregator, enrolled)
    with _listen(where, site) as server:
        threading.Thread(target=server.serve_forever, args=(0.2,), name="dashboard", daemon=True).start()
        url = f"http://{f'[{where.host}]' if ':' in where.host else where.host}:{server.server_address[1]}/"
        log.info("Dashboard: %s", url)
        if not is_loopback(where.host):
            log.warning("The dashboard has no password or TLS: anyone who can reach it can read it.")
        try:
            yield url
        finally:
            server.shutdown()
            site.close()
