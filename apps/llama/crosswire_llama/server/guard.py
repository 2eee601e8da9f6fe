"""Refuses callers without the key, and web pages that were not invited."""

import re
from dataclasses import dataclass
from secrets import compare_digest

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from crosswire_llama.server.errors import ApiError
from crosswire_llama.server.options import Options, is_loopback


@dataclass(frozen=True)
class Guard:
    """ASGI middleware.

    A browser names the calling page in ``Origin``. A page can also point its own name at this
    machine (DNS rebinding), which shows in ``Host``. A key defeats that too, so with a key the
    server answers to any name.
    """

    app: ASGIApp
    options: Options

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal.response() if refusal else self.app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> ApiError | None:
        headers, key = Headers(scope=scope), self.options.api_key
        origin, host = headers.get("origin"), headers.get("host", "localhost")
        if origin is not None and origin not in self.options.origins:
            message = f"pages from {origin!r} may not call this server (see --allow-origin)"
            return ApiError(message, status=403, code="origin_not_allowed")
        if key is None:
            if is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
                return None
            message = f"without --api-key, this server answers only to localhost, not to {host!r}"
            return ApiError(message, status=403, code="host_not_allowed")
        scheme, _, given = headers.get("authorization", "").partition(" ")
        has_key = scheme.lower() == "bearer" and compare_digest(given.encode(), key.encode())
        if has_key or scope["path"] == "/health":
            return None
        message = "the API key is missing or wrong: send 'Authorization: Bearer KEY'"
        return ApiError(message, None, 401, "invalid_api_key", {"WWW-Authenticate": "Bearer"})
