"""The command `release graph`."""

from typing import Annotated

import typer

from dpcloak.cli.options import (
    Allowance,
    Delta,
    Epsilon,
    Explain,
    FolderOption,
    FormatOption,
    Fresh,
    OutOption,
    PlotOption,
    Share,
)
from dpcloak.cli.releasing import TableArgument, release


def graph(
    table: TableArgument,
    out: OutOption = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    share: Share = None,
    allowance: Allowance = None,
    plot: PlotOption = None,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="auto (default), degrees, spectral or ppgd.")
    ] = None,
    dimensions: Annotated[int | None, typer.Option(metavar="K", help="The numbers for each node.")] = None,
    max_degree: Annotated[
        int | None, typer.Option(metavar="N", help="For experts: fix the edges that a node may keep.")
    ] = None,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Only rows that meet this condition.")
    ] = None,
    explain: Explain = False,
    fresh: Fresh = False,
    folder: FolderOption = None,
    style: FormatOption = None,
) -> None:
    """Count a network's edges and degrees, or give each node a vector."""
    release("graph", **locals())
