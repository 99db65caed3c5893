"""The commands `release histogram`, `map`, `series` and `vectors`, and `live`."""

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
    PlotOption,
    Share,
    inherited,
    note,
    opened,
    printable,
    working,
)
from dpcloak.cli.releasing import TableArgument, app, release

live = typer.Typer(invoke_without_command=True)


def _text(metavar: str, what: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=what)


_Where = Annotated[str | None, _text("SQL", "Only rows that meet this condition.")]
_Bins = Annotated[str | None, _text("N[,N]", "The cells of each column that has a range.")]


@app.command()
def histogram(
    table: TableArgument,
    columns: Annotated[list[str] | None, _text("A,B", "The columns to count by.")] = None,
    out: OutOption = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    share: Share = None,
    allowance: Allowance = None,
    plot: PlotOption = None,
    method: Annotated[
        str | None,
        _text(
            "NAME",
            "auto (default), identity, zoom, hierarchy, hdmm, privelet, dawa, php, dpcube, fourier or filter-priority.",
        ),
    ] = None,
    bins: _Bins = None,
    where: _Where = None,
    intervals: Annotated[bool, typer.Option("--intervals", help="Add each cell's 95% interval.")] = False,
    max_cells: Annotated[int | None, _text("N", "For filter-priority: keep this many cells.")] = None,
    max_rows: MaxRows = None,
    explain: Explain = False,
    fresh: Fresh = False,
    folder: FolderOption = None,
    style: FormatOption = None,
) -> None:
    """Count the rows in each cell of a few columns."""
    release("histogram", **locals())


@app.command("map")
def _map(
    table: TableArgument,
    lat: Annotated[str | None, _text("COLUMN", "Latitude, in degrees.")] = None,
    lon: Annotated[str | None, _text("COLUMN", "Longitude, in degrees.")] = None,
    out: Annotated[
        Path | None, _text("FILE", "Write the regions here: GeoJSON, CSV, TSV or Parquet.")
    ] = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    share: Share = None,
    allowance: Allowance = None,
    plot: PlotOption = None,
    points: Annotated[Path | None, _text("FILE", "Also write made-up points here.")] = None,
    method: Annotated[
        str | None,
        _text("NAME", "auto (default), zoom, privtree, adaptive-grid, quadtree, kdtree or onthemap."),
    ] = None,
    to_lat: Annotated[str | None, _text("COLUMN", "For pairs of places: the destination's latitude.")] = None,
    to_lon: Annotated[str | None, _text("COLUMN", "Likewise its longitude.")] = None,
    box: Annotated[
        str | None, _text("S,W,N,E", "The part of the world. Default: the declared ranges.")
    ] = None,
    where: _Where = None,
    bins: Annotated[int | None, _text("N", "For experts: the finest cells along a side.")] = None,
    depth: Annotated[int | None, _text("N", "For quadtree and kdtree: the levels.")] = None,
    max_rows: MaxRows = None,
    explain: Explain = False,
    fresh: Fresh = False,
    folder: FolderOption = None,
    style: FormatOption = None,
) -> None:
    """Count the rows in regions that are small where there are many."""
    release("map", **locals())


@app.command()
def series(
    table: TableArgument,
    time: Annotated[str | None, _text("COLUMN", "A date, a timestamp or a whole number.")] = None,
    value: Annotated[str | None, _text("COLUMN", "Add this up. Default: count the rows.")] = None,
    by: Annotated[list[str] | None, _text("A,B", "A series for each group of these.")] = None,
    every: Annotated[str | None, _text("LENGTH", "A step, such as 15min, hour, day, week or month.")] = None,
    start: Annotated[str | None, _text("TIME", "Default: the column's declared min.")] = None,
    end: Annotated[str | None, _text("TIME", "In the last step. Default: the declared max.")] = None,
    out: OutOption = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    share: Share = None,
    allowance: Allowance = None,
    plot: PlotOption = None,
    method: Annotated[
        str | None,
        _text("NAME", "auto (default), kalman, gaussian, laplace, running-total, spatial or fast."),
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Pay once, and publish each step as it closes.")
    ] = False,
    wait: Annotated[
        str | None, _text("LENGTH", "With --live: keep a step open this long for late rows.")
    ] = None,
    timezone: Annotated[str | None, _text("ZONE", "Whose days and hours the steps are.")] = None,
    bins: _Bins = None,
    where: _Where = None,
    samples: Annotated[int | None, _text("N", "For fast: measure at most this many steps.")] = None,
    max_rows: MaxRows = None,
    explain: Explain = False,
    fresh: Fresh = False,
    folder: FolderOption = None,
    style: FormatOption = None,
) -> None:
    """Count or add up the rows in each step of time."""
    release("series", **locals())


@app.command()
def vectors(
    table: TableArgument,
    columns: Annotated[
        list[str] | None, _text("A,B", "Default: the array column, or all number columns.")
    ] = None,
    exclude: Annotated[list[str] | None, _text("A,B", "All but these columns.")] = None,
    out: OutOption = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    share: Share = None,
    allowance: Allowance = None,
    plot: PlotOption = None,
    method: Annotated[
        str | None, _text("NAME", "auto (default), moments, compressed-sensing or dppro.")
    ] = None,
    dimensions: Annotated[int | None, _text("K", "Project the vectors to this many numbers.")] = None,
    with_ids: Annotated[
        bool, typer.Option("--with-ids", help="For dppro: PUBLISH whose row each is.")
    ] = False,
    where: _Where = None,
    max_rows: MaxRows = None,
    explain: Explain = False,
    fresh: Fresh = False,
    folder: FolderOption = None,
    style: FormatOption = None,
) -> None:
    """Summarise rows of many numbers, such as sensor readings."""
    release("vectors", **locals())


@live.callback()
def _live(context: typer.Context, folder: FolderOption = None, style: FormatOption = None) -> None:
    """Publish the closed steps of every live series, as `load` does, and list the series."""
    context.obj = (folder, style)
    if context.invoked_subcommand is not None:
        return
    from dpcloak.cli.output import print_json

    with opened(folder) as workspace:
        with working("Starting") as progress:
            notes = workspace.update_series(progress=progress)
        if style is Format.JSON:
            print_json(notes)
        else:
            print("\n".join(map(printable, notes)) or "No live series is running.")


@live.command()
def stop(
    context: typer.Context,
    receipt_id: Annotated[str, typer.Argument(metavar="ID")],
    folder: FolderOption = None,
) -> None:
    """End a live series early. Its steps so far stay, and nothing is refunded."""
    with opened(inherited(context, folder, None)[0]) as workspace:
        workspace.stop_series(receipt_id)
        note(f"Ended {receipt_id}. Its steps so far: dpcloak ledger show {receipt_id} --out FILE")
