"""A film service that runs the library `implicit` unchanged, and a viewer who sends it only a substitute history.

Run it with `python examples/recommend.py FOLDER`, where the folder has MovieTweetings (Dooms, De Pessemier and Martens)
as `ratings.parquet` with user_id and movie_id, and `movies.parquet` with movie_id, title and genres.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from scipy import sparse
from scipy.cluster.vq import kmeans2
from threadpoolctl import threadpool_limits

from dpcloak.local import Catalogue, Device


class Service:
    """It has learned from people who share their histories openly, and knows nothing of privacy."""

    def __init__(self, movies: pd.DataFrame, shared: pd.DataFrame) -> None:
        self.ids = pd.Index(movies.movie_id)
        self.genres = dict(zip(self.ids, movies.genres.fillna("").str.split("|"), strict=True))
        self.views = shared.movie_id.value_counts().to_dict()
        seen = pd.factorize(shared.user_id)[0], self.ids.get_indexer(shared.movie_id)
        with threadpool_limits(1, "blas"):
            self._model = AlternatingLeastSquares(factors=16, regularization=100, alpha=10, random_state=0)
            self._model.fit(self._matrix(*seen), show_progress=False)

    def clusters(self, count: int = 16) -> dict[int, list[str]]:
        """Films that the same people see. As categories, these say more about taste than genres do."""
        factors = self._model.item_factors
        directions = factors / np.linalg.norm(factors, axis=1, keepdims=True).clip(1e-9)
        found = kmeans2(directions, count, minit="++", seed=0)[1]
        return {film: [f"cluster {own}"] for film, own in zip(self.ids, found, strict=True)}

    def _matrix(self, people: np.ndarray, films: np.ndarray) -> sparse.csr_matrix:
        shape = people.max(initial=0) + 1, len(self.ids)
        return sparse.csr_matrix((np.ones(len(films), np.float32), (people, films)), shape)

    def recommend(self, history: list[int], count: int = 500) -> list[int]:
        """A long list that may repeat the history, since a viewer has not seen the films in a substitute."""
        row = self._matrix(np.zeros(len(history), int), self.ids.get_indexer(history))
        best, _ = self._model.recommend(
            0, row, count, filter_already_liked_items=False, recalculate_user=True
        )
        return self.ids[best].tolist()


def main(folder: Path) -> None:
    ratings, movies = (pd.read_parquet(folder / f"{name}.parquet") for name in ("ratings", "movies"))
    viewer = ratings.user_id.value_counts().index[20]
    history = ratings.movie_id[ratings.user_id == viewer].tolist()
    service = Service(movies, ratings[ratings.user_id != viewer])
    catalogue = Catalogue(service.clusters(), popularity=service.views)  # which the service publishes

    with tempfile.TemporaryDirectory() as ledger:  # a real device keeps its ledger
        device = Device.create(ledger, total_epsilon=3)
        report = device.substitute(catalogue, history, epsilon=1)

    print(f"The viewer has seen {len(history)} films, and sends {len(report.value)}. {report.guarantee}")
    titles = movies.set_index("movie_id").title
    for name, sent in (("the substitute", report.value), ("the true history", history)):
        unseen = [film for film in service.recommend(sent) if film not in history]  # on the device
        print(f"\nFrom {name}:", *titles[unseen[:5]], sep="\n  ")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
