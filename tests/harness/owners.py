"""Two owners in one process, and their computation without the encryption."""

import math
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import combinations
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow as pa
from support import make_workspace, protect_values

from dpcloak.ckks.comparing import STRETCHES
from dpcloak.ckks.scheme import Sealed
from dpcloak.ckks.sizes import RING, SLOTS, UNIT
from dpcloak.joint import sides
from dpcloak.privacy import entropy

SECRET = "known to these two owners alone"


def owner(folder, columns, people=None, budget="epsilon = 1e9, delta = 0.1", ends=(0, 100), on=None):
    people = range(len(next(iter(columns.values())))) if people is None else people
    facts = {name: {"min": ends[0], "max": ends[1]} for name in columns}
    rows = pa.table({"person": people, **columns})
    workspace = make_workspace(folder, rows, facts=facts, one_row_per_person=True, on=on)
    return protect_values(workspace, budget=budget, unit="replace")


def blobs(centres, people, spread=3):
    rng = np.random.default_rng(0)
    return (
        np.array(centres)[np.arange(people) % len(centres)] + rng.normal(0, spread, (people, len(centres[0])))
    ).T


def together(host, guest, options, *, hosting=None, joining=None):
    """Each side's result or error. `guest` may be a function, which gets the address."""
    addresses = queue.Queue()
    options = {"secret": SECRET, "progress": lambda _: None} | options

    def tell(text):
        addresses.put(text.split()[-1])

    with ThreadPoolExecutor(1, "host") as pool:
        hosted = pool.submit(host.joint_host, "t", **options | {"port": 0, "tell": tell} | (hosting or {}))
        hosted.add_done_callback(lambda _: addresses.put(None))
        if (address := addresses.get(timeout=60)) is None:
            return hosted.exception(), None
        try:
            joined = (
                guest(address)
                if callable(guest)
                else guest.joint_join(address, "t", **options | (joining or {}))
            )
        except Exception as failure:
            joined = failure
        return hosted.exception(timeout=120) or hosted.result(), joined


@contextmanager
def seeded_apart(host_seed, guest_seed):
    """Each side draws from a generator of its own, as two processes would."""
    host, guest = map(np.random.default_rng, (host_seed, guest_seed))

    def random_bytes(count):
        return (host if threading.current_thread().name.startswith("host") else guest).bytes(count)

    with mock.patch.object(entropy, "random_bytes", random_bytes):
        yield


def soft_sign(values):
    for stretch in STRETCHES:
        values = (3 * stretch * values - (stretch * values) ** 3) / 2
    return values


def _full(values):
    return np.pad(values, (0, SLOTS - len(values)))


class ClearKeys:
    def __init__(self, scheme):
        self.scheme = scheme

    def public(self):
        return b"", b""

    def encrypted(self, values, level):
        return _full(values).tobytes()

    def opened(self, sealed):
        return sealed.bodies


class ClearCircuit:
    def __init__(self, scheme, *keys):
        self.scheme = scheme

    def fetched(self, name, level):
        return np.frombuffer(self.scheme.kept[name])

    def weights(self, k, theirs, gap, present, compared):
        found = np.ones((k, 1)) * present[0] * _full(present[1])
        for first, second in combinations(range(k), 2):
            factors, added = gap(first, second)
            gaps = factors @ np.array(theirs) + _full(added)
            assert np.abs(gaps).max() <= 1 + 1e-9
            found[[first, second]] *= (1 + np.outer([1, -1], soft_sign(gaps))) / 2
            compared()
        return found

    def add_products(self, totals, weights, values):
        found = [math.fsum(_full(value) * weight) for value in values for weight in weights]
        return np.add(totals, found).tolist() if totals else found

    def sealed(self, totals):
        return Sealed(
            np.rint(np.array(totals) * UNIT).astype(np.int64), np.zeros((len(totals), RING), int)
        ), 1


def clear_scheme(k=None):
    kept = {}
    return nullcontext(SimpleNamespace(top=1, kept=kept, keep=kept.__setitem__, centred=lambda own: own))


def in_the_clear():
    return mock.patch.multiple(sides, Keys=ClearKeys, Circuit=ClearCircuit, _scheme=clear_scheme)
