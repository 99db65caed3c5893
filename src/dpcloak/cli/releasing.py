"""The commands around releases: `release`, `sample`, `compare` and `methods`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpcloak.cli.options import (
    Allowance,
    Delta,
    Epsilon,
    Explain,
    FolderOption,
    Format,
    FormatOption,
    Fresh,
    MaxRows,
    OutOption,
    ReportOption,
    Share,
    note,
    opened,
    working,
)
from dpcloak.errors import Error

if TYPE_CHECKING:
    from dpcloak.releases.synthetic.release import SyntheticTable

app = typer.Typer(no_args_is_help=True, help="Publish a private version of a table.")
_Table = Annotated[str, typer.Argument(metavar="TABLE")]
_Rows = Annotated[int | None, typer.Option(metavar="N", help="Default: a noisy count of the real rows.")]
_WORST_PAIRS = 10


@app.command()
def synthetic(
    table: _Table,
    out: OutOption = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    share: Share = None,
    allowance: Allowance = None,
    report: ReportOption = None,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="aim (default), mst or independent.")
    ] = None,
    rows: _Rows = None,
    columns: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these columns.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="A,B", help="All but these columns.")] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Favour what predicts this column.")
    ] = None,
    marginal: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Favour this cross-table. May be repeated.")
    ] = None,
    impossible: Annotated[
        list[str] | None, typer.Option(metavar="SQL", help="No row may meet this condition. May be repeated.")
    ] = None,
    max_cells: Annotated[
        int | None, typer.Option(metavar="N", help="For experts: limit the model's size.")
    ] = None,
    max_rows: MaxRows = None,
    explain: Explain = False,
    fresh: Fresh = False,
    folder: FolderOption = None,
    style: FormatOption = None,
) -> None:
    """Make up rows that look like the table's, which anyone may query for ever."""
    from dpcloak.cli.answers import print_price
    from dpcloak.cli.explanation import print_release_explanation

    options: dict[str, Any] = {"epsilon": epsilon, "delta": delta, "share": share, "allowance": allowance}
    options |= {
        "method": method,
        "rows": rows,
        "columns": columns,
        "exclude": exclude or (),
        "target": target,
    }
    options |= {"marginals": marginal or (), "impossible": impossible or ()}
    options |= {"max_cells": max_cells, "max_rows": max_rows}
    with opened(folder) as workspace:
        if explain:
            return print_release_explanation(workspace.explain_release("synthetic", table, **options), style)
        if out is None:
            raise Error("Name the file to write with --out, such as --out synthetic.csv.")
        with working("Starting") as progress:
            release = workspace.release(
                "synthetic", table, out=out, report=report, fresh=fresh, progress=progress, **options
            )
        print_release(release, style)
        print_price(workspace, release.receipt)
        return note(f"More rows are free: dpcloak sample {release.receipt.id} --rows N --out FILE")


def print_release(release: "SyntheticTable", style: Format | None) -> None:
    from dpcloak.cli.output import print_json, print_records

    about = release.to_dict()
    if style is Format.JSON:
        print_json(about)
    else:
        pairs = [marginal["distance"] for marginal in release.marginals if len(marginal["columns"]) == 2]
        record = {"id": release.receipt.id, "table": about["table"], "method": about["method"]}
        record |= {"rows": about["row_count"], "columns": len(about["columns"])}
        print_records(
            [record | {"pair_distance": round(sum(pairs) / len(pairs), 3) if pairs else None}], style
        )
    for warning in release.warnings:
        note(f"Warning: {warning}")


def sample(
    receipt_id: Annotated[
        str, typer.Argument(metavar="ID", help="Of a synthetic release; see `dpcloak ledger`.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="CSV, TSV or Parquet.")],
    rows: _Rows = None,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Only rows that meet this condition.")
    ] = None,
    folder: FolderOption = None,
) -> None:
    """Draw new rows from a synthetic release's model. This is free."""
    with opened(folder) as workspace:
        with working("Drawing") as progress:
            workspace.fetch_release(receipt_id).save_sample(out, rows, where=where, progress=progress)
        note(f"Wrote {out}. Nothing was charged.")


def compare(
    table: _Table,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The synthetic rows.")],
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write an HTML page with plots.")
    ] = None,
    folder: FolderOption = None,
    style: FormatOption = None,
) -> None:
    """For the owner only: compare synthetic rows with the real ones, exactly."""
    from dpcloak.cli.output import print_json, print_records
    from dpcloak.owner.compare import CONFIDENTIAL, summary

    with opened(folder) as workspace:
        with working("Starting") as progress:
            result = workspace.compare(table, file, report=report, progress=progress)
        for warning in result["warnings"]:
            note(f"Warning: {warning}")
        marginals = result["marginals"]
        if style is Format.JSON:
            print_json(result)
        else:
            if style is not Format.CSV:
                pairs = sorted((m for m in marginals if len(m["columns"]) == 2), key=lambda m: -m["distance"])
                marginals = [m for m in marginals if len(m["columns"]) == 1] + pairs[:_WORST_PAIRS]
            rows = [
                {"columns": " × ".join(m["columns"]), "distance": round(m["distance"], 4)} for m in marginals
            ]
            print_records(rows, style)
        note(f"{summary(result)}\n{CONFIDENTIAL}")


def methods(folder: FolderOption = None, style: FormatOption = None) -> None:
    """List the methods of each kind of release."""
    from dpcloak.cli.output import print_records
    from dpcloak.releases import registry

    print_records(registry.methods(), style)
