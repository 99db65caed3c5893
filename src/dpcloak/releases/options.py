"""Checks of the options that releases share."""

import re
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import pyarrow as pa

from dpcloak.catalog.model import Column, find_name
from dpcloak.engines.connection import ARROW_TYPES
from dpcloak.errors import Error, choices_hint

MAX_ROWS = 10**9
Names = str | Sequence[str]


def whole(number: int | None, name: str, least: int, most: int) -> int | None:
    is_whole = isinstance(number, Integral) and not isinstance(number, bool)
    if number is not None and not (is_whole and least <= number <= most):
        raise Error(f"{name} must be a whole number from {least:,} to {most:,}. Or leave it out.")
    return None if number is None else int(number)


def listed_items(texts: Any) -> list[Any]:
    return list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]


def split_items(given: Any) -> list[Any]:
    """A list, or one text with commas between the items."""
    return [part.strip() for part in given.split(",")] if isinstance(given, str) else listed_items(given)


def split_names(given: Any) -> list[str]:
    """Likewise, where each item of a list may have commas too."""
    return [str(part) for item in listed_items(given or ()) for part in split_items(item) if part]


def named_column(wanted: object, names: Iterable[str]) -> str:
    if not (found := find_name(str(wanted), names)):
        raise Error(f"There is no column {wanted} to use here. {choices_hint(str(wanted), names)}")
    return found


def named_columns(wanted: Names, names: Iterable[str]) -> list[str]:
    """Each text is one name, or several with commas between them."""
    texts = [str(text) for text in listed_items(wanted)]
    parts = [p for t in texts for p in ([t] if find_name(t, names) else re.split(r"\s*,\s*", t)) if p.strip()]
    return [named_column(part, names) for part in parts]


def only_for(methods: str, method: str, **options: object) -> None:
    """Refuse options that the method would ignore. `methods` has spaces between their names."""
    given = [name for name, value in options.items() if value is not None]
    if given and method not in methods.split():
        raise Error(
            f"--{given[0].replace('_', '-')} is for --method {' or '.join(methods.split())}. Leave it out."
        )


def unused_name(name: str, taken: Iterable[str]) -> str:
    while find_name(name, taken):
        name += "_"
    return name


def typed_rows(rows: Any, columns: dict[str, Column]) -> pa.Table:
    """The user's own rows, to which a release is applied."""
    try:
        table = pa.table(rows)
    except (TypeError, ValueError, pa.ArrowException) as problem:
        raise Error(f"Give the rows as a pandas, Polars or Arrow table: {str(problem)[:200]}") from None
    if missing := [name for name in columns if not find_name(name, table.column_names)]:
        raise Error(f"This needs the columns {', '.join(missing)}. Add them; a value may be missing.")
    typed = {}
    for name, facts in columns.items():
        try:
            typed[name] = table[find_name(name, table.column_names)].cast(
                ARROW_TYPES[facts.type], safe=facts.type == "int"
            )
        except pa.ArrowException as problem:
            raise Error(f"The column {name} must be of type {facts.type}: {str(problem)[:200]}") from None
    return pa.table(typed)
