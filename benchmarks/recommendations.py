"""What an unchanged recommender finds from substitute histories, beside true ones, flipped ones and popularity."""

import argparse
import runpy
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from cases import print_table

from dpcloak.local import Catalogue, Device

Service = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "recommend.py"))["Service"]
EPSILONS, FEWEST, SHOWN = (0.25, 0.5, 1, 2, 4, 8), 20, 10


def precision(histories: list[list[int]], recommend: Callable[[list[int]], list[int]]) -> str:
    """Of each history a fifth is hidden. The device leaves out what it has, and shows the first ten."""
    found = []
    for history in histories:
        hidden, known = set(history[: len(history) // 5]), history[len(history) // 5 :]
        shown = pd.Index(recommend(known)).difference(known, sort=False)[:SHOWN]
        found.append(100 * len(hidden.intersection(shown)) / SHOWN)
    return f"{np.mean(found):.1f} ± {np.std(found) / len(found) ** 0.5:.1f}"


def main(folder: Path) -> None:
    ratings, movies = (pd.read_parquet(folder / f"{name}.parquet") for name in ("ratings", "movies"))
    sizes, rng = ratings.groupby("user_id").movie_id.transform("size"), np.random.default_rng(0)
    private = (sizes >= FEWEST) & (ratings.user_id % 2 == 0)
    service = Service(movies, ratings[~private])
    viewers = [own.tolist() for _, own in ratings[private].groupby("user_id").movie_id]
    histories = [rng.permutation(own).tolist() for own in viewers]
    print(f"{len(viewers):,} viewers, with a median of {np.median([*map(len, viewers)]):g} films")

    def flipped(epsilon: float, history: list[int]) -> list[int]:
        flips = rng.random(len(service.ids)) < 1 / (1 + np.exp(epsilon))
        return service.ids[service.ids.isin(history) ^ flips].tolist()

    def by_epsilon(sent: Callable[[float, list[int]], list[int]]) -> list[str]:
        return [precision(histories, lambda own, e=e: service.recommend(sent(e, own))) for e in EPSILONS]

    with tempfile.TemporaryDirectory() as scratch:
        device = Device.create(scratch, total_epsilon=10**6, max_epsilon=max(EPSILONS))

        def substituted(categories: dict[int, list[str]]) -> list[str]:
            catalogue = Catalogue(categories, popularity=service.views)
            return by_epsilon(lambda e, own: device.substitute(catalogue, own, epsilon=e, fresh=True).value)

        rows = [
            ["Substitute, by the service's clusters", *substituted(service.clusters())],
            ["Substitute, by genres", *substituted(service.genres)],
            ["Randomised response for each film", *by_epsilon(flipped)],
        ]
    print_table(["Precision at 10, %", *(f"ε = {own}" for own in EPSILONS)], rows)
    baselines = (
        precision(histories, service.recommend),
        precision(histories, lambda _: [*service.views][:500]),
    )
    print_table(["The true history", "The most popular films"], [baselines])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)

    arguments = parser.parse_args()
    main(arguments.data / "movietweetings_100k")
