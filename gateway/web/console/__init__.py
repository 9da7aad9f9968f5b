"""Serves the console: one page and the files under `static`, which run as they are."""

import hashlib
from functools import cache
from pathlib import Path

from quart import Quart, abort, redirect, request
from quart.typing import ResponseReturnValue

_STATIC = Path(__file__).parent / "static"
# Not `mimetypes`: some systems map .js to a type that browsers refuse for a module.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; media-src data:; "  # for the images and sound of a result in the playground
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


def add_routes(site: Quart) -> None:
    @site.get("/")
    @site.get("/console/")
    async def go_to_console() -> ResponseReturnValue:
        return redirect(f"{request.root_path}/console")

    @site.get("/console")
    async def console_page() -> ResponseReturnValue:
        return _serve("index.html")

    @site.get("/console/static/<path:name>")
    async def console_file(name: str) -> ResponseReturnValue:
        return _serve(name)


@cache
def _files() -> dict[str, Path]:
    """A request picks from this list, and never builds a path."""
    return {p.relative_to(_STATIC).as_posix(): p for p in _STATIC.rglob("*") if p.suffix in _TYPES}


def _serve(name: str) -> ResponseReturnValue:
    path = _files().get(name) or abort(404)
    content = path.read_bytes()
    if path.suffix == ".html":  # the scripts find the prefix in their own address
        content = content.replace(b'"/console/', f'"{request.root_path}/console/'.encode())
    tag = hashlib.sha256(content).hexdigest()[:20]
    headers = _HEADERS | {"content-type": f"{_TYPES[path.suffix]}; charset=utf-8", "etag": f'"{tag}"'}
    return (b"", 304, headers) if request.if_none_match.contains_weak(tag) else (content, 200, headers)
