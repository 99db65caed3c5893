"""The commands that spend the budget: `query` and `describe`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from dpcloak.cli.options import (
    Allowance,
    Delta,
    Epsilon,
    Explain,
    FolderOption,
    FormatOption,
    Fresh,
    MaxRows,
    Share,
    opened,
    working,
)
from dpcloak.errors import Error

_Mock = Annotated[bool, typer.Option("--mock", help="Free: rehearse on rows made up from dpcloak.toml.")]


def query(
    sql: Annotated[str | None, typer.Argument(help="A SELECT that aggregates.", metavar="[SQL]")] = None,
    file: Annotated[
        Path | None,
        typer.Option("--file", metavar="FILE", help="Queries with ; between them, all at one price."),
    ] = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    share: Share = None,
    error: Annotated[
        str | None,
        typer.Option(metavar="N", help="Pay the least ε that gives each count and sum this 95% margin."),
    ] = None,
    allowance: Allowance = None,
    explain: Explain = False,
    mock: _Mock = False,
    fresh: Fresh = False,
    max_rows: MaxRows = None,
    folder: FolderOption = None,
    style: FormatOption = None,
) -> None:
    """Answer a SQL question privately, with 95% intervals."""
    from dpcloak.cli.answers import print_answers, print_costs
    from dpcloak.cli.explanation import print_explanation

    options: dict[str, Any] = {
        "epsilon": epsilon,
        "delta": delta,
        "share": share,
        "error": error,
        "allowance": allowance,
        "max_rows": max_rows,
    }
    with opened(folder) as workspace:
        if (sql is None) == (file is None):
            raise Error('Give either a query, such as "SELECT COUNT(*) FROM your_table", or --file FILE.')
        text = _read(file) if file else sql or ""
        if explain:
            return print_explanation(workspace.explain(text, **options), style)
        with working("Answering") as progress:
            if file:
                answers = workspace.query_all(text, fresh=fresh, mock=mock, progress=progress, **options)
            else:
                answers = [workspace.query(text, fresh=fresh, mock=mock, **options)]
        print_answers(answers, style, as_list=bool(file))
        return print_costs(workspace, answers, style)


def _read(file: Path) -> str:
    try:
        return (sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()).decode("utf-8-sig")
    except UnicodeError:
        raise Error(f"{file.name} is not in the encoding UTF-8. Save it as UTF-8.") from None


def describe(
    table: Annotated[str, typer.Argument(metavar="TABLE")],
    epsilon: Epsilon = None,
    delta: Delta = None,
    share: Share = None,
    allowance: Allowance = None,
    mock: _Mock = False,
    fresh: Fresh = False,
    folder: FolderOption = None,
    style: FormatOption = None,
) -> None:
    """Summarise every column of a table privately, at one price."""
    from dpcloak.cli.answers import print_costs
    from dpcloak.cli.charts import print_description

    with opened(folder) as workspace:
        with working("Describing") as progress:
            answers = workspace.describe(
                table,
                epsilon=epsilon,
                delta=delta,
                share=share,
                allowance=allowance,
                fresh=fresh,
                mock=mock,
                progress=progress,
            )
        print_description(answers, style)
        print_costs(workspace, list(answers.values()), style)
