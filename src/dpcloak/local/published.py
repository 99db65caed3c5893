"""What a collector hands to devices, as a JSON file."""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from dpcloak.errors import Error
from dpcloak.output import replacing

FORMAT, LARGEST_FILE = 1, 2**24


class Published(ABC):
    _KIND: ClassVar[str]

    @abstractmethod
    def _facts(self) -> dict[str, Any]:
        """The arguments that make it again."""

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(json.dumps([self._KIND, self._facts()], sort_keys=True).encode()).hexdigest()[
            :32
        ]

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, "kind": self._KIND, "id": self.id, **self._facts()}

    def save(self, file: str | os.PathLike[str]) -> None:
        with replacing(Path(file)) as draft:
            draft.write_text(
                json.dumps(self.to_dict(), indent=1, ensure_ascii=False) + "\n", encoding="utf-8"
            )

    @classmethod
    def load(cls, file: str | os.PathLike[str]) -> Self:
        with Path(file).open("rb") as opened:
            return cls._parsed(opened.read(LARGEST_FILE + 1), str(file))

    @classmethod
    def _parsed(cls, content: bytes, source: str) -> Self:
        if len(content) > LARGEST_FILE:
            raise Error(f"{source} is too large for a {cls._KIND}: the limit is {LARGEST_FILE >> 20} MB.")
        try:
            facts = json.loads(content)
        except (ValueError, RecursionError):
            raise Error(
                f"{source} is not JSON, so it is no {cls._KIND}. Check the order of the files."
            ) from None
        return cls.from_dict(facts)

    @classmethod
    def from_dict(cls, facts: Any) -> Self:
        if not isinstance(facts, dict) or facts.get("kind") != cls._KIND:
            raise Error(f"This file holds no {cls._KIND}. Check its name, or ask the collector for one.")
        if facts.get("format") != FORMAT:
            raise Error(f"This {cls._KIND} has a format that this dpcloak does not know. Upgrade dpcloak.")
        try:
            made = cls._from_facts(
                {name: own for name, own in facts.items() if name not in ("format", "kind", "id")}
            )
        except (TypeError, KeyError):
            raise Error(
                f"This {cls._KIND} has missing or unknown fields. Ask the collector for it again."
            ) from None
        if made.id != facts.get("id"):
            raise Error(
                f"This {cls._KIND} was edited, so reports would not match it. Make a new one instead."
            )
        return made

    @classmethod
    def _from_facts(cls, facts: dict[str, Any]) -> Self:
        return cls(**facts)
