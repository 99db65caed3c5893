"""The tables of `synthetic.py`, each with what is declared about it, and how synthetic rows are scored."""

import itertools
import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

ADULT_TRAINING_ROWS = 32_561
ADULT_BINS = {
    "age": list(range(20, 81, 5)),
    "hours_per_week": [10, 20, 30, 35, 40, 41, 45, 50, 55, 60, 70],
    "capital_gain": [1, 2500, 5000, 7500, 10_000, 15_000, 25_000, 50_000],
    "capital_loss": [1, 1000, 1500, 2000, 2500, 3000],
}
ADULT_RANGES = {
    "age": (0, 100),
    "hours_per_week": (0, 100),
    "capital_gain": (0, 99_999),
    "capital_loss": (0, 5000),
}
ACS_BINS = {
    "AGEP": list(range(5, 91, 5)),
    "DENSITY": [100, 300, 1000, 3000, 10_000, 30_000],
    "INDP": list(range(500, 10_000, 500)),
    "PINCP": [1, 5000, 10_000, 20_000, 30_000, 40_000, 50_000, 75_000, 100_000, 150_000, 250_000],
    "POVPIP": [50, 100, 150, 200, 250, 300, 400, 501],
    "PWGTP": [25, 50, 75, 100, 150, 200, 300],
    "WGTP": [1, 25, 50, 75, 100, 150, 200, 300],
}


@dataclass
class Case:
    rows: pd.DataFrame
    facts: dict
    bins: dict = field(default_factory=dict)
    held_out: pd.DataFrame | None = None

    def coded(self, rows: pd.DataFrame) -> pd.DataFrame:
        """By bin or category. Zero is NULL, or a category that the real rows lack."""
        return pd.DataFrame({name: self._codes(rows[name]) for name in self.rows})

    def _codes(self, values: pd.Series) -> np.ndarray:
        if values.name in self.bins:
            return np.where(
                values.isna(), 0, 1 + np.searchsorted(self.bins[values.name], values, side="right")
            )
        return 1 + pd.Index(sorted(self.rows[values.name].dropna().unique())).get_indexer(values)


def listed(rows: pd.DataFrame, bins: dict) -> dict:
    """Categories are public in these protocols."""
    return {
        name: {"bins": bins[name]}
        if name in bins
        else {"type": "text", "values": sorted(rows[name].unique())}
        for name in rows
    }


def adult(data: Path, *, raw: bool = False) -> Case:
    """Raw, it has all 15 columns and nothing but their types is declared."""
    rows = pd.read_csv(data / "adult/adult.csv").rename(columns=lambda name: name.replace("-", "_"))
    training, held_out = rows[:ADULT_TRAINING_ROWS], rows[ADULT_TRAINING_ROWS:]
    if raw:
        return Case(training, {}, ADULT_BINS | {"fnlwgt": list(range(50_000, 400_001, 50_000))}, held_out)
    training = training.drop(columns=["fnlwgt", "education_num"])
    facts = listed(training, ADULT_BINS)
    for name, (low, high) in ADULT_RANGES.items():
        facts[name] |= {"min": low, "max": high}
    return Case(training, facts, ADULT_BINS, held_out)


def nltcs(data: Path) -> Case:
    rows = pd.read_parquet(data / "nltcs/nltcs.parquet").astype(str)
    return Case(rows, listed(rows, {}))


def acs(data: Path) -> Case:
    rows = pd.read_csv(data / "acs_nist/national2019.csv", dtype=str)
    for name in ACS_BINS:
        rows[name] = pd.to_numeric(rows[name], errors="coerce")
    facts, dictionary = (
        listed(rows, ACS_BINS),
        json.loads((data / "acs_nist/data_dictionary.json").read_text()),
    )
    for name in ACS_BINS:
        facts[name] |= {
            end: value for end, value in dictionary[name].get("values", {}).items() if end in ("min", "max")
        }
    facts["POVPIP"]["max"], facts["WGTP"]["min"] = 501, 0
    return Case(rows, facts, ACS_BINS)


def wide(rows: int = 1_000_000, columns: int = 50) -> Case:
    """Made up, with only types declared. Each column follows two earlier ones; half are text, half numbers."""
    rng, hidden, table, bins = np.random.default_rng(5), [], {}, {}
    for number in range(columns):
        causes = [hidden[index] for index in rng.integers(len(hidden), size=2)] if hidden else []
        mixed = rng.normal(size=rows) + 0.7 * sum(causes)
        hidden.append(mixed / mixed.std())
        if number % 2:
            table[f"n{number}"] = np.round(np.exp(3 + hidden[-1]), 2)
            bins[f"n{number}"] = np.exp(3 + np.linspace(-2, 2, 9))
        else:
            edges = np.sort(rng.normal(size=rng.integers(1, 20)))
            table[f"t{number}"] = pd.Categorical.from_codes(
                np.searchsorted(edges, hidden[-1]), [*"abcdefghijklmnopqrst"]
            )
    return Case(pd.DataFrame(table), {}, bins)


def mean_distance(real: pd.DataFrame, synthetic: pd.DataFrame, ways: int) -> float:
    """The mean total variation distance over all marginals of so many coded columns."""
    sides = [np.ascontiguousarray(side.to_numpy().T) for side in (real, synthetic)]
    sizes, distances = np.maximum(*(side.max(axis=1) for side in sides)) + 1, []
    for scope in itertools.combinations(range(len(sizes)), ways):
        shape = sizes[list(scope)]
        ours, theirs = (
            np.bincount(np.ravel_multi_index([side[c] for c in scope], shape), minlength=shape.prod())
            / side.shape[1]
            for side in sides
        )
        distances.append(np.abs(ours - theirs).sum() / 2)
    return float(np.mean(distances))


def accuracy(training: pd.DataFrame, test: pd.DataFrame, categories: list[str]) -> float:
    """Of gradient boosting for Adult's income."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    model = HistGradientBoostingClassifier(
        categorical_features=[name for name in categories if name != "income"]
    )
    model.fit(training.drop(columns="income"), training["income"])
    return model.score(test.drop(columns="income"), test["income"])
