"""Finding masked values, such as j***.s****@example.org, whose hidden part other columns give away."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import permutations
from typing import Any

import numpy as np
import pyarrow as pa

from dpcloak.catalog.names import seems_personal
from dpcloak.risk.coding import as_text

_HIDDEN = re.compile(r"([*•●]+|#{2,}|(?<![A-Za-z])[xX]{3,}|X{3,}|x{3,})")
_SAMPLE, _FEWEST, _MOST_NAME_COLUMNS, _CLEAR_LEAD = 400, 5, 5, 0.3
_FROM_NAMES = (
    *(f"{first}{between}{{last}}" for first in ("{first}", "{first:.1}") for between in (".", "_", "", " ")),
    "{last}{first:.1}",
    "{last}",
    "{first}",
)


def given_away(table: pa.Table) -> list[dict[str, Any]]:
    """For each masked column, the guess from the same row that fits its visible part most often."""
    sample = table.take(np.linspace(0, len(table) - 1, min(len(table), _SAMPLE)).astype(np.intp))
    texts = {name: as_text(sample[name]).fill_null("").to_pylist() for name in sample.column_names}
    hidden = {
        name: [n for n, text in enumerate(own) if _HIDDEN.search(text) and text != "*"]
        for name, own in texts.items()
    }
    masked = {name: rows for name, rows in hidden.items() if len(rows) >= max(_FEWEST, len(sample) / 10)}
    guesses = [*_guesses({name: own for name, own in texts.items() if name not in masked})] if masked else []
    return [
        {"column": name} | _best([texts[name][row] for row in rows], rows, guesses)
        for name, rows in masked.items()
    ]


def _plain(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c)).casefold()


def _guesses(texts: dict[str, list[str]]) -> Iterator[tuple[list[str], list[str]]]:
    """The columns that a guess draws on, and its text in each row."""
    words = {
        name: [re.findall(r"[^\W\d_]+", _plain(text)) or [""] for text in own] for name, own in texts.items()
    }
    worded = [name for name, own in words.items() if len({*map(tuple, own)}) >= _FEWEST]
    worded = sorted(worded, key=lambda name: not seems_personal(name))[:_MOST_NAME_COLUMNS]
    yield from (([name], [*map(_plain, own)]) for name, own in texts.items())
    pairs = [*((name, name, *ends) for name in worded for ends in ((0, -1), (-1, 0)))]
    for first, last, start, end in [*pairs, *((*pair, 0, -1) for pair in permutations(worded, 2))]:
        for form in _FROM_NAMES:
            guessed = [
                form.format(first=a[start], last=b[end])
                for a, b in zip(words[first], words[last], strict=True)
            ]
            yield (
                [*dict.fromkeys(name for name, part in ((first, "{first"), (last, "{last")) if part in form)],
                guessed,
            )


def _best(masks: list[str], rows: list[int], guesses: list[tuple[list[str], list[str]]]) -> dict[str, Any]:
    """A guess counts by how much more often it fits than one made from another row."""
    names = [mask.rpartition("@")[0] or mask for mask in masks]
    for keeps_length in (True, False):
        patterns, best = [_pattern(name, keeps_length) for name in names], (_CLEAR_LEAD, dict[str, Any]())
        for sources, guessed in guesses:
            own = [guessed[row] for row in rows]
            if names[0] != masks[0] and " " in own[0]:
                continue  # no email has a space
            fits, chance = (
                [bool(pattern.fullmatch(text)) for pattern, text in zip(patterns, side, strict=True)]
                for side in (own, own[len(own) // 2 :] + own[: len(own) // 2])
            )
            if (lead := (sum(fits) - sum(chance)) / len(own)) > best[0]:
                first = fits.index(True)
                example = [masks[first], own[first] + masks[first][len(names[first]) :]]
                found = {"from": sources, "fits": sum(fits) / len(own), "by_chance": sum(chance) / len(own)}
                best = lead, found | {"example": example}
        if best[1]:
            return best[1]
    return {"from": [], "fits": None, "by_chance": None, "example": None}


def _pattern(mask: str, keeps_length: bool) -> re.Pattern[str]:
    *parts, end = _HIDDEN.split(mask[:200])
    shown = [re.escape(_plain(own)) for own in parts[::2]]
    gaps = [f".{{{len(own)}}}" if keeps_length else ".+?" for own in parts[1::2]]
    # Each piece keeps its first match, so that many gaps cost no backtracking.
    middle = "".join(f"(?>{gap}{text})" for gap, text in zip(gaps, shown[1:], strict=False))
    return re.compile("".join([*shown[:1], middle, *gaps[-1:], re.escape(_plain(end))]), re.DOTALL)
