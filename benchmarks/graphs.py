"""Node classification from private embeddings, and the error of node-private degrees, through a workspace."""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from cases import print_table, workspace
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

import dpcloak

EPSILONS, DELTA, NO_NOISE = (1, 2, 4, 8), 1e-5, 1e6
ENDS = ["source", "target"]
LABELLED = {"cora": "Cora", "wiki": "Wiki", "blogcatalog": "BlogCatalog"}


@contextmanager
def by_edge(edges: pa.Table, nodes: int) -> Iterator[dpcloak.Workspace]:
    with workspace(edges, {end: {"min": 0, "max": nodes - 1} for end in ENDS}, ENDS) as place:
        file = place._folder.path / "dpcloak.toml"
        weaker = '[tables.t]\nunit = "edge"\nbudget = { epsilon = 1e9, delta = 0.1 }'
        file.write_text(file.read_text().replace("[tables.t]", weaker))
        place.amend_ledger()
        place.load()
        yield place


def accuracy(vectors: np.ndarray | None, labels: np.ndarray, seed: int) -> float:
    """Of logistic regression on half of the nodes, or of the commonest labels. A node gets as many as it has."""
    known, unknown = np.array_split(np.random.default_rng(seed).permutation(len(labels)), 2)
    if vectors is None:
        scores = np.tile(labels[known].sum(axis=0), (len(unknown), 1))
    else:
        model = OneVsRestClassifier(LogisticRegression(max_iter=500)).fit(vectors[known], labels[known])
        scores = model.predict_proba(vectors[unknown])
    truth = labels[unknown]
    picked = (-scores).argsort(axis=1).argsort(axis=1) < truth.sum(axis=1, keepdims=True)
    return 100 * (truth * picked).sum() / truth.sum()


def _classified(data: Path, name: str, runs: int) -> Iterator[list[str]]:
    listed = pq.read_table(data / name / "labels.parquet")
    node, label = (listed[column].to_numpy() for column in ("node", "label"))
    labels = np.zeros((node.max() + 1, label.max() + 1), int)
    labels[node, label] = 1
    majority = np.mean([accuracy(None, labels, seed) for seed in range(runs)])
    with by_edge(pq.read_table(data / name / "edges.parquet"), len(labels)) as place:
        for method in ("spectral", "ppgd"):
            cells, slowest = [], 0.0
            for epsilon in (*EPSILONS, NO_NOISE):
                found = []
                for seed in range(runs):
                    start = time.perf_counter()
                    made = place.release(
                        "graph", "t", method=method, epsilon=epsilon, delta=DELTA, fresh=True
                    )
                    slowest = max(slowest, time.perf_counter() - start)
                    found.append(accuracy(made.embedding, labels, seed))
                cells.append(f"{np.mean(found):.1f} ± {np.std(found):.1f}")
            yield [LABELLED[name], f"`{method}`", f"{majority:.1f}", *cells, f"{slowest:.0f} s"]


def embeddings(data: Path, runs: int) -> None:
    header = [
        "Graph",
        "Method",
        "Majority",
        *(f"ε = {epsilon}" for epsilon in EPSILONS),
        "No noise",
        "Slowest",
    ]
    print_table(header, (row for name in LABELLED for row in _classified(data, name, runs)))


def degrees(data: Path, runs: int) -> None:
    edges = pq.read_table(data / "ego_facebook" / "edges.parquet")
    nodes = np.bincount(np.bincount(np.concatenate([edges[end].to_numpy() for end in ENDS])))
    truth = nodes[::-1].cumsum()[::-1][1:]

    def errors(release: dpcloak.Graph) -> list[float]:
        found = release.table["at_least"].to_numpy()
        size = max(len(found), len(truth)) + 1
        gaps = np.pad(found, (0, size - len(found))) - np.pad(truth, (0, size - len(truth)))
        octaves = np.diff(gaps[np.minimum(2 ** np.arange(size.bit_length() + 1), size) - 1])
        sizes = abs(release.edges.value / len(edges) - 1), np.abs(gaps).max(), np.abs(octaves).sum()
        return [len(found), *(100 * np.divide(sizes, [1, truth[0], truth[0]]))]

    with workspace(edges, {}, ENDS) as place:
        found = (
            [errors(place.release("graph", "t", epsilon=epsilon, fresh=True)) for _ in range(7 * runs)]
            for epsilon in EPSILONS
        )
        print_table(
            ["ε", "Limit", "Edges, %", "At least each degree, %", "Histogram, %"],
            ([epsilon, *np.median(own, axis=0)] for epsilon, own in zip(EPSILONS, found, strict=True)),
        )


def main() -> None:
    parts = {part.__name__: part for part in (embeddings, degrees)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=[*parts])
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name](arguments.data, arguments.runs)


if __name__ == "__main__":
    main()
