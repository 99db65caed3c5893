"""The command `audit`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from dpcloak.cli.options import FolderOption, Format, FormatOption, errors_reported, note, option, working

if TYPE_CHECKING:
    from dpcloak.audit import Finding


def audit(
    only: Annotated[list[str] | None, option("NAME", "Such as query, histogram or 'map privtree'.")] = None,
    epsilon: Annotated[
        str | None, typer.Option("--epsilon", metavar="E", help="The claim to test. Default: 1.")
    ] = None,
    runs: Annotated[int | None, option("N", "Draws on each neighbour. Default: 100000.")] = None,
    confidence: Annotated[float | None, option("P", "For all checks together. Default: 0.999.")] = None,
    folder: FolderOption = None,
    style: FormatOption = None,
) -> None:
    """Test dpcloak's privacy claims on made-up data. It touches no workspace, and exits with 1 on a fault."""
    from dpcloak.audit.running import audited
    from dpcloak.cli.output import print_records

    with errors_reported(), working("Starting") as progress:
        findings = audited(only or [], epsilon, runs, confidence, progress)
    print_records(
        [own.to_dict() if style in (Format.JSON, Format.CSV) else _line(own) for own in findings], style
    )
    sys.stdout.flush()
    for own in findings:
        if own.fault or own.skipped:
            note(f"{own.name}: {own.fault}" if own.fault else f"{own.name} was skipped: {own.skipped}")
    faults, made = sum(bool(own.fault) for own in findings), sum(not own.skipped for own in findings)
    note(
        f"{faults or 'No'} fault{'s' * (faults > 1)} in {made} check{'s' * (made != 1)}. "
        f"The lower bounds all hold with {100 * findings[0].confidence:.9g}% confidence. "
        "An audit can find a leak, but cannot prove that there is none."
    )
    if faults:
        raise typer.Exit(1)


def _line(own: "Finding") -> dict[str, object]:
    replay = "failed" if own.lower_bound is None else "passed"
    return {
        "check": own.name,
        "replay": replay if own.replayed else None,
        "claimed ε": own.epsilon,
        "δ": own.delta,
        "ε is at least": own.lower_bound and int(1000 * own.lower_bound) / 1000,
        "runs": own.runs or None,
        "result": "FAULT" if own.fault else "skipped" if own.skipped else "ok",
    }
