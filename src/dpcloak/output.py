"""What all files that dpcloak writes for its users have in common."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FORMULA = r"[\t\r]|\s*[-=+@＝＋－＠]"
"""The start of a text that a spreadsheet would run."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the file's place once it is whole."""
    draft = path.with_name(f".dpcloak-{secrets.token_hex(4)}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
