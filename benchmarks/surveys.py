"""Surveys of real answers: their error beside the theory's, their intervals, and their speed beside multi-freq-ldpy."""

import argparse
import math
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from cases import print_table

from dpcloak.local import Device, Question

EPSILON, RESPONDENTS, MILLION = 1.0, 10_000, 10**6
ODDS = math.exp(EPSILON)


def chances(method: str, size: int) -> tuple[float, float]:
    """That a report supports the true value, and another one. Wang, Blocki, Li and Jha 2017."""
    hashes = round(ODDS) + 1
    return {"oue": (1 / 2, 1 / (ODDS + 1)), "olh": (ODDS / (ODDS + hashes - 1), 1 / hashes)}.get(
        method, (ODDS / (ODDS + size - 1), 1 / (ODDS + size - 1))
    )


def repeated(question: Question, population: np.ndarray, runs: int) -> Iterator[list[dict]]:
    rng = np.random.default_rng(0)
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            device = Device.create(folder, total_epsilon=EPSILON)
            yield question.estimate(
                device.answer_all(question, rng.choice(population, RESPONDENTS)).value
            ).rows


def compared(found: Iterator[list[dict]], name: str, truth: np.ndarray, variance: float) -> list[float]:
    value, low, high = np.array(
        [[[row[key] for key in (name, "low", "high")] for row in own] for own in found]
    ).T
    truth = np.reshape(truth, (-1, 1))
    square = np.square(value - truth).mean()
    return [square**0.5, square / variance, 100 * ((low <= truth) & (truth <= high)).mean()]


def of_shares(column: pd.Series, method: str, estimates: int) -> list[object]:
    places, values = pd.factorize(column)
    truth, (hit, miss) = np.bincount(places) / len(places), chances(method, len(values))
    seen = miss + truth * (hit - miss)
    variance = np.mean(seen * (1 - seen)) / (hit - miss) ** 2 / RESPONDENTS
    question = Question("q", epsilon=EPSILON, values=range(len(values)), other=False, method=method)
    found = repeated(question, places, estimates // (len(values) - 1))
    return [f"{column.name}, {len(values)} values", f"`{method}`", *compared(found, "share", truth, variance)]


def of_a_mean(column: pd.Series, estimates: int) -> list[object]:
    """A report is a level: the rounded answer with the chance `truthful`, and otherwise any."""
    question = Question("q", epsilon=EPSILON, range=(0, 100))
    levels, centred = np.linspace(-50, 50, question._randomiser.size), column.to_numpy() - 50
    truthful = (ODDS - 1) / (ODDS + len(levels) - 1)
    square = truthful * np.interp(centred, levels, levels**2).mean() + (1 - truthful) * np.mean(levels**2)
    variance = (square / truthful**2 - centred.mean() ** 2) / RESPONDENTS
    found = repeated(question, column.to_numpy(), estimates)
    return [f"{column.name}, 0 to 100", "mean", *compared(found, "mean", column.mean(), variance)]


def speed(column: pd.Series, method: str, peer: str | None) -> list[object]:
    places, values = pd.factorize(column)
    places = np.resize(places, MILLION)
    question = Question("q", epsilon=EPSILON, values=range(len(values)), other=False, method=method)
    with tempfile.TemporaryDirectory() as folder:
        device = Device.create(folder, total_epsilon=10 * EPSILON)

        def seconds(passed: Callable[[Sequence[str]], Sequence[str]]) -> float:
            def survey() -> None:
                question.estimate(passed(device.answer_all(question, places, fresh=True).value))

            return np.median(timeit.repeat(survey, number=1, repeat=5))

        row = [
            f"{column.name}, {len(values)} values",
            f"`{method}`",
            own := seconds(lambda x: x),
            seconds(list),
        ]
        if not peer:
            return [*row, "", ""]
        np.save(file := Path(folder, "places.npy"), places)
        command = [
            peer,
            Path(__file__).with_name("peer_ldp.py"),
            file,
            method,
            str(len(values)),
            str(EPSILON),
        ]
        theirs = float(subprocess.run(command, stdout=subprocess.PIPE, stderr=sys.stderr, check=True).stdout)
    return [*row, theirs, theirs / own]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer-python", help="a Python that has multi-freq-ldpy")
    parser.add_argument("--estimates", type=int, default=10_000, help="independent ones in each row")
    parser.add_argument("--only", choices=["error", "speed"])
    given = parser.parse_args()
    adult = pd.read_csv(given.data / "adult" / "adult.csv")
    destinations = pd.read_parquet(given.data / "nycflights13" / "flights.parquet").dest
    cases = [(adult.income, "grr"), (adult.relationship, "grr"), (adult.education, "oue")]
    cases += [(destinations, "oue"), (destinations, "olh")]
    if given.only != "speed":
        print_table(
            ["Question", "Method", "Error", "Its square over the theory's", "Intervals that cover, %"],
            [
                *(of_shares(*case, given.estimates) for case in [(adult.income, "two-coin"), *cases]),
                of_a_mean(adult["hours-per-week"], given.estimates),
            ],
        )
    if given.only != "error":
        header = [
            "A million answers",
            "Method",
            "dpcloak, s",
            "Through text, s",
            "multi-freq-ldpy, s",
            "Ratio",
        ]
        print_table(header, (speed(*case, given.peer_python) for case in cases))
