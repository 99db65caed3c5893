"""What the owner has declared public."""

import codecs
import hashlib
import itertools
import math
import re
from collections.abc import Iterable
from datetime import date, datetime, time
from enum import StrEnum
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)

from dpcloak.privacy.costs import Cost, checked_delta, checked_epsilon

MAX_DECLARED_VALUES = 100_000
CATALOG_FORMAT = 1


class Type(StrEnum):
    INT = "int"
    FLOAT = "float"
    TEXT = "text"
    BOOL = "bool"
    DATE = "date"
    TIMESTAMP = "timestamp"


NUMBERS = (Type.INT, Type.FLOAT)
MOMENTS = (Type.DATE, Type.TIMESTAMP)


def name_key(name: str) -> str:
    """Names match when their keys do: case and surrounding spaces are ignored, and a space equals `_`."""
    return "_".join(name.casefold().split())


def find_name(wanted: str, names: Iterable[str]) -> str | None:
    key = name_key(wanted)
    return next((name for name in names if name_key(name) == key), None)


class _Facts(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, coerce_numbers_to_str=True)


def _typed(value: Any, kind: Type) -> Any:
    """A declared value as the Python type that its column holds."""
    match kind, value:
        case (Type.BOOL, bool()) | (Type.TEXT, str()):
            return value
        case _, bool():
            pass
        case Type.INT, int() | float() if abs(value) < 2**63 and value == int(value):
            return int(value)
        case Type.FLOAT, int() | float() if abs(value) < 1e308 and math.isfinite(value):
            return float(value) + 0.0
        case Type.DATE, str():
            return date.fromisoformat(value)
        case Type.DATE, date() if not isinstance(value, datetime):
            return value
        case Type.TIMESTAMP, str():
            return _typed(datetime.fromisoformat(value), kind)
        case Type.TIMESTAMP, datetime() if value.tzinfo:
            raise ValueError(f"write {value} without its offset; times are in the [engine] timezone")
        case Type.TIMESTAMP, datetime():
            return value
        case Type.TIMESTAMP, date():
            return datetime.combine(value, time.min)
    raise ValueError(f"{value!r} is not of type {kind}" + ("; put it in quotes" if kind is Type.TEXT else ""))


class Column(_Facts):
    type: Type
    values: tuple[Any, ...] | None = Field(default=None, min_length=1, max_length=MAX_DECLARED_VALUES)
    min: Any = None
    max: Any = None
    bins: tuple[Any, ...] | None = Field(default=None, max_length=MAX_DECLARED_VALUES)
    date_format: str | None = None

    @field_validator("min", "max")
    @classmethod
    def _typed_end(cls, end: Any, info: ValidationInfo) -> Any:
        kind = info.data.get("type")
        if kind is None or end is None:
            return end
        if kind not in NUMBERS + MOMENTS:
            raise ValueError(f"a {kind} column has no range; list its `values` instead")
        if kind is Type.TIMESTAMP and info.field_name == "max" and type(end) is date:
            return datetime.combine(end, time.max)
        return _typed(end, kind)

    @field_validator("values", "bins")
    @classmethod
    def _typed_list(cls, items: tuple[Any, ...] | None, info: ValidationInfo) -> tuple[Any, ...] | None:
        if items is None or "type" not in info.data:
            return items
        typed = tuple(_typed(item, info.data["type"]) for item in items)
        if len(set(typed)) < len(typed):
            raise ValueError("a value is listed twice")
        return typed

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        if self.bins and any(left > right for left, right in itertools.pairwise(self.bins)):
            raise ValueError("bins must rise")
        return self


class TextFormat(_Facts):
    """How cells are written. `header_row`, `decimal` and `date_format` also apply to other file formats."""

    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    header_row: int | None = Field(default=None, ge=1, le=10_000)
    date_format: str | None = None
    missing: tuple[str, ...] | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"unknown encoding {name!r}; try utf-8, utf-16 or cp1252") from None
        return name and codecs.lookup(name).name


