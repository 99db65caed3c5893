"""The commands for a device's budget, its location and its history of items."""

import re
from pathlib import Path
from typing import Annotated

import typer

from dpcloak.cli.local.shared import (
    HERE,
    DeviceFolder,
    Strict,
    asking_device,
    facts_of,
    note_receipt,
    parts,
    put_column,
    table_file,
)
from dpcloak.cli.options import (
    Encoding,
    Format,
    FormatOption,
    Fresh,
    errors_reported,
    note,
    option,
    working,
)

_NINETY_FIVE = 4.744
"""The 95th percentile of a Gamma(2) variate."""


def init(
    total_epsilon: Annotated[str, option("E", "The ε of all of this device's reports together.")],
    max_epsilon: Annotated[str, option("E", "Refuse any one report above this.")] = "2",
    radius: Annotated[str, option("METRES", "Price a location by its ε within this distance.")] = "200",
    folder: DeviceFolder = HERE,
) -> None:
    """Start a device's ledger."""
    from dpcloak.local import Device

    with errors_reported():
        Device.create(folder, total_epsilon=total_epsilon, max_epsilon=max_epsilon, radius=radius)
        note(f"The device may spend ε = {total_epsilon} in all, and {max_epsilon} on one report.")


def budget(
    total_epsilon: Annotated[str | None, option("E", "Change the total.")] = None,
    max_epsilon: Annotated[str | None, option("E", "Change the limit on one report.")] = None,
    folder: DeviceFolder = HERE,
    style: FormatOption = None,
) -> None:
    """Show what the device has spent, or change its limits."""
    from dpcloak.cli.output import print_json, print_records
    from dpcloak.local import Device

    with errors_reported():
        device = Device(folder)
        if total_epsilon or max_epsilon:
            device.set_limits(total_epsilon=total_epsilon, max_epsilon=max_epsilon)
        found, history = device.budget(), device.history()
        if style is Format.JSON:
            return print_json(found | {"history": history})
        if history:
            print_records(history, style)
        return note(
            "Spent ε = {spent:g} of {total:g}, so {left:g} is left. ".format(**found["epsilon"])
            + "One report may cost {max_epsilon:g}. A location is priced within {radius:g} m.".format(**found)
        )


def locate(
    lat: Annotated[str, option("DEGREES", "The true latitude.")],
    lon: Annotated[str, option("DEGREES", "The true longitude.")],
    epsilon: Annotated[str, option("E", "How alike places within the radius are.")],
    radius: Annotated[str, option("METRES", "The distance at which that ε holds.")],
    box: Annotated[str | None, option("S,W,N,E", "Move the result into this public region.")] = None,
    name: Annotated[str | None, option("NAME", "Remember the report under this name, such as home.")] = None,
    strict: Strict = None,
    fresh: Fresh = False,
    folder: DeviceFolder = HERE,
    style: FormatOption = None,
) -> None:
    """Blur one location."""
    from dpcloak.cli.output import print_csv, print_json

    with errors_reported():
        device = asking_device(folder, strict)
        report = device.locate(
            lat, lon, epsilon=epsilon, radius=radius, box=parts(box), name=name, fresh=fresh
        )
        if style is Format.JSON:
            print_json({"lat": report.value[0], "lon": report.value[1], **facts_of(report)})
        elif style is Format.CSV:
            print_csv(["lat", "lon"], [report.value])
        else:
            print("{:.7f}, {:.7f}".format(*report.value))
        scale = float(radius) / float(epsilon)
        note(
            f"The noise moves a place {2 * scale:,.0f} m on average, and 95% within {_NINETY_FIVE * scale:,.0f} m."
        )
        note_receipt(device, report)


def substitute(
    catalogue: Annotated[Path, typer.Argument(metavar="CATALOGUE", help="The public items, a row each.")],
    history: Annotated[Path, typer.Argument(metavar="HISTORY", help="The items that this person has.")],
    item: Annotated[str, option("COLUMN", "The item's id, in both files.")],
    categories: Annotated[str, option("COLUMN", "Its categories, with | , or ; between them.")],
    epsilon: Annotated[str, option("E", "The price. It protects one item.")],
    popularity: Annotated[
        str | None, option("COLUMN", "A public count, such as views. It helps a lot.")
    ] = None,
    name: Annotated[str, option("NAME", "The substitute is remembered under this name.")] = "catalogue",
    out: Annotated[Path | None, option("FILE", "Write the items here: CSV, TSV or Parquet.")] = None,
    strict: Strict = None,
    fresh: Fresh = False,
    encoding: Encoding = None,
    sheet: Annotated[str | None, option("NAME", "The catalogue's sheet, if it has several.")] = None,
    folder: DeviceFolder = HERE,
    style: FormatOption = None,
) -> None:
    """Turn a history into a substitute that a recommender can use."""
    from dpcloak.cli.local.cells import is_list, read_columns
    from dpcloak.cli.local.numbers import as_numbers
    from dpcloak.cli.output import print_json
    from dpcloak.local import Catalogue, Device

    with errors_reported():
        Device(folder).budget()
        path = out and table_file(out, catalogue, history)
        with working("Reading"):
            wanted: list[str | None] = [item, categories, *filter(None, [popularity])]
            ids, kinds, *texts = read_columns(catalogue, wanted, encoding, sheet).cells
            seen = read_columns(history, [None if is_list(history) else item], encoding)
            counts = [as_numbers(one, None)[0] for one in texts]
        items: dict[str, list[str]] = {}
        for one, listed in zip(ids, kinds, strict=True):
            if one is not None:
                items.setdefault(one, []).extend(filter(str.strip, re.split("[|,;]", listed or "")))
        views = {one: count or 0 for one, count in zip(ids, counts[0], strict=True)} if counts else None
        known = Catalogue(items, popularity=views, name=name)
        device = asking_device(folder, strict, seen.doubts)
        report = device.substitute(known, filter(None, seen.cells[0]), epsilon=epsilon, fresh=fresh)
        if style is Format.JSON:
            print_json({"items": report.value, **facts_of(report)})
        if path or style is not Format.JSON:
            put_column(item, report.value, path, style)
        note_receipt(device, report)
