"""Options, input and output that these commands share."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dpcloak.cli.options import Format, note, option
from dpcloak.errors import Error, choices_hint

if TYPE_CHECKING:
    from dpcloak.local import Device, Report

DeviceFolder = Annotated[
    Path, typer.Option("--workspace", "-w", metavar="DIR", help="The folder with the device's ledger.")
]
Values = Annotated[str | None, option("A,B", 'The possible answers. Quote one that has a comma: "a, b",c')]
Bins = Annotated[str | None, option("X,Y", "For numbers: the edges between buckets, such as 18,30,65.")]
Other = Annotated[
    bool | None,
    typer.Option(
        "--other/--no-other", help="A bucket for all other answers. Default: on, except with two values."
    ),
]
Column = Annotated[str | None, option("NAME", "The file's column, if it has several.")]
TypedAnswer = Annotated[str | None, typer.Option("--answer", metavar="TEXT", help="In place of a file.")]
HERE, OTHER = Path(), "(other)"


def parts(given: str | None) -> list[str] | None:
    return (
        None if given is None else next(csv.reader([" ".join(given.splitlines())], skipinitialspace=True), [])
    )


def read_columns(
    file: Path, wanted: dict[str, str | None], layout: dict[str, Any], numbers: tuple[str, ...] = ()
) -> list[list[Any]]:
    """`wanted` has the name that each option gave. A file with one column needs none."""
    from dpcloak.catalog.model import Column, Type
    from dpcloak.owner.given import read_given

    names = dict(wanted)
    if unnamed := [flag for flag, name in names.items() if name is None]:
        if len(header := read_given(file, {}, layout)[2]) > 1:
            raise Error(
                f"Say which column of {file.name} to read, with {unnamed[0]}. {choices_hint('', header)}"
            )
        names[unnamed[0]] = header[0]
    types = {
        str(name): Column(type=Type.FLOAT if flag in numbers else Type.TEXT) for flag, name in names.items()
    }
    rows, notes, others = read_given(file, types, layout)
    for name in types.keys() - set(rows.column_names):
        raise Error(f"{file.name} has no column {name}. {choices_hint(name, others)}")
    for remark in notes:
        note(f"Warning: {remark}")
    return [rows[name].to_pylist() for name in names.values()]


def writable(out: Path, suffixes: tuple[str, ...], *read: Path | None) -> Path:
    from dpcloak.owner.destination import destination

    path = destination(None, out, suffixes)
    if any(own and own.expanduser().resolve() == path for own in read):
        raise Error(f"{out} is a file that this command reads. Write to another name.")
    return path


def put_column(name: str, values: Any, out: Path | None, style: Format | None) -> None:
    import pyarrow as pa

    from dpcloak.cli.releasing import print_rows
    from dpcloak.releases.files import write_table

    table = pa.table({name: values})
    if out:
        write_table(out, table.schema, [table])
        note(f"Wrote {out}.")
    else:
        print_rows(table, style, "Write them all with --out FILE. Asking again is free.")


def facts_of(report: "Report[Any]") -> dict[str, Any]:
    return {name: own for name, own in vars(report).items() if name not in ("value", "warnings")}


def note_receipt(device: "Device", report: "Report[Any]", *, can_be_fresh: bool = True) -> None:
    for warning in report.warnings:
        note(f"Warning: {warning}{' --fresh pays for a new one.' * (report.replayed and can_be_fresh)}")
    if not report.replayed:
        note(
            f"Charged ε = {report.epsilon:g}. The device has ε = {device.budget()['epsilon']['left']:g} left."
        )
    note(report.guarantee)
