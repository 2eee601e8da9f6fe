"""Where the server listens, whom it answers, and its limits."""

import ipaddress
import os
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field

from crosswire_llama.checkpoint import ModelError

KEY_VARIABLE = "CROSSWIRE_LLAMA_API_KEY"
PATIENCE_SECONDS = 60
"""How long a client may take to send its body, or leave its answer unread."""


@dataclass(frozen=True)
class Options:
    """A setting that is out of range or unsafe raises `ModelError`."""

    host: str = "127.0.0.1"
    port: int = 8080
    """With 0, the system picks a free one."""
    api_key: str | None = field(default=None, repr=False)
    """By default it is read from ``CROSSWIRE_LLAMA_API_KEY``."""
    origins: Sequence[str] = ()
    """The origins whose web pages may call the server."""
    name: str | None = None
    """What clients call the model, if not by its own name."""
    max_requests: int = 512
    """The most replies that may be running or waiting."""
    max_body_bytes: int = 8 << 20
    warm_up: bool = True
    """Whether the usual shapes of batch are compiled first, or each when a request needs it."""

    def __post_init__(self) -> None:
        if self.api_key is None:
            object.__setattr__(self, "api_key", os.environ.get(KEY_VARIABLE) or None)
        if self.api_key is None and not is_loopback(self.host):
            raise ModelError(
                f"other machines could reach the address {self.host!r}, so it needs --api-key "
                f"or {KEY_VARIABLE}"
            )
        if self.api_key is not None and not re.fullmatch("[!-~]+", self.api_key):
            raise ModelError("the API key must be one or more ASCII characters, without spaces")
        if not 0 <= self.port < 2**16:
            raise ModelError(f"the port must be from 0 to 65535, not {self.port}")
        if min(self.max_requests, self.max_body_bytes) < 1:
            raise ModelError("the limits on requests and on bodies must be 1 or more")
        for origin in self.origins:
            if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*\sA-Z]+", origin):
                raise ModelError(f"an origin looks like http://localhost:3000, not {origin!r}")

    def listen(self) -> socket.socket:
        """A listening socket at the address."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            reason = error.strerror.partition(" (")[0] if error.strerror else error
            raise ModelError(f"cannot listen on {self.host}, port {self.port}: {reason}") from error
        # Connections inherit these. A client that has stopped reading would else hold its place,
        # and delay a shutdown, for ever.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            listener.setsockopt(
                socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, PATIENCE_SECONDS * 1000
            )
        return listener


def is_loopback(host: str) -> bool:
    """Whether only this machine has the name or address. No other name is looked up, since its
    owner could point it anywhere."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
