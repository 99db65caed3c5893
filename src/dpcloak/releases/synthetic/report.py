"""The page that may be published with a synthetic table. It uses the stored noisy results alone."""

from typing import Any

import numpy as np

from dpcloak import pages
from dpcloak.answer import Receipt, price_text
from dpcloak.releases.synthetic.generator import Generator

_WORST = 25
_VERDICTS = ((0.05, "close"), (0.15, "rough"))


def report(
    generator: Generator, marginals: list[dict[str, Any]], warnings: list[str], receipt: Receipt
) -> tuple[str, list[str]]:
    """The title and the parts of the page."""
    about, names = generator.about, generator.schema.names
    price = price_text(receipt.epsilon, receipt.delta, receipt.rho, receipt.allowance)
    wide = [marginal for marginal in marginals if len(marginal["columns"]) > 1]
    parts = [
        pages.lead(
            f"The rows are made up, from noisy counts of the real table. They are differentially private at {price}, "
            "and so is this page, which uses the same counts and may be published with them."
        ),
        pages.paragraph(_summary(marginals, wide)),
        pages.paragraph(
            "A distance is the share of rows that would have to change for the synthetic counts to match the real "
            "ones: 0% is a perfect match. It compares the model with the real rows, in the bins shown below"
            + (f", with nobody weighing more than {about['cap']:,} rows" if about["cap"] else "")
            + ". Real values that the model never gives count as wrong. Detail within a bin, small groups and "
            "relations among three or more columns are less reliable. "
            "Confirm any finding that matters with a private query."
        ),
        pages.bullets(warnings),
    ]
    if wide:
        pairs = {
            (names.index(m["columns"][0]), names.index(m["columns"][1])): m
            for m in wide
            if len(m["columns"]) == 2
        }
        listed = [marginal for marginal in wide if len(marginal["columns"]) > 2]
        worst = sorted(pairs.values(), key=lambda marginal: -marginal["distance"])[:_WORST]
        parts += [
            pages.heading("Pairs of columns"),
            pages.pair_map(names, {pair: marginal["distance"] for pair, marginal in pairs.items()}),
            pages.heading("Trust these least"),
            pages.table(
                ["Columns", "Distance", "95% interval", "Measured directly", "Verdict"],
                map(_row, listed + worst),
            ),
        ]
    parts += [
        pages.heading("Each column"),
        pages.grid(_column_chart(generator, i, marginals[i]) for i in range(len(names))),
    ]
    facts = [
        f"Release {receipt.id}, by the method {about['method']}, from data as of {receipt.data_as_of[:10]}."
    ]
    return f"Synthetic {about['table']}: how far to trust it", [
        *parts,
        pages.heading("Privacy"),
        pages.bullets(facts + receipt.notes),
    ]


def _summary(marginals: list[dict[str, Any]], wide: list[dict[str, Any]]) -> str:
    judged, what = (wide, "combinations of columns") if wide else (marginals, "columns")
    verdicts = [*map(_verdict, judged)]
    counts = ", ".join(
        f"{verdicts.count(v)} {v}" for v in ("close", "rough", "poor", "unclear") if v in verdicts
    )
    mean = np.mean([marginal["distance"] for marginal in judged])
    return (
        f"For {what}, the mean distance from the real ones is about {mean:.1%}: {counts}. Close is "
        "surely within 5%, rough surely within 15%, and poor probably further. Unclear ones are hidden by the noise."
    )


def _verdict(marginal: dict[str, Any]) -> str:
    beyond = "poor" if marginal["distance"] > _VERDICTS[-1][0] else "unclear"
    return next((word for most, word in _VERDICTS if marginal["high"] <= most), beyond)


def _row(marginal: dict[str, Any]) -> list[str]:
    return [
        " × ".join(marginal["columns"]),
        f"{marginal['distance']:.1%}",
        f"{marginal['low']:.1%} to {marginal['high']:.1%}",
        "yes" if marginal["measured"] else "no",
        _verdict(marginal),
    ]


def _column_chart(generator: Generator, index: int, marginal: dict[str, Any]) -> str:
    about, column = generator.about, generator.columns[index]
    return pages.shares_chart(
        f"{column.name}: within {marginal['high']:.1%}",
        column.labels(),
        synthetic=generator.model.marginal((index,)),
        other=np.array(about["counts"][index]) / about["total"],
        other_name="noisy count, 95% interval",
        margin=2 * about["deviations"][index] / about["total"],
    )
