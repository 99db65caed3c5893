"""The top-level commands."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dpcloak
from dpcloak.cli import books
from dpcloak.cli.options import (
    FolderOption,
    Format,
    FormatOption,
    TotalDelta,
    TotalEpsilon,
    note,
    opened,
    working,
)

if TYPE_CHECKING:
    from dpcloak.owner.init import LoadReport

# Typer's own tracebacks would print local variables, which may hold rows.
app = typer.Typer(
    rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False, no_args_is_help=True
)
app.add_typer(books.budget, name="budget")
app.add_typer(books.ledger, name="ledger")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"dpcloak {dpcloak.__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Differentially private answers about people, charged to one durable budget.

    Try `dpcloak demo`. Exit codes: 0 done, 2 bad request or input, 3 not enough budget.
    """


@app.command()
def demo(
    folder: Annotated[
        Path | None,
        typer.Option("--workspace", "-w", metavar="DIR", help="Keep the workspace in this new folder."),
    ] = None,
) -> None:
    """Ask the 1994 US census sample a few questions, until the budget runs out."""
    from dpcloak.cli.tour import tour

    tour(folder)


@app.command()
def init(
    files: Annotated[
        list[Path] | None, typer.Argument(help="CSV, TSV, Parquet, JSON Lines or xlsx; a table each.")
    ] = None,
    person: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that identifies a person.")
    ] = None,
    one_row_per_person: Annotated[
        bool, typer.Option("--one-row-per-person", help="Nobody has two rows.")
    ] = False,
    total_epsilon: TotalEpsilon = None,
    total_delta: TotalDelta = None,
    date_format: Annotated[str | None, typer.Option(help="Where it is unclear, such as '%d/%m/%Y'.")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark, where it is unclear.")] = None,
    delimiter: Annotated[str | None, typer.Option(help="Overrides detection.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Overrides detection.")] = None,
    header_row: Annotated[
        int | None, typer.Option(help="The row with the column names. Overrides detection.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook that has several.")] = None,
    folder: FolderOption = None,
    style: FormatOption = None,
) -> None:
    """Draft or complete dpcloak.toml, create the ledger, and load the data."""
    from dpcloak.owner.init import table_name

    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    layout = {
        "delimiter": delimiter,
        "decimal": decimal,
        "encoding": encoding,
        "header_row": header_row,
        "date_format": date_format,
    }
    csv = {setting: value for setting, value in layout.items() if value is not None}
    with opened(folder) as workspace:
        tables = {table_name(file): file for file in files or []}
        if len(tables) < len(files or []):
            raise dpcloak.Error(
                "Two of these files would give one table name. Rename one, or give a quoted pattern."
            )
        if not tables and (csv or person or one_row_per_person or sheet):
            raise dpcloak.Error("These options describe a file. Name the file, or put them in dpcloak.toml.")
        with working("Starting") as progress:
            report = workspace.init(
                tables,
                person=person,
                one_row_per_person=one_row_per_person,
                total_epsilon=total_epsilon,
                total_delta=total_delta,
                csv=csv,
                sheet=sheet,
                progress=progress,
            )
        _print_report(report, style)
        where = f" -w {folder}" if folder else ""
        note(
            f"Check {(folder or Path()) / 'dpcloak.toml'}: all of it is treated as public. Then try:\n"
            f'  dpcloak query{where} "SELECT COUNT(*) FROM {report.tables[0].table}" --epsilon 0.1'
        )


@app.command()
def load(folder: FolderOption = None, style: FormatOption = None) -> None:
    """Read the source files again. The budget stays as it is."""
    with opened(folder) as workspace:
        with working("Starting") as progress:
            report = workspace.load(progress=progress)
        _print_report(report, style)


def _print_report(report: "LoadReport", style: Format | None) -> None:
    from dpcloak.cli.output import print_json, print_records

    if style is Format.JSON:
        print_json(asdict(report))
    else:
        print_records([{"table": table.table, "rows": table.rows} for table in report.tables], style)
    for remark in [*(f"{t.table}: {remark}" for t in report.tables for remark in t.notes), *report.notes]:
        note(f"Warning: {remark}")
    note("This report is exact and for the owner only. It lies outside the privacy guarantee.")


@app.command()
def query(
    sql: Annotated[str, typer.Argument(help="A SELECT with COUNT, SUM or AVG.")],
    epsilon: Annotated[str, typer.Option(metavar="E", help="The price. More gives less noise.")],
    delta: Annotated[
        str | None,
        typer.Option(metavar="D", help="Default: the same share of the budget as ε, if any is needed."),
    ] = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Pay again rather than get the stored answer.")
    ] = False,
    max_rows: Annotated[
        int | None, typer.Option(metavar="N", help="For experts: fix the cap on each person's rows.")
    ] = None,
    folder: FolderOption = None,
    style: FormatOption = None,
) -> None:
    """Answer a SQL question privately, with 95% intervals."""
    from dpcloak.cli.output import print_answer, print_steps

    with opened(folder) as workspace:
        with working("Answering"):
            answer = workspace.query(sql, epsilon=epsilon, delta=delta, fresh=fresh, max_rows=max_rows)
        print_answer(answer, style)
        if style is not Format.JSON:
            print_steps(answer.receipt)
            note(answer.receipt.notes[-1])
