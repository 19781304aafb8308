"""Rejects a request for an unknown host, with too large a body, or with ignored fields."""

import contextlib
import fnmatch
import ipaddress
import json
import re
from collections import Counter
from collections.abc import Sequence

from fastapi import HTTPException, Request
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_UPLOAD_BYTES = 25 * 2**20
MAX_JSON_BYTES = 2**16
REPEATABLE_FORM_FIELDS = ("question", "choices")


async def reject_ignored_fields(request: Request) -> None:
    """Reject a POST's query parameters and repeated fields, which FastAPI drops silently."""
    if request.method != "POST":
        return
    for name in request.query_params:
        raise HTTPException(422, f"{name!a}: Send this field in the body, not in the URL.")
    fields = (await request.form()).multi_items()
    names = [name for name, _ in fields if name not in REPEATABLE_FORM_FIELDS]
    if request.headers.get("content-type", "").partition(";")[0].strip().endswith("json"):
        with contextlib.suppress(ValueError):  # FastAPI reports invalid JSON.
            body = json.loads(await request.body(), object_pairs_hook=tuple)
            names = [name for name, _ in body] if isinstance(body, tuple) else []
    for name, count in Counter(names).items():
        if count > 1:
            raise HTTPException(422, f"{name!a}: Send this field once, not {count} times.")


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _parse_host_name(host: str) -> str:
    """Strip the scheme, the port and an IPv6 address's brackets from a host."""
    match = re.fullmatch(r"(?:https?://)?(?:\[(.*)\]|([^:/]*))(?::\d*)?/?", host.lower())
    return (match[1] or match[2] or "") if match else host.lower()


class AllowedHostsMiddleware:
    """Accepts requests for this machine's loopback addresses, and for the `allowed` names."""

    def __init__(self, app: ASGIApp, allowed: Sequence[str]) -> None:
        self._app, self._allowed = app, [_parse_host_name(host) for host in allowed]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            name = _parse_host_name(Headers(scope=scope).get("host", ""))
            if not is_loopback(name) and not any(fnmatch.fnmatch(name, n) for n in self._allowed):
                hint = "If that is your proxy's name, start the server with --allow-host NAME."
                app = JSONResponse(
                    {"detail": f"This server does not answer to {name!r}. {hint}"}, 400
                )
        await app(scope, receive, send)


class BodyLimitMiddleware:
    """Stops reading a request at the limit, whatever length it declared."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_upload = (
            dict(scope.get("headers", ())).get(b"content-type", b"").startswith(b"multipart")
        )
        limit, received_bytes = MAX_UPLOAD_BYTES if is_upload else MAX_JSON_BYTES, 0

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > limit:
                size = f"{limit // 2**20} MB" if is_upload else f"{limit // 2**10} kB"
                raise HTTPException(413, f"The request is larger than the limit of {size}.")
            return message

        await self._app(scope, receive_within_limit, send)
