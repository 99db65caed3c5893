"""Answers on standard output; their warnings and receipts on standard error."""

import sys
from collections.abc import Sequence

from dpcloak.answer import Answer, Receipt, display_cells, price_line, with_interval_columns
from dpcloak.cli.options import Format, note
from dpcloak.cli.output import print_csv, print_json, print_table
from dpcloak.workspace import Workspace


def print_answers(answers: Sequence[Answer], style: Format | None, *, as_list: bool = False) -> None:
    several = as_list or len(answers) > 1
    if style is Format.JSON:
        print_json([answer.to_dict() for answer in answers] if several else answers[0].to_dict())
    for number, answer in enumerate(answers, start=1):
        if style is Format.CSV:
            print(end="\n" * (number > 1))
            print_csv(*with_interval_columns(answer))
        elif style is not Format.JSON:
            print(end="\n" * (number > 1) + f"Query {number}\n" * several)
            header, rows = display_cells(answer)
            names = answer.table.column_names
            print_table(
                header,
                rows,
                [r for name in names for r in ([True, True] if name in answer.intervals else [False])],
            )
        sys.stdout.flush()
        for warning in answer.warnings:
            note(f"Warning: {warning}")


def print_price(workspace: Workspace, receipt: Receipt) -> None:
    report = workspace.budget()
    held = next((held for held in report["allowances"] if held["name"] == receipt.allowance), None)
    if held:
        left = f"{held['share_left']:.1%} of it is left."
    elif receipt.unit != "person":
        left = "That came from the table's own budget: see `dpcloak budget`."
    else:
        left = f"The budget has ε = {report['epsilon']['left']:g} left."
    note(f"{price_line(receipt)} {'Use --fresh to pay for new noise.' if receipt.replayed else left}")


def print_costs(workspace: Workspace, answers: Sequence[Answer], style: Format | None) -> None:
    """The gist of the receipt."""
    receipt = answers[0].receipt
    if receipt.mock:
        return note(price_line(receipt))
    print_price(workspace, receipt)
    if style is Format.JSON:
        return None
    chosen = (
        [step for step in receipt.steps if step["purpose"].startswith("cap for ")]
        if len(answers) == 1
        else []
    )
    if caps := ", ".join(
        f"{step['chosen']:,.4g} for {step['purpose'].removeprefix('cap for ')}" for step in chosen
    ):
        note(f"Caps on one person, chosen privately: {caps}.")
    return note(
        f"Intervals cover the noise, not clipping. Data as of {receipt.data_as_of[:10]}. "
        f"Full receipt: dpcloak ledger show {receipt.id}"
    )


def print_receipts(receipts: Sequence[Receipt]) -> None:
    note(price_line(receipts[0]))
    for number, receipt in enumerate(receipts, start=1):
        if len(receipts) > 1:
            note(f"Query {number}")
        for step in receipt.steps:
            price = f"ε = {step['epsilon']:.3g}" if step["rho"] is None else f"ρ = {step['rho']:.3g}"
            facts = [f"δ = {step['delta']:.3g}"] if step["delta"] else []
            facts += [
                f"{key} {step[key]:,.6g}"
                for key in ("chosen", "cap", "threshold")
                if step.get(key) is not None
            ]
            note(f"  {step['purpose']}: {', '.join([step['mechanism'], price, *facts])}")
    notes = dict.fromkeys(remark for receipt in receipts for remark in receipt.notes)
    note("\n".join([f"Data as of {receipts[0].data_as_of}.", *notes]))
