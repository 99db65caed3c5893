"""Detecting each column's type, and how numbers and dates are written, for `init` to write down."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec

from dpcloak.catalog.model import MAX_ARRAY_LENGTH, MOMENTS, NUMBERS, TextFormat, Type
from dpcloak.catalog.names import seems_personal
from dpcloak.engines.connection import Connection
from dpcloak.engines.files import manifests, parsing
from dpcloak.engines.files.reading import RawColumn, RawFile
from dpcloak.errors import Error

_FITS = 0.9
"""The share of a column's cells that must fit a type. `load` reports the others."""
_SCREEN_VALUES = 200
_SCREEN_IMAGES = 40
_COLUMNS_A_PASS = 8

_NUMERIC_DATES = [
    separator.join(order)
    for separator in "/.-"
    for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"), ("%d", "%m", "%y"), ("%m", "%d", "%y"))
]
_NAMED_DATES = [
    layout.replace("%b", month)
    for month in ("%b", "%B")
    for layout in (
        "%d %b %Y",
        "%b %d, %Y",
        "%b %d %Y",
        "%d-%b-%Y",
        "%d-%b-%y",
        "%d %b %y",
        "%d%b%Y",
        "%A, %b %d, %Y",
    )
]
_DATE_FORMATS = [*_NUMERIC_DATES, "%y-%m-%d", "%Y.%m.%d", *_NAMED_DATES]


@dataclass(frozen=True)
class Detected:
    type: Type | None
    """None for a kind of value that dpcloak cannot hold."""
    date_format: str | None = None
    left_out_as: str | None = None
    length: int | None = None
    shape: tuple[int, ...] | None = None
    levels: tuple[float, float] | None = None


@dataclass
class _Text:
    """A text column's distinct values `v`, each with its number of cells `n`."""

    connection: Connection
    header: str
    table: str
    cells: int = 0
    readings: dict[str, int] = field(default_factory=dict)
    """For each decimal mark, or each date format, the cells that it explains."""

    def count(self, condition: str, table: str | None = None) -> int:
        query = f"SELECT coalesce(sum(n), 0) FROM {table or self.table} WHERE {condition}"
        return int(self.connection.execute(query).fetchall()[0][0])

    def example(self, condition: str) -> str | None:
        found = self.connection.execute(f"SELECT min(v) FROM {self.table} WHERE {condition}").fetchall()[0][0]
        return None if found is None else str(found)

    def fitting(self, parse: Callable[[str], str], options: Sequence[str]) -> dict[str, int]:
        """Cells parsed under each option. Options that fail on most of a small sample are dropped early."""
        sample = f"(FROM {self.table} ORDER BY n DESC, hash(v) LIMIT {_SCREEN_VALUES})"
        shares = ", ".join(f"sum(n * ({parse(option)} IS NOT NULL)::INT) / sum(n)" for option in options)
        screened = self.connection.execute(f"SELECT {shares} FROM {sample}").fetchall()[0]
        kept = (option for option, share in zip(options, screened, strict=True) if (share or 0) > 0.2)
        return {option: self.count(f"{parse(option)} IS NOT NULL") for option in kept}


