"""The commands `release model`, `release images` and `predict`."""

from pathlib import Path
from typing import Annotated

import typer

from dpcloak.cli.options import (
    Allowance,
    DateFormat,
    DecimalMark,
    Delimiter,
    Delta,
    Encoding,
    Epsilon,
    Explain,
    FolderOption,
    FormatOption,
    Fresh,
    HeaderRow,
    MaxRows,
    Share,
    Sheet,
    layout_of,
    note,
    opened,
    option,
    working,
)
from dpcloak.cli.releasing import TableArgument, print_rows, release

_Where = Annotated[str | None, option("SQL", "Only rows that meet this condition.")]
_Epochs = Annotated[int | None, option("N", "For experts: how many steps a person is in, on average.")]
_Steps = Annotated[int | None, option("N", "For experts: the number of gradient steps.")]
_Accountant = Annotated[str | None, option("NAME", "For experts: pld (default) or rdp.")]


def model(
    table: TableArgument,
    target: Annotated[str | None, option("COLUMN", "The column to predict.")] = None,
    out: Annotated[Path | None, option("FILE", "Write the model here, as FILE.npz.")] = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    share: Share = None,
    allowance: Allowance = None,
    method: Annotated[str | None, option("NAME", "auto (default), linear or mlp.")] = None,
    task: Annotated[str | None, option("NAME", "classify or regress. Default: by the target's type.")] = None,
    columns: Annotated[list[str] | None, option("A,B", "Default: the image column, or all others.")] = None,
    exclude: Annotated[list[str] | None, option("A,B", "All but these columns.")] = None,
    where: _Where = None,
    epochs: _Epochs = None,
    steps: _Steps = None,
    accountant: _Accountant = None,
    max_rows: MaxRows = None,
    explain: Explain = False,
    fresh: Fresh = False,
    folder: FolderOption = None,
    style: FormatOption = None,
) -> None:
    """Train a classifier or a regressor. If this is cut off, run it again: it goes on, and pays once."""
    release("model", **locals())


def images(
    table: TableArgument,
    out: Annotated[
        Path | None, option("FILE", "Write images and labels: FILE.npz, or PNGs in FILE.zip.")
    ] = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    share: Share = None,
    allowance: Allowance = None,
    plot: Annotated[Path | None, option("FILE", "Draw a contact sheet: PNG, SVG or PDF.")] = None,
    method: Annotated[str | None, option("NAME", "mixture (default), dpgan or imdpgan.")] = None,
    label: Annotated[str | None, option("COLUMN", "Default: the one column that can be a label.")] = None,
    column: Annotated[str | None, option("NAME", "The image column, if there are several.")] = None,
    rows: Annotated[int | None, option("N", "Default: a noisy count of the real images.")] = None,
    where: _Where = None,
    epochs: _Epochs = None,
    steps: _Steps = None,
    accountant: _Accountant = None,
    max_rows: MaxRows = None,
    explain: Explain = False,
    fresh: Fresh = False,
    folder: FolderOption = None,
    style: FormatOption = None,
) -> None:
    """Make up labelled images that look like the table's, and a generator that makes more."""
    release("images", **locals())


def predict(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model's file, or the id of its release.")],
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="The rows: a table, a manifest or an array file.")
    ],
    out: Annotated[Path | None, option("FILE", "Write a row for each of them: CSV, TSV or Parquet.")] = None,
    keep: Annotated[
        list[str] | None, option("A,B", "Copy these columns, such as an id, to the result.")
    ] = None,
    date_format: DateFormat = None,
    decimal: DecimalMark = None,
    delimiter: Delimiter = None,
    encoding: Encoding = None,
    header_row: HeaderRow = None,
    sheet: Sheet = None,
    folder: FolderOption = None,
    style: FormatOption = None,
) -> None:
    """Apply a model or clusters to rows of your own. This is free, and the rows are not protected."""
    with opened(folder) as workspace:
        from dpcloak.owner.predicting import predictions

        with working("Predicting"):
            layout = layout_of(
                sheet,
                date_format=date_format,
                decimal=decimal,
                delimiter=delimiter,
                encoding=encoding,
                header_row=header_row,
            )
            table, notes = predictions(model, file, out, keep or [], layout, workspace.fetch_release)
        for remark in notes:
            note(f"Warning: {remark}")
        note(f"Wrote {out}. Nothing was charged.") if out else print_rows(
            table, style, "Write them all with --out FILE."
        )
