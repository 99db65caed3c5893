"""What dpcloak's servers share: refusals, limits on rate and size, and listening."""

import asyncio
import ipaddress
import json
import logging
import math
import socket
import ssl
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope

from dpcloak.errors import Error

_BODY_SECONDS, _BURST_SECONDS, _MOST_CALLERS = 10, 5, 100_000


class Refusal(Exception):
    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(status, message, retry_after)
        self.status, self.message, self.retry_after = status, message, retry_after


def refused(refusal: Refusal) -> Response:
    headers = (
        {"retry-after": str(max(math.ceil(refusal.retry_after), 1))}
        if refusal.status == 429 or refusal.retry_after
        else {}
    )
    headers |= {"www-authenticate": "Bearer"} if refusal.status == 401 else {}
    return Response(json.dumps({"error": refusal.message}), refusal.status, headers, "application/json")


class Rates:
    """A bucket of requests for each caller. Those not seen for longest are forgotten."""

    def __init__(self) -> None:
        self._buckets = OrderedDict[str, tuple[float, float]]()

    def count(self, caller: str, rate: float) -> None:
        now, most = time.monotonic(), max(rate * _BURST_SECONDS, 1)
        left, then = self._buckets.get(caller, (most, now))
        if (left := min(left + (now - then) * rate, most)) < 1:
            raise Refusal(
                429, f"Too many requests: the limit is {rate:g} a second. Slow down.", (1 - left) / rate
            )
        self._buckets[caller] = left - 1, now
        self._buckets.move_to_end(caller)
        if len(self._buckets) > _MOST_CALLERS:
            self._buckets.popitem(last=False)


async def read_body(scope: Scope, receive: Receive, most: int) -> bytes:
    body, more, declared = bytearray(), True, Headers(scope=scope).get("content-length", "0")
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while more and max(len(body), int(declared[:12])) <= most:
                if (message := await receive())["type"] == "http.disconnect":
                    raise Refusal(400, "The request was cut off. Send it again.")
                body += message.get("body", b"")
                more = message.get("more_body", False)
    except TimeoutError:
        raise Refusal(
            408, f"The request's body did not arrive within {_BODY_SECONDS} s. Send it again."
        ) from None
    if more or len(body) > most:
        raise Refusal(413, f"A request's body has up to {most:,} bytes. Shorten it.")
    return bytes(body)


def listen(
    app: ASGIApp,
    host: str,
    port: int,
    tls: tuple[Path, Path] | None,
    connections: int,
    announce: Callable[[str], None],
) -> None:
    """Until it is interrupted. `announce` gets its address once it listens."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    config = uvicorn.Config(
        app,
        ssl_certfile=tls and tls[0],
        ssl_keyfile=tls and tls[1],
        log_config=None,
        access_log=False,  # it would hold who called, and whatever they put in a path
        server_header=False,
        ws="none",
        limit_concurrency=connections,
        timeout_graceful_shutdown=1,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError):
        raise Error(
            "Cannot use the TLS certificate and key. Give two PEM files that belong together."
        ) from None
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
        )
    except OSError as failure:
        raise Error(
            f"Cannot listen on {host}, port {port}: {failure.strerror}. Choose another --host or --port."
        ) from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address, port = listener.getsockname()[:2]
        if not tls and not ipaddress.ip_address(address).is_loopback:
            logging.getLogger("dpcloak.server").warning(
                "Warning: without TLS here or in a proxy, tokens and answers cross the network in the clear."
            )
        announce(f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