class Detection:
    """`declared` gives the types that dpcloak.toml has already; then only those columns are looked at."""

    def __init__(
        self,
        connection: Connection,
        raw: RawFile,
        layout: TextFormat,
        declared: Mapping[str, Type],
        people: Sequence[str],
    ) -> None:
        self.connection, self.raw, self.layout = connection, raw, layout
        self.declared = {raw.column(name).header: kind for name, kind in declared.items()}
        self.people = {raw.column(person).header for person in people}
        wanted = [
            raw.column(c.header)
            for c in raw.columns
            if c.header and (not declared or c.header in self.declared)
        ]
        self.texts = self._texts([column for column in wanted if column.type == "VARCHAR"])
        self.columns: dict[str, Detected] = {}
        self.notes: list[str] = []
        self._detect_numbers()
        self._detect_dates()
        self.columns = {c.header: self.columns.get(c.header) or self._remaining(c) for c in wanted}

    def _texts(self, columns: list[RawColumn]) -> dict[str, _Text]:
        found: dict[str, _Text] = {}
        for start in range(0, len(columns), _COLUMNS_A_PASS):
            names = [column.sql for column in columns[start : start + _COLUMNS_A_PASS]]
            self.connection.execute(
                f"CREATE TEMP TABLE counted AS SELECT {', '.join(names)}, count(*) AS n FROM {self.raw.rows} "
                f"GROUP BY GROUPING SETS ({', '.join(f'({name})' for name in names)})"
            )
            found |= {own.header: self._text(own) for own in columns[start : start + _COLUMNS_A_PASS]}
            self.connection.execute("DROP TABLE counted")
        return found

    def _text(self, column: RawColumn) -> _Text:
        marks = [*parsing.MISSING_OTHERWISE, *parsing.FOOTERS, *(self.layout.missing or ()), column.header]
        cell = parsing.cleaned(column, marks)
        grouped = f"SELECT {column.sql}, n FROM counted WHERE {column.sql} IS NOT NULL"
        table = f"values_{column.sql}"
        self.connection.execute(
            f"CREATE OR REPLACE TEMP TABLE {table} AS SELECT {cell} AS v, n FROM ({grouped}) WHERE v IS NOT NULL"
        )
        text = _Text(self.connection, column.header, table)
        text.cells = text.count("true")
        return text

    def _open_to(self, kinds: tuple[Type, ...]) -> list[_Text]:
        texts = (text for text in self.texts.values() if text.cells and text.header not in self.columns)
        return [text for text in texts if self.declared.get(text.header, kinds[0]) in kinds]

    def _needed(self, text: _Text) -> float:
        if text.header in self.declared:
            return 1
        return text.cells * (1 if text.header in self.people else _FITS)

    def _note_near_miss(self, text: _Text, what: str) -> None:
        most = max(text.readings.values(), default=0)
        if text.cells / 2 < most < self._needed(text) and text.header not in self.people:
            self.notes.append(
                f"Column {text.header} is text, as only {most / text.cells:.0%} of its cells are {what}. If you set "
                "its `type` in dpcloak.toml, the others become NULL."
            )

    def _detect_numbers(self) -> None:
        numeric = []
        for text in self._open_to(NUMBERS):
            # Leading zeros, or more digits than a number holds, make an identifier.
            if text.header not in self.declared and text.count(r"regexp_full_match(v, '[+]?0\d+|\d{19,}')"):
                continue
            text.readings = text.fitting(lambda mark: parsing.number("v", mark, Type.FLOAT), ".,")
            if max(text.readings.values(), default=0) >= self._needed(text):
                numeric.append(text)
            self._note_near_miss(text, "numbers")
        if numeric and not self.layout.decimal:
            self.layout = self.layout.model_copy(update={"decimal": self._decimal_mark(numeric)})
        for text in numeric:
            mark = self.layout.decimal or "."
            if text.readings.get(mark, 0) < self._needed(text):
                raise Error(
                    f"In {self.raw.path.name}, {text.header} does not use the decimal mark '{mark}' of the file's "
                    "other columns or of `csv.decimal`. Save all numbers the same way, or correct the setting."
                )
            whole = text.count(f"{parsing.number('v', mark, Type.INT)} IS NOT NULL") == text.readings[mark]
            if text.header in self.people:
                self.columns[text.header] = Detected(Type.INT if whole else Type.TEXT)
            else:
                self.columns[text.header] = Detected(Type.INT if whole else Type.FLOAT)

    def _decimal_mark(self, numeric: list[_Text]) -> str:
        lead = sum(text.readings.get(".", 0) - text.readings.get(",", 0) for text in numeric)
        if lead:
            return "." if lead > 0 else ","
        # Only 1,234 and 1.234 are left. Outside the semicolon files of comma countries, the second is a decimal.
        doubtful = "[.,]" if self.layout.delimiter == ";" else ","
        for text in numeric:
            # No program writes both 1.200 and 950 for decimals.
            padded = text.count(r"regexp_matches(v, '\.\d\d0$')") and text.count(
                r"regexp_full_match(v, '[1-9]\d\d?\d?')"
            )
            if example := text.example(rf"regexp_matches(v, '\d{'[.,]' if padded else doubtful}\d{{3}}')"):
                raise Error(
                    f"In {self.raw.path.name}, {example} in {text.header} may have decimals or thousands. Name the "
                    "decimal mark: --decimal . or --decimal , (in dpcloak.toml, `csv.decimal`)."
                )
        return "."

    def _detect_dates(self) -> None:
        best: dict[str, list[str]] = {}
        for text in self._open_to(MOMENTS):
            if text.header in self.people:
                continue
            compact = ["%Y%m%d"] if text.header in self.declared else []
            options = ["", *filter(None, [self.layout.date_format]), *_DATE_FORMATS, *compact]
            text.readings = text.fitting(
                lambda layout: parsing.moment("v", layout), list(dict.fromkeys(options))
            )
            most = max(text.readings.values(), default=0)
            self._refuse_mixed_order(text, most)
            self._note_near_miss(text, "dates")
            if most >= self._needed(text):
                best[text.header] = [layout for layout, cells in text.readings.items() if cells == most]
        settled = [layouts[0] for layouts in best.values() if len(layouts) == 1 and layouts[0]]
        known = [self.layout.date_format] if self.layout.date_format else settled
        for header, layouts in best.items():
            text = self.texts[header]
            layout = self._one_format(text, layouts, known)
            if layout and not self.layout.date_format:
                self.layout = self.layout.model_copy(update={"date_format": layout})
            found = parsing.moment("v", layout)
            kind = Type.TIMESTAMP if text.count(f"{found} <> date_trunc('day', {found})") else Type.DATE
            self.columns[header] = Detected(
                kind, layout if layout and layout != self.layout.date_format else None
            )

    def _refuse_mixed_order(self, text: _Text, most: int) -> None:
        for day_first, month_first in zip(_NUMERIC_DATES[::2], _NUMERIC_DATES[1::2], strict=True):
            if not most or most not in (text.readings.get(day_first), text.readings.get(month_first)):
                continue
            one, other = parsing.moment("v", day_first), parsing.moment("v", month_first)
            examples = [
                text.example(f"{a} IS NOT NULL AND {b} IS NULL") for a, b in ((one, other), (other, one))
            ]
            if all(examples) and self.layout.date_format not in (day_first, month_first):
                raise self._unclear_dates(
                    f"{text.header} has both {examples[0]} and {examples[1]}", day_first, month_first
                )

    def _one_format(self, text: _Text, layouts: list[str], known: list[str]) -> str:
        if layouts[0] == "":
            return ""
        # A stated format stands even if a few cells contradict it; `load` reports those.
        agreed = [
            layout
            for layout in known
            if layout in layouts
            or (
                layout == self.layout.date_format
                and layout[:2] != layouts[0][:2]
                and text.readings.get(layout)
            )
        ]
        first, *others = dict.fromkeys(agreed) or layouts
        for other in others:
            if example := text.example(f"{parsing.moment('v', first)} <> {parsing.moment('v', other)}"):
                raise self._unclear_dates(f"{example} in {text.header} can be read in two ways", first, other)
        return first

    def _unclear_dates(self, what: str, first: str, second: str) -> Error:
        return Error(
            f"In {self.raw.path.name}, {what}: is the day or the month first? Settle it with "
            f"--date-format '{first}' or --date-format '{second}' (in dpcloak.toml, `csv.date_format`)."
        )

    def _array_length(self, column: RawColumn) -> int | None:
        """If most cells are lists of numbers, all as long."""
        if text := self.texts.get(column.header):
            if text.count(r"regexp_matches(v, '^[\[{][-+\[\]{}\s\d.,;eE]*\d')") <= text.cells / 2:
                return None
            sizes = f"SELECT list_count({parsing.listed('v')}) AS size, n FROM {text.table}"
        elif parsing.holds_arrays(column):
            sizes = f"SELECT len({parsing.cleaned(column, [])}) AS size, 1 AS n FROM {self.raw.rows}"
        else:
            return None
        shares = (
            f"SELECT size, sum(n) / sum(sum(n)) OVER () AS share FROM ({sizes}) WHERE size > 0 GROUP BY 1"
        )
        usual = f"SELECT min(size) FROM ({shares}) WHERE share >= {_FITS} AND size <= {MAX_ARRAY_LENGTH}"
        length: int | None = self.connection.execute(usual).fetchall()[0][0]
        return length

    def _image(self, column: RawColumn) -> Detected | None:
        if image := self.raw.arrays.images.get(column.header):
            return Detected(Type.IMAGE, shape=image.shape, levels=image.levels)
        text, named = self.texts.get(column.header), f"regexp_full_match(v, '{manifests.IMAGE_NAME}')"
        if not text or self.declared or text.count(named) <= text.cells / 2:
            return None
        if not find_spec("PIL"):
            return Detected(Type.TEXT, left_out_as="naming images, which need `pip install 'dpcloak[train]'`")
        sample = f"SELECT v FROM {text.table} WHERE {named} ORDER BY hash(v) LIMIT {_SCREEN_IMAGES}"
        cells = [row[0] for row in self.connection.execute(sample).fetchall()]
        if shape := manifests.drafted_shape(self.raw.path.parent, cells):
            return Detected(Type.IMAGE, shape=shape)
        reason = f"naming images that cannot be read from the folder of {self.raw.path.name}"
        return Detected(Type.TEXT, left_out_as=reason)

    def _remaining(self, column: RawColumn) -> Detected:
        if column.header not in self.people and (image := self._image(column)):
            return image
        if column.header not in self.people and (length := self._array_length(column)):
            return Detected(Type.ARRAY, length=length)
        if column.header in self.texts:
            text = self.texts[column.header]
            if text.cells and text.count("lower(v) IN ('true', 'false')") == text.cells:
                return Detected(Type.BOOL)
            return Detected(Type.TEXT, left_out_as=None if column.header in self.people else _personal(text))
        kind = parsing.stored_type(column)
        if kind is None:
            nested = column.type.endswith(("]", ")")) and not column.type.startswith("ENUM")
            return Detected(None if nested or column.type == "BLOB" else Type.TEXT)
        # Spreadsheets hold all numbers as floats and all dates as timestamps; so does pandas, often.
        plainer = {
            Type.FLOAT: (Type.INT, f"isnan(x) OR (x = trunc(x) AND abs(x) <= {2**53})"),
            Type.TIMESTAMP: (Type.DATE, "x = date_trunc('day', x)"),
        }
        if kind in plainer and (
            kind is Type.TIMESTAMP or column.header in self.people or self.layout.header_row is not None
        ):
            query = (
                f"SELECT bool_and({plainer[kind][1]}) FROM (SELECT {column.sql} AS x FROM {self.raw.rows})"
            )
            kind = plainer[kind][0] if self.connection.execute(query).fetchall()[0][0] else kind
        return Detected(Type.TEXT if column.header in self.people and kind is not Type.INT else kind)

    def left_out_as(self, header: str) -> str | None:
        """Why a draft should not offer this column, if it should not."""
        if self.columns[header].type is None:
            return "holding uneven or very long lists, or other values that dpcloak cannot read"
        if header not in self.people and seems_personal(header) and not self.columns[header].shape:
            return "likely to name or describe a person"
        return self.columns[header].left_out_as


def _personal(text: _Text) -> str | None:
    if text.count(r"regexp_full_match(v, '\S+@\S+\.\S+')") > text.cells / 2:
        return "likely to hold email addresses"
    if text.count("length(v) > 80") > text.cells / 4:
        return "likely to be free text"
    if text.cells >= 50 and text.count("n = 1") > text.cells * 0.9:
        return "likely to be an identifier"
    return None
