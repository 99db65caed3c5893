"""What can be done to a column that is not generalised: masking, shuffling and keyed pseudonyms."""

import hmac
import os
import re
import secrets
from pathlib import Path

import numpy as np
import pyarrow as pa

from dpcloak.errors import Error
from dpcloak.owner.given import text_in
from dpcloak.risk.coding import Coded, as_text
from dpcloak.risk.contacts import EMAIL

_SHORTEST_KEY, _PSEUDONYM_BYTES, _MOST_SHOWN = 16, 16, 4


def masked(column: Coded) -> pa.Array:
    """An email keeps its first letter and its domain, and anything else its end. The length is hidden."""

    def mask(text: str) -> str:
        name, at, domain = text.rpartition("@")
        if re.fullmatch(EMAIL, text):
            return f"{name[0]}***{at}{domain}"
        return "***" + text[len(text) - min(_MOST_SHOWN, len(text) // 3) :]

    return _each_row(column, [*map(mask, as_text(column.values).to_pylist())])


def pseudonyms(column: Coded, key: bytes) -> pa.Array:
    """HMAC-SHA-256 of the value's text, so that one key gives a person one pseudonym in every file."""
    texts = as_text(column.values).to_pylist()
    return _each_row(
        column, [hmac.digest(key, own.encode(), "sha256")[:_PSEUDONYM_BYTES].hex() for own in texts]
    )


def shuffled(values: pa.ChunkedArray | pa.Table) -> pa.ChunkedArray | pa.Table:
    return values.take(np.random.default_rng().permutation(len(values)))


def _each_row(column: Coded, texts: list[str]) -> pa.Array:
    return pa.array([*texts, None], pa.string()).take(column.codes)


def key_in(path: Path, notes: list[str]) -> bytes:
    """A file that is not there gets a new key."""
    if not path.exists():
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(secrets.token_hex(32) + "\n")
        notes.append(
            f"A new key is in {path}. Keep it secret: whoever has it can test a guess at a pseudonym."
        )
    if len(key := text_in(path).strip()) < _SHORTEST_KEY:
        raise Error(
            f"The key in {path} could be guessed. Name a new file, and a strong key is written to it."
        )
    return key.encode()
