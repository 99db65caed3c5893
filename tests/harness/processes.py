"""Real processes that start quickly."""

import multiprocessing

COUNT = "SELECT COUNT(*) FROM t"
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    ["dpcloak.workspace", "dpcloak.owner.init", "dpcloak.owner.frames", "pandas", "pytest", "support"]
)
