"""Starting the server."""

import logging
from collections.abc import Callable
from pathlib import Path

from dpcloak.server.app import make_app
from dpcloak.server.jobs import Jobs
from dpcloak.web import listen
from dpcloak.workspace import Workspace

_MOST_CONNECTIONS = 1000


def serve(
    workspace: Workspace, host: str, port: int, tls: tuple[Path, Path] | None, announce: Callable[[str], None]
) -> None:
    """Until it is interrupted. `announce` gets its address once it listens."""
    curator = workspace._curator()
    curator.snapshot.require_present()
    logging.getLogger("dpcloak.server").setLevel(logging.INFO)
    jobs = Jobs(workspace, curator.snapshot.catalog.server)

    def listening(address: str) -> None:
        jobs.warm_up()
        announce(address)

    listen(make_app(workspace, jobs), host, port, tls, _MOST_CONNECTIONS, listening)
