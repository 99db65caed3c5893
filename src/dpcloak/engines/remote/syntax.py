"""The few forms from which an engine's guarded expressions are built.

Every value is a BIGINT, a finite double, a boolean or text that compares by code point. A date is its days
since 0001-01-01 and a timestamp its microseconds, so no setting of the engine's clock or calendar can touch them.

A step that can fail stands in the branch of a CASE whose condition rules the failure out. Both engines run such
a branch only where its condition holds, but for steps on constants alone, whose conditions are constant too.
AND, OR and WHERE guard nothing: both engines reorder them.
"""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from dpcloak.engines.dialect import Dialect
from dpcloak.errors import Error

_LONGEST_REPEATED = 300


class Syntax(Dialect):
    engine: str
    text_type: str

    @abstractmethod
    def text(self, value: str) -> str: ...

    @abstractmethod
    def as_text(self, sql: str) -> str: ...

    @abstractmethod
    def cased(self, function: str, sql: str) -> str:
        """`lower` or `upper`, for all of Unicode."""

    @abstractmethod
    def fits(self, sql: str, pattern: str) -> str:
        """Whether the whole text matches one of dpcloak's own regular expressions."""

    @abstractmethod
    def like(self, sql: str, parts: Sequence[Sequence[str | None]]) -> str: ...

    @abstractmethod
    def matches(self, sql: str, pattern: str) -> str:
        """With an analyst's regular expression."""

    @abstractmethod
    def whole(self, function: str, sql: str) -> str:
        """`floor`, `ceil` or `trunc`, from any double to a double."""

    @abstractmethod
    def day_part(self, part: str, days: str) -> str:
        """`year`, `month`, `day`, `quarter`, `week`, `doy` or `isoyear`."""

    @abstractmethod
    def first_day(self, year: str, month: str) -> str:
        """Of a month in the years 1 to 10000."""

    @abstractmethod
    def array(self, values: Sequence[Any], kind: Any) -> str: ...

    @abstractmethod
    def _bound(self, names: dict[str, str], body: str) -> str: ...

    def let(self, args: Sequence[str], build: Callable[..., str]) -> str:
        """`build(*args)`, in which long arguments are computed once: guards repeat them, and guards nest."""
        # A name follows from its value alone, so it cannot hide another that means something else.
        names = [
            f"v_{hashlib.sha256(arg.encode()).hexdigest()[:16]}" if len(arg) > _LONGEST_REPEATED else arg
            for arg in args
        ]
        bound = {name: arg for name, arg in zip(names, args, strict=True) if name != arg}
        return self._bound(bound, build(*names)) if bound else f"({build(*names)})"

    def narrowed(self, sql: str) -> str:
        """A BIGINT from the wide type, or NULL if it does not fit."""
        return f"CASE WHEN abs({sql}) <= {2**63 - 1} THEN CAST({sql} AS BIGINT) END"

    def refusal(self, what: str, advice: str) -> Error:
        return Error(f"{what} is not available on {self.engine}. {advice}")


def within(sql: str, low: object, high: object) -> str:
    return f"({sql} >= {low} AND {sql} <= {high})"


def big(sql: object) -> str:
    return f"CAST({sql} AS BIGINT)"


def small(sql: str) -> str:
    return f"CAST({sql} AS INTEGER)"


def where(condition: str, value: str) -> str:
    return f"(CASE WHEN {condition} THEN {value} END)"
