"""The accuracy of trained models on people whom they have not seen."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cases import print_table
from image_data import DELTA, NETWORKS, arrays, workspace_of
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import dpcloak

FLIGHTS = ["tailnum", "month", "hour", "carrier", "origin", "dest", "distance", "dep_delay", "arr_delay"]


def on_images(data: Path, scratch: Path, name: str, epsilon: float) -> list[list[object]]:
    images, labels, new, truth = arrays(data, name)
    workspace, rows = workspace_of(scratch / name, images, labels), []
    options = {"target": "label", "epsilon": epsilon, "delta": DELTA}
    start, module = time.process_time(), NETWORKS["CNN"]()
    score = workspace.train(module, "t", progress=lambda _: None, **options).score
    seconds = time.process_time() - start
    with torch.no_grad():
        right = module(torch.tensor(new)[:, None] / 255).argmax(1).numpy() == truth
    rows.append([name, epsilon, "`train`, CNN", 100 * right.mean(), 100 * score.value, seconds])
    start, model = time.process_time(), workspace.release("model", "t", **options)
    seconds = time.process_time() - start
    right = model.predict(new)["prediction"].to_numpy() == truth
    return [*rows, [name, epsilon, "`release model`", 100 * right.mean(), 100 * model.score.value, seconds]]


def on_a_table(
    folder: Path, old: pd.DataFrame, new: pd.DataFrame, target: str, runs: int, **who: object
) -> list[object]:
    """Nothing is declared."""
    workspace = dpcloak.Workspace.create(folder, {"t": old}, total_epsilon=100, total_delta=0.01, **who)
    classifies, found = not pd.api.types.is_numeric_dtype(old[target]), []

    def figure(predicted: object) -> float:
        truth = new[target].to_numpy()
        return 100 * np.mean(predicted == truth) if classifies else np.abs(predicted - truth).mean()

    for _ in range(runs):
        start = time.process_time()
        model = workspace.release("model", "t", target=target, epsilon=1, delta=DELTA, fresh=True)
        seconds, score = time.process_time() - start, model.score.value * (100 if classifies else 1)
        found.append([figure(model.predict(new)["prediction"].to_numpy()), score, seconds])
    inputs = pd.concat([old, new]).drop(columns=[target, who.get("person")], errors="ignore")
    inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes(exclude="number"), "category"))
    peer = (HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor)()
    plain = figure(peer.fit(inputs[: len(old)], old[target]).predict(inputs[len(old) :]))
    same = figure(old[target].mode()[0] if classifies else old[target].median())
    return [f"`{model.method}`", *np.mean(found, axis=0), plain, same]


def tables(data: Path, scratch: Path) -> list[list[object]]:
    adult = pd.read_csv(data / "adult" / "adult.csv")
    flights = pd.read_parquet(data / "nycflights13" / "flights.parquet", columns=FLIGHTS).dropna()
    unseen = flights.tailnum.isin(flights.tailnum.unique()[::5])
    return [
        [
            "Adult: income, % right",
            *on_a_table(scratch / "a", adult[:32_561], adult[32_561:], "income", 5, one_row_per_person=True),
        ],
        [
            "Flights: delay, minutes off",
            *on_a_table(scratch / "f", flights[~unseen], flights[unseen], "arr_delay", 3, person="tailnum"),
        ],
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["tables", "mnist", "fashion"])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only in (None, "tables"):
            header = [
                "At ε = 1",
                "Method",
                "New rows",
                "Its own score",
                "CPU seconds",
                "Boosted trees, not private",
                "One answer for all",
            ]
            print_table(header, tables(arguments.data, Path(scratch)))
        cases = [own for own in (("mnist", 2), ("fashion", 3)) if arguments.only in (None, own[0])]
        print_table(
            ["Data", "ε", "Model", "Test accuracy, %", "Its own score", "CPU seconds"],
            (row for case in cases for row in on_images(arguments.data, Path(scratch), *case)),
        )
