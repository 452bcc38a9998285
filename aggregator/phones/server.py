"""The one HTTPS port for phones: the page, invitations, the authority and the relay, and nothing else."""

import asyncio
import logging
import threading
import time
from collections import Counter

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from ...core.errors import UserError
from ..fleet.folder import Fleet
from .invitations import forget_expired, redeem
from .page import page_routes
from .relay import Relay
from .site import Site, open_site

log = logging.getLogger(__name__)

MAX_REQUESTS = 300  # from one address in one window
_WINDOW_S = 10
_MAX_BODY_BYTES = 1024
_CHECK_S = 2.0
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; worker-src 'self'; "
    "connect-src 'self'; style-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def _refusal(status: int, text: str | None) -> web.Response:
    return web.json_response({"error": text}, status=status)


def _guard() -> Middleware:
    """Bound each address's rate of requests, and give every refusal as JSON."""
    counts: Counter[str | None] = Counter()
    window_ends = 0.0

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        nonlocal window_ends
        if time.monotonic() > window_ends:
            window_ends = time.monotonic() + _WINDOW_S
            counts.clear()
        counts[request.remote] += 1
        if counts[request.remote] > MAX_REQUESTS:
            return _refusal(429, f"Too many requests came from this address. Wait {_WINDOW_S} seconds.")
        try:
            return await handler(request)
        except UserError as error:
            return _refusal(403, str(error))
        except web.HTTPNotFound:
            return _refusal(404, "There is no such page. Scan the code from `edgemapo flash phone`.")
        except web.HTTPError as error:
            return _refusal(error.status, error.text)

    return guard


def _application(fleet: Fleet, site: Site) -> web.Application:
    enrolling = threading.Lock()

    def enrol(token: str) -> dict[str, str]:
        with enrolling:
            name, _ = redeem(fleet, token, download=False)
            fleet.enrol(credential := fleet.credential(name))
        log.info("The phone %s took its invitation.", name)
        return {"name": name, "password": credential.password, "prefix": credential.prefix}

    async def join(request: web.Request) -> web.Response:
        try:
            body = await request.json()
        except ValueError, LookupError, RecursionError:
            body = None
        match body:
            case {"invitation": str(token)}:
                return web.json_response(await asyncio.to_thread(enrol, token))
        return _refusal(400, 'The request holds no invitation. Send JSON such as {"invitation": "TOKEN"}.')

    async def kit(request: web.Request) -> web.Response:
        _, payload = await asyncio.to_thread(redeem, fleet, request.match_info["token"], download=True)
        return web.Response(body=payload, content_type="application/octet-stream")

    async def authority(_: web.Request) -> web.Response:
        return web.Response(body=site.authority, content_type="application/x-x509-ca-cert")

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)

    application = web.Application(middlewares=[_guard()], client_max_size=_MAX_BODY_BYTES)
    application.on_response_prepare.append(add_headers)
    application.add_routes(
        [
            *page_routes(),
            web.post("/join", join),
            web.get("/kit/{token}", kit, allow_head=False),
            web.get("/mqtt", Relay(fleet.address).get, allow_head=False),
            *([web.get("/authority.crt", authority)] if site.authority else []),
        ]
    )
    return application


async def _serve(fleet: Fleet, stopping: threading.Event) -> None:
    site = open_site(fleet)
    forget_expired(fleet)
    context = site.tls_context()
    runner = web.AppRunner(_application(fleet, site), access_log=None, shutdown_timeout=0.3, keepalive_timeout=30)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1" if fleet.local_only else None, site.port, ssl_context=context).start()
        except OSError as error:
            fix = "Free it, or choose another with `edgemapo fleet phones --port`."
            raise UserError(f"Cannot listen on port {site.port}: {error.strerror}. {fix}") from None
        log.info("Phones join at %s.", site.origin(site.hosts[0]))
        while (
            not await asyncio.to_thread(stopping.wait, _CHECK_S) and await asyncio.to_thread(open_site, fleet) == site
        ):
            pass
    finally:
        await runner.cleanup()


def run_site(fleet: Fleet, stopping: threading.Event) -> None:
    """Serve until `stopping`, or until the port or the certificate changes, as it does when it is renewed."""
    asyncio.run(_serve(fleet, stopping))
