"""The commands of a survey: the collector's question, the device's report, and the estimates."""

from pathlib import Path
from typing import Annotated

import typer

from dpcloak.cli.local.shared import (
    HERE,
    OTHER,
    Bins,
    Column,
    DeviceFolder,
    Other,
    Strict,
    TypedAnswer,
    Values,
    answers_in,
    asking_device,
    facts_of,
    note_receipt,
    parts,
    put_column,
    save_new,
    table_file,
)
from dpcloak.cli.options import (
    DecimalMark,
    Encoding,
    Format,
    FormatOption,
    Fresh,
    Sheet,
    errors_reported,
    note,
    option,
    working,
)

_QuestionFile = Annotated[Path, typer.Argument(metavar="QUESTION", help="From `dpcloak local question`.")]


def question(
    name: Annotated[str, typer.Argument(metavar="TEXT", help="The question, as respondents see it.")],
    epsilon: Annotated[str, option("E", "What an answer costs a device. More gives less noise.")],
    out: Annotated[Path, option("FILE", "Write the question here, as FILE.json.")],
    values: Values = None,
    bins: Bins = None,
    range: Annotated[str | None, option("LOW,HIGH", "For the mean of a number.")] = None,
    other: Other = None,
    method: Annotated[str, option("NAME", "auto, rr, two-coin, grr, oue or olh.")] = "auto",
    second_coin: Annotated[
        str | None, option("Q", "two-coin: its chance of the first value. Default: 0.5.")
    ] = None,
) -> None:
    """Write a question for devices to answer."""
    from dpcloak.local import Question

    with errors_reported():
        answers = {"values": parts(values), "bins": parts(bins), "range": parts(range)}
        made = Question(name, epsilon=epsilon, other=other, method=method, second_coin=second_coin, **answers)
        save_new(made, out)
        margin = float(f"{made.margin(10_000):.2g}")
        note(f"Wrote {out}. The method is {made.method}, and 10,000 respondents give ±{margin:g}.")


def plan(
    file: _QuestionFile,
    margin: Annotated[
        str | None, option("M", "The 95% margin: of a share, such as 0.02, or of the mean.")
    ] = None,
    respondents: Annotated[int | None, option("N", "Or how many will answer.")] = None,
    style: FormatOption = None,
) -> None:
    """How many respondents a margin takes, at worst."""
    from dpcloak.cli.output import print_records
    from dpcloak.local import Question

    with errors_reported():
        asked = Question.load(file)
        sizes = [asked.respondents(margin)] if margin else []
        sizes += [] if respondents is None else [respondents]
        sizes = sizes or [1000, 10_000, 100_000, 1_000_000]
        print_records([{"respondents": own, "margin": asked.margin(own)} for own in sizes], style)


def randomise(
    file: _QuestionFile,
    answers: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A row for each person.")] = None,
    column: Column = None,
    answer: TypedAnswer = None,
    out: Annotated[Path | None, option("FILE", "Write the reports here: CSV, TSV or Parquet.")] = None,
    strict: Strict = None,
    fresh: Fresh = False,
    decimal: DecimalMark = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    folder: DeviceFolder = HERE,
    style: FormatOption = None,
) -> None:
    """On the device: turn an answer, or a file of answers, into reports."""
    from dpcloak.cli.output import print_json
    from dpcloak.local import Device, Question

    with errors_reported():
        asked, path = Question.load(file), out and table_file(out, answers)
        Device(folder).budget()
        with working("Reading"):
            given, doubts = answers_in(
                answers, answer, asked.to_dict(), column, decimal, encoding=encoding, sheet=sheet
            )
        device = asking_device(folder, strict, doubts)
        report = device.answer_all(asked, given, fresh=fresh)
        if style is Format.JSON:
            print_json({"reports": list(report.value), **facts_of(report)})
        if answer is not None and not path and style in (None, Format.TABLE):
            print(report.value[0])
        elif path or style is not Format.JSON:
            put_column("report", list(report.value), path, style)
        note_receipt(device, report)


def estimate(
    file: _QuestionFile,
    reports: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="Tables with the column `report`, or .txt files with a report a line."
        ),
    ],
    column: Annotated[str, option("NAME", "The column with the reports.")] = "report",
    encoding: Encoding = None,
    sheet: Sheet = None,
    style: FormatOption = None,
) -> None:
    """At the collector: estimate shares or a mean from reports."""
    from dpcloak.cli.output import print_json, print_records
    from dpcloak.local import Question

    with errors_reported():
        asked = Question.load(file)
        with working("Estimating"):
            paths = dict.fromkeys(own.expanduser().resolve() for own in reports)
            found = asked.estimate(
                [own for path in paths for own in _reports_in(path, column, encoding, sheet)]
            )
        if style is Format.JSON:
            print_json(found.to_dict())
        else:
            named = [row | {"value": row["value"] or OTHER} if "value" in row else row for row in found.rows]
            short = [{name: _rounded(own, "mean" in row) for name, own in row.items()} for row in named]
            print_records(named if style is Format.CSV else short, style)
        if found.dropped:
            note(
                f"Warning: {found.dropped:,} reports were dropped: they are malformed or answer another question."
            )
        note(f"Respondents: {found.respondents:,}. The intervals are 95%. {found.guarantee}")


def _reports_in(path: Path, column: str, encoding: str | None, sheet: str | None) -> list[str]:
    from dpcloak.cli.local.cells import is_list, read_columns

    found = read_columns(path, [None if is_list(path) else column], encoding, sheet)
    for doubt in found.doubts:
        note(f"Warning: {path.name}: {doubt}")
    return [own for own in found.cells[0] if own and own != (found.header or column)]


def _rounded(cell: object, is_mean: bool) -> object:
    return round(cell, 4) + 0.0 if isinstance(cell, float) and not is_mean else cell
