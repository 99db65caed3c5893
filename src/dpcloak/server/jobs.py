"""Running tasks so that their times say nothing about the data.

A paid job takes a slot when it arrives, or is refused: there is no queue, in which one job's length would move
another. From its charge until its response time the server does not even look at it. Only then may the worker put
its answer in the ledger, and only after that is the slot free. A worker that is not ready is killed, and its
analyst suspended, before anybody is told.
"""

import logging
import multiprocessing
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from dpcloak.catalog.servers import ServerLimits
from dpcloak.errors import Error
from dpcloak.ledger.entries import canonical, digest
from dpcloak.server import messages, worker
from dpcloak.server.messages import Json
from dpcloak.server.worker import Task
from dpcloak.web import Refusal
from dpcloak.workspace import Workspace

FREE_SECONDS, _KEEPING_SECONDS = 60, 300
OVERRUN = (
    "This request was not ready at the response time. Its charge stands, and your allowance is suspended until the "
    "owner has looked at it."
)
_log = logging.getLogger("dpcloak.server")
_processes = multiprocessing.get_context("forkserver")


@dataclass
class Job:
    id: str
    seconds: float
    due: float | None = None
    result: str | None = None
    error: str | None = None
    admitted: Future[None] = field(default_factory=Future)
    """Set once it is charged, answered free or refused."""
    ended: Future[None] = field(default_factory=Future)

    @property
    def seconds_left(self) -> float:
        return (
            0
            if self.ended.done()
            else self.seconds
            if self.due is None
            else max(self.due - time.monotonic(), 0)
        )

    def shown(self) -> messages.Job:
        ended, left = self.ended.done(), self.seconds_left
        return messages.Job(
            id=self.id,
            state="running" if not ended else "done" if self.result else "failed",
            progress=round(1 - left / self.seconds, 2),
            seconds_left=round(left, 1),
            result=self.result if ended else None,
            replayed=ended and self.result not in (None, self.id),
            error=self.error if ended else None,
        )


