"""Who may call the server, and how much they may send."""

import asyncio
import ipaddress
import re
import secrets
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 64 << 20
# A stalled upload would keep its place in the queue for ever.
STALL_SECONDS = 30
COOKIE = "mmsgg_token"
_POLICY = "default-src 'self'; img-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'"
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


def is_loopback(host: str) -> bool:
    """Whether a name or an address can only mean this machine. No name is looked up."""
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


def refusal(status: int, cause: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": cause}, status, headers)


class Guard:
    """Keeps other sites' pages out and, given a token, everyone who lacks it.

    Without a token, the `Host` must be loopback: a site that points its own name at 127.0.0.1
    would otherwise be of the same origin as the server.
    """

    def __init__(self, app: ASGIApp, token: str | None = None) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", []), *_HEADERS]
            await send(message)

        request = Request(scope)
        answer = self._foreign(request) or self._without_token(request) or self.app
        await answer(scope, _bounded(request, receive), send_with_headers)

    def _foreign(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not (self.token or is_loopback(re.sub(r":\d+$", "", host))):
            return refusal(403, f"the host {host!r} is not this machine's loopback address")
        # A browser sends no Origin for an <img>. Another site may link to the page, and no more.
        is_link = request.scope["path"] == "/" and request.method == "GET"
        embedded = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if origin not in (None, f"http://{host}", f"https://{host}") or (embedded and not is_link):
            return refusal(403, "requests from other sites' pages are refused")
        return None

    def _without_token(self, request: Request) -> Response | None:
        if not self.token or request.scope["path"] == "/health":
            return None
        if request.scope["path"] == "/" and self._is_token(request.query_params.get("token")):
            response = RedirectResponse("./", 303)
            response.set_cookie(COOKIE, self.token, httponly=True, samesite="lax")
            return response
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self._is_token(bearer) or self._is_token(request.cookies.get(COOKIE)):
            return None
        cause = "send the token as `Authorization: Bearer TOKEN`, or open /?token=TOKEN"
        return refusal(401, cause, {"WWW-Authenticate": "Bearer"})

    def _is_token(self, text: str | None) -> bool:
        return secrets.compare_digest((text or "").encode(), str(self.token).encode())


def _bounded(request: Request, receive: Receive) -> Receive:
    """`receive`, which fails as soon as the body is known to be too long, or stalls."""
    stated, count = int(request.headers.get("content-length", 0)), 0

    async def receive_within_bounds() -> Message:
        nonlocal count
        if stated <= MAX_BODY_BYTES:
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "the upload stalled") from None
            if (count := count + len(message.get("body", b""))) <= MAX_BODY_BYTES:
                return message
        raise HTTPException(
            413, f"the request is larger than the limit of {MAX_BODY_BYTES:,} bytes"
        )

    return receive_within_bounds
