"""Starting the server."""

import ipaddress
import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn

from dpcloak.errors import Error
from dpcloak.server.app import make_app
from dpcloak.server.jobs import Jobs
from dpcloak.workspace import Workspace

_MOST_CONNECTIONS = 1000


def serve(
    workspace: Workspace, host: str, port: int, tls: tuple[Path, Path] | None, announce: Callable[[str], None]
) -> None:
    """Until it is interrupted. `announce` gets its address once it listens."""
    curator = workspace._curator()
    curator.snapshot.require_present()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    (log := logging.getLogger("dpcloak.server")).setLevel(logging.INFO)
    jobs = Jobs(workspace, curator.snapshot.catalog.server)
    config = uvicorn.Config(
        make_app(workspace, jobs),
        ssl_certfile=tls and tls[0],
        ssl_keyfile=tls and tls[1],
        log_config=None,
        access_log=False,  # it would hold whatever a caller put in a path
        server_header=False,
        ws="none",
        limit_concurrency=_MOST_CONNECTIONS,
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
            log.warning(
                "Warning: without TLS here or in a proxy, tokens and answers cross the network in the clear."
            )
        jobs.warm_up()
        announce(f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
