"""The commands around releases: `release`, `sample`, `compare` and `methods`."""

import inspect
from pathlib import Path
from typing import Annotated, Any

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

app = typer.Typer(no_args_is_help=True, help="Publish a private version of a table.")
TableArgument = Annotated[str, typer.Argument(metavar="TABLE")]
_Rows = Annotated[int | None, typer.Option(metavar="N", help="Default: a noisy count of the real rows.")]
_WORST_PAIRS, _ROWS_SHOWN, _MOST_GRAPH_COLUMNS = 10, 200, 10


@app.command()
def synthetic(
    table: TableArgument,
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
    marginals: Annotated[
        list[str] | None,
        typer.Option("--marginal", metavar="A,B", help="Favour this cross-table. May be repeated."),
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
    if out is None and not explain:
        with opened(folder):
            raise Error("Name the file to write with --out, such as --out synthetic.csv.")
    release("synthetic", **locals())


def release(
    kind: str,
    table: str,
    folder: Path | None,
    style: Format | None,
    *,
    explain: bool,
    fresh: bool,
    **options: Any,
) -> None:
    """`options` are a command's other parameters, under the names that the library has for them."""
    from dpcloak.cli.explanation import print_release_explanation

    files: dict[str, Any] = {
        name: options.pop(name) for name in ("out", "plot", "points", "report") if name in options
    }
    with opened(folder) as workspace:
        if explain:
            return print_release_explanation(workspace.explain_release(kind, table, **options), style)
        try:
            with working("Starting") as progress:
                made = workspace.release(kind, table, fresh=fresh, progress=progress, **files, **options)
        except KeyboardInterrupt:
            if kind == "model" or options.get("method") in ("dpgan", "imdpgan"):
                note("Stopped. Repeat this command as it is to go on: it is charged only once.")
            raise
        print_outcome(workspace, kind, made, files, style)
        if options.get("live") and (about := made.to_dict())["closed_steps"] < about["steps"]:
            note("New steps are published by each `load`. Run this command again to fetch them, free.")
        return None


def print_outcome(workspace: Any, kind: str, made: Any, files: dict[str, Any], style: Format | None) -> None:
    """The release, its price, and what can be done with it for free."""
    from dpcloak.cli.answers import print_price

    too_wide = kind == "graph" and not style and made.table.num_columns > _MOST_GRAPH_COLUMNS
    written = files["out"] if kind == "clusters" else any(files.values())
    print_release(made, style, with_rows=not written and not too_wide)
    if too_wide and not files["out"]:
        note(f"Write the vectors, free: dpcloak ledger show {made.receipt.id} --out FILE")
    print_price(workspace, made.receipt)
    if kind in ("synthetic", "histogram", "map") or made.method == "moments":
        note(f"Made-up rows are free: dpcloak sample {made.receipt.id} --rows N --out FILE")
    if kind == "linked":
        note(f"More made-up people are free: dpcloak sample {made.receipt.id} --rows N --out FOLDER")
    if kind == "images":
        note(f"More images are free: dpcloak sample {made.receipt.id} --rows N --out FILE.zip")
    if kind == "model":
        note(f"Using it is free: dpcloak predict {files['out'] or made.receipt.id} FILE")
    if kind == "clusters":
        note(f"Labelling rows is free: dpcloak predict {made.receipt.id} FILE")


def print_release(release: Any, style: Format | None, *, with_rows: bool = False) -> None:
    """One line on a release or, where no file gets them, its rows."""
    from dpcloak.answer import json_rows, rows_of
    from dpcloak.cli.output import print_json, print_records

    if style is Format.JSON:
        print_json(release.to_dict() | ({"rows": json_rows(rows_of(release.table))} if with_rows else {}))
    elif with_rows and (style is Format.CSV or release.table.num_rows):
        print_rows(
            release.table, style, f"Write them all, free: dpcloak ledger show {release.receipt.id} --out FILE"
        )
    else:
        print_records([release._record()], style)
    if remark := release._remark():
        note(remark)
    for warning in release.warnings:
        note(f"Warning: {warning}")


def print_rows(table: Any, style: Format | None, advice: str) -> None:
    from dpcloak.answer import json_rows, rows_of
    from dpcloak.cli.output import print_csv, print_json, print_records

    if style is Format.JSON:
        print_json({"columns": table.column_names, "rows": json_rows(rows_of(table))})
    elif style is Format.CSV:
        print_csv(table.column_names, (row for part in table.to_batches(10_000) for row in rows_of(part)))
    else:
        print_records(table.slice(0, _ROWS_SHOWN).to_pylist(), style)
        if (more := table.num_rows - _ROWS_SHOWN) > 0:
            note(f"… and {more:,} more rows. {advice}")


def sample(
    receipt_id: Annotated[str, typer.Argument(metavar="ID", help="Of a release; see `dpcloak ledger`.")],
    out: Annotated[
        Path,
        typer.Option(metavar="FILE", help="CSV, TSV or Parquet; NPZ or ZIP for images; a folder if linked."),
    ],
    rows: _Rows = None,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Only rows that meet this condition.")
    ] = None,
    label: Annotated[str | None, typer.Option(metavar="VALUE", help="Only images with this label.")] = None,
    style: Annotated[int | None, typer.Option(metavar="N", help="For imdpgan: from 0 to 3.")] = None,
    dials: Annotated[str | None, typer.Option(metavar="X,Y", help="For imdpgan: each from -1 to 1.")] = None,
    folder: FolderOption = None,
) -> None:
    """Draw new rows from synthetic tables, a histogram, a map or vectors, or new images. This is free."""
    given = {"where": where, "label": label, "style": style, "dials": dials}
    given = {name: own for name, own in given.items() if own is not None}
    with opened(folder) as workspace:
        with working("Drawing") as progress:
            made = workspace.fetch_release(receipt_id)
            if hasattr(made, "parts"):
                raise Error(
                    f"{receipt_id} is a plan. Draw from one of its parts: dpcloak ledger show {receipt_id}"
                )
            if not hasattr(made, "save_sample"):
                raise Error(f"Nothing can be drawn from a model. Try: dpcloak predict {receipt_id} FILE")
            if unknown := given.keys() - inspect.signature(made.save_sample).parameters.keys():
                kind = "a synthetic table" if (name := unknown.pop()) == "where" else "images"
                raise Error(f"Only {kind} can be drawn from with --{name}. Leave it out.")
            made.save_sample(out, rows, progress=progress, **given)
        note(f"Wrote {out}. Nothing was charged.")


def compare(
    table: TableArgument,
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
