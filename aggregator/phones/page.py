"""The built page's files, as HTTP responses."""

import gzip
import hashlib
from pathlib import Path

from aiohttp import web

BUILT = Path(__file__).parents[2] / "edge_client" / "phone" / "dist"
INDEX = "index.html"
# Not the system's table, which differs between machines: a browser refuses a module of the wrong type.
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".mjs": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".txt": "text/plain; charset=utf-8",
    ".json": "application/json",
    ".svg": "image/svg+xml",
    ".wasm": "application/wasm",
}


class PageFile:
    def __init__(self, path: Path) -> None:
        self.name = path.relative_to(BUILT).as_posix().removesuffix(".gz")
        self._gzipped = path.read_bytes() if path.suffix == ".gz" else gzip.compress(path.read_bytes(), mtime=0)
        self._headers = {
            "Content-Type": _TYPES.get(Path(self.name).suffix, "application/octet-stream"),
            "Cache-Control": "no-cache" if self.name == INDEX else "public, max-age=31536000, immutable",
            "ETag": f'"{hashlib.sha256(self._gzipped).hexdigest()[:32]}"',
        }

    async def get(self, request: web.Request) -> web.Response:
        if self._headers["ETag"] in request.headers.get("If-None-Match", ""):
            return web.Response(status=304, headers=self._headers)
        return web.Response(body=self._gzipped, headers=self._headers | {"Content-Encoding": "gzip"})


def page_routes() -> list[web.RouteDef]:
    """One route a file, so that no request's path ever reaches the disk."""
    files = [PageFile(path) for path in BUILT.rglob("*") if path.suffix == ".gz" or path.name == INDEX]
    return [web.get("/" if file.name == INDEX else f"/{file.name}", file.get) for file in files]