class Jobs:
    def __init__(self, workspace: Workspace, limits: ServerLimits) -> None:
        self._workspace, self.limits = workspace, limits
        self._lock, self._latest, self._free = threading.Lock(), dict[str, Job](), set[str]()
        self._free_places = threading.Semaphore(limits.jobs)

    def warm_up(self) -> None:
        _processes.set_forkserver_preload(["dpcloak.server.warm", "pandas"])
        (process := _processes.Process(target=int)).start()
        process.join()

    def find(self, analyst: str, job_id: str) -> Job | None:
        job = self._latest.get(analyst)
        return job if job and job.id == job_id else None

    def running(self, analyst: str) -> str | None:
        job = self._latest.get(analyst)
        return job.id if job and not job.ended.done() else None

    def start(self, analyst: str, action: str, body: Json) -> Job:
        """Its id follows from the request and its key, so a retry finds its charge even after a restart."""
        body["key"] = body["key"] or secrets.token_hex(16)
        job_id = digest(canonical([analyst, action, body]))[:32]
        del body["key"]
        with self._lock:
            if (job := self.find(analyst, job_id)) and not (job.admitted.done() and job.admitted.exception()):
                return job
            running = {name: own.seconds_left for name, own in self._latest.items() if not own.ended.done()}
            if analyst in running:
                raise Refusal(429, "You have a request running. Wait for its answer.", running[analyst])
            if len(running) >= self.limits.jobs:
                raise Refusal(
                    429,
                    f"All {self.limits.jobs} places for jobs are taken. Nothing was charged; try again.",
                    min(running.values()),
                )
            seconds = self.limits.response_seconds if action == "query" else self.limits.release_seconds
            job = self._latest[analyst] = Job(job_id, seconds)
        task = self._task(analyst, action, body, job_id)
        threading.Thread(target=self._attend, args=(job, task), daemon=True).start()
        return job

    def free(self, analyst: str, action: str, body: Json) -> Any:
        """For tasks that read no private data."""
        with self._lock:
            if analyst in self._free:
                raise Refusal(429, "You have a free request running. Try again in a moment.")
            self._free.add(analyst)
        with ExitStack() as stack:
            stack.callback(self._free.discard, analyst)
            if not self._free_places.acquire(timeout=1):
                raise Refusal(429, "The server is busy with free requests. Try again in a moment.")
            stack.callback(self._free_places.release)
            pipe = stack.enter_context(self._running(self._task(analyst, action, body)))
            return _outcome(_received(pipe, FREE_SECONDS))

    def _task(self, analyst: str, action: str, body: Json, job_id: str = "") -> Task:
        return Task(self._workspace._folder.path, self.limits.response_seconds, analyst, action, body, job_id)

    def _attend(self, job: Job, task: Task) -> None:
        try:
            with self._running(task) as pipe:
                message = _received(pipe, FREE_SECONDS)
                if message == worker.CHARGED:
                    job.due = time.monotonic() + job.seconds
                    job.admitted.set_result(None)
                    time.sleep(job.seconds)
                    if (message := _received(pipe, 0)) == worker.FINISHED:
                        pipe.send("keep it")
                        message = _received(pipe, _KEEPING_SECONDS)
                    else:
                        job.error = OVERRUN
                if not job.error:
                    job.result = _outcome(message)
        except Exception as problem:  # whatever happens, the job must end and free its place
            refusal = problem if isinstance(problem, Refusal) else Refusal(503, worker.UNAVAILABLE)
            job.error = job.error or refusal.message
            if not job.admitted.done():
                job.admitted.set_exception(refusal)
        if job.error == OVERRUN:
            self._suspend(
                task, "it failed" if message == worker.FAILED else f"it was not ready after {job.seconds:g} s"
            )
        job.ended.set_result(None)
        if not job.admitted.done():
            job.admitted.set_result(None)

    def _suspend(self, task: Task, reason: str) -> None:
        """Tried until it is on disk. Meanwhile the job keeps its slot, so the analyst can ask nothing."""
        _log.warning("SUSPENDED %s over request %s: %s", task.analyst, task.request_id, reason)
        while True:
            try:
                with self._workspace._ledger().locked() as transaction:
                    held = transaction.state.access.analysts[task.analyst].allowances
                    transaction.append(
                        "suspend", analyst=task.analyst, allowances=held, id=task.request_id, reason=reason
                    )
                return
            except (Error, OSError, KeyError):
                time.sleep(5)

    @contextmanager
    def _running(self, task: Task) -> Iterator[Connection]:
        ours, theirs = _processes.Pipe()
        scratch = tempfile.mkdtemp(prefix="dpcloak-")
        process = _processes.Process(target=worker.work, args=(task, theirs, scratch), daemon=True)
        with ours:
            with theirs:
                process.start()
            try:
                yield ours
            finally:
                # A process with much memory takes a while to die, so nobody waits for that.
                process.kill()
                left = (process, Path(scratch), self._workspace._folder.snapshots)
                threading.Thread(target=_clear_up_after, args=left, daemon=True).start()


def _clear_up_after(process: BaseProcess, scratch: Path, snapshots: Path) -> None:
    wait([process.sentinel])
    for folder in (scratch, *snapshots.glob(f"spill-{process.pid}-*")):
        shutil.rmtree(folder, ignore_errors=True)


def _received(pipe: Connection, seconds: float) -> Any:
    """None if the worker is silent for that long, or gone."""
    try:
        return pipe.recv() if pipe.poll(seconds) else None
    except (EOFError, OSError):
        return None


def _outcome(message: Any) -> Any:
    if isinstance(message, Refusal):
        raise message
    if message is None:
        raise Refusal(
            400,
            f"This request took over {FREE_SECONDS} s, or too much memory, on public data alone. Simplify it.",
        )
    return message[0]