class Table(_Facts):
    source: str
    person: str | None = None
    public: bool = False
    one_row_per_person: bool = False
    csv: TextFormat = Field(default_factory=TextFormat)
    sheet: str | None = None
    columns: dict[str, Column] = Field(min_length=1)

    @model_validator(mode="after")
    def _says_who(self) -> Self:
        if self.public == bool(self.person or self.one_row_per_person):
            raise ValueError('give either person = "COLUMN" or one_row_per_person = true, or public = true')
        if self.person and not self.person_column:
            raise ValueError(f"the person column {self.person!r} must be listed under columns")
        if self.person_column and self.columns[self.person_column].type not in (Type.INT, Type.TEXT):
            raise ValueError(f"the person column {self.person!r} must have type int or text")
        _require_distinct(self.columns, "columns")
        return self

    @property
    def person_column(self) -> str | None:
        return find_name(self.person, self.columns) if self.person else None

    @property
    def protection(self) -> dict[str, Any]:
        """The facts that the guarantee rests on, which the ledger pins."""
        return {
            "person": self.person and name_key(self.person),
            "one_row_per_person": self.one_row_per_person,
            "public": self.public,
            "unit": "person",
        }


def _exact_text(number: Fraction) -> str:
    return str(number)


_Epsilon = Annotated[Fraction, PlainValidator(lambda raw: checked_epsilon(raw)), PlainSerializer(_exact_text)]
_Delta = Annotated[Fraction, PlainValidator(lambda raw: checked_delta(raw)), PlainSerializer(_exact_text)]


class Budget(_Facts):
    epsilon: _Epsilon
    delta: _Delta = Fraction(0)

    @property
    def cost(self) -> Cost:
        return Cost(self.epsilon, self.delta)


class Engine(_Facts):
    kind: Literal["duckdb"] = "duckdb"
    memory: str | None = None
    timezone: str = "UTC"

    @field_validator("memory")
    @classmethod
    def _size(cls, size: str | None) -> str | None:
        if size is not None and not re.fullmatch(r"\d+(\.\d+)? ?[MGT]i?B", size, re.IGNORECASE):
            raise ValueError('write a size such as "4GB"')
        return size


class LedgerLink(_Facts):
    id: str


class Catalog(_Facts):
    format: int = CATALOG_FORMAT
    budget: Budget
    tables: dict[str, Table] = Field(min_length=1)
    engine: Engine = Field(default_factory=Engine)
    ledger: LedgerLink | None = None

    @model_validator(mode="after")
    def _one_population(self) -> Self:
        _require_distinct(self.tables, "tables")
        private = {name: table for name, table in self.tables.items() if not table.public}
        unnamed = [name for name, table in private.items() if not table.person]
        if unnamed and len(private) > 1:
            raise ValueError(
                f"table {unnamed[0]} needs a `person` column, since the workspace has other private tables "
                "in which the same people may appear"
            )
        kinds = {n: t.columns[t.person_column].type for n, t in private.items() if t.person_column}
        if len(set(kinds.values())) > 1:
            listed = ", ".join(f"{kind} in {name}" for name, kind in kinds.items())
            raise ValueError(
                f"the person is {listed}. Use one type in all tables: int if 007 and 7 are the same person, "
                "text if they are not"
            )
        return self

    def fingerprint(self) -> str:
        """Changes with any fact that could change an answer."""
        return _digest(self.model_dump_json(include={"tables"}, exclude_defaults=True))

    def load_fingerprint(self, name: str) -> str:
        """Changes with any fact that shapes the table's snapshot."""
        domains = {"columns": {"__all__": {"values", "min", "max", "bins"}}}
        facts = self.tables[name].model_dump_json(exclude=domains, exclude_defaults=True)
        return _digest(facts + self.engine.timezone)


def _require_distinct(names: Iterable[str], what: str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if seen.setdefault(name_key(name), name) != name:
            raise ValueError(f"the {what} {seen[name_key(name)]!r} and {name!r} count as one name")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
