"""Every method of histograms, maps, series and vectors on real data, through a workspace, with no caps given."""

import argparse
from collections.abc import Callable, Iterator
from datetime import date, datetime
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from cases import EPSILONS, by_value, print_table, rms, workspace

import dpcloak

Scorer = Callable[[object], float]
WORLD = {"lat": {"min": -90, "max": 90}, "lon": {"min": -180, "max": 180}}
STATES = {"min": 20, "max": 50}, {"min": -130, "max": -60}


def named(kind: str, *left_out: str) -> list[str]:
    return [m["name"] for m in dpcloak.methods() if m["kind"] == kind and m["name"] not in left_out]


def scores(
    place: dpcloak.Workspace, kind: str, method: str, runs: int, *scorers: Scorer, **options: object
) -> list:
    """For each ε, each scorer's median over the runs."""
    made = [
        [
            place.release(kind, "t", method=method, epsilon=epsilon, delta=1e-6, fresh=True, **options)
            for _ in range(runs)
        ]
        for epsilon in EPSILONS
    ]
    return [np.median([scorer(release) for release in own]) for scorer in scorers for own in made]


def headed(first: str, *names: str) -> list[str]:
    return [first, *(f"{name}, ε = {epsilon}" for name in names for epsilon in EPSILONS)]


def histograms(data: Path, runs: int) -> None:
    rows = duckdb.sql(
        f"SELECT customer_id, floor(dollar_value * 10)::BIGINT AS dimes FROM '{data}/cdnow/purchases.parquet'"
    ).to_arrow_table()
    truth = np.bincount(rows["dimes"].to_numpy())[:4096]
    low, high = np.sort(np.random.default_rng(0).integers(4096, size=(2, 2000)), axis=0)

    def gaps(release: dpcloak.Histogram) -> np.ndarray:
        cells = release.table.drop_null()
        return np.bincount(cells["dimes"].to_numpy(), cells["count"].to_numpy(), 4096) - truth

    def ranges(release: dpcloak.Histogram) -> float:
        sums = np.append(0, gaps(release).cumsum())
        return rms(sums[high + 1] - sums[low])

    with workspace(rows, {"dimes": {"min": 0, "max": 4095}}, "customer_id") as place:
        found = (
            [f"`{m}`", *scores(place, "histogram", m, runs, ranges, lambda r: rms(gaps(r)), columns="dimes")]
            for m in named("histogram")
        )
        print_table(headed("Histogram", "Ranges", "Cells"), found)


def _boxes(points: np.ndarray, count: int, sides: tuple[float, float]) -> np.ndarray:
    """(south, west, north, east) around random points."""
    rng = np.random.default_rng(0)
    halves = np.exp(rng.uniform(*np.log(sides), (count, 1))) / 2
    centres = points[rng.integers(len(points), size=count), :2] + rng.uniform(-1, 1, (count, 2)) * halves
    return np.hstack([centres - halves, centres + halves])


def _inside(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    return ((box[:2] <= points) & (points <= box[2:])).all(axis=1)


def maps(data: Path, runs: int) -> None:
    rows = pq.read_table(data / "gowalla/checkins.parquet", columns=["user_id", "lat", "lon"])
    points = np.array(rows.columns[1:]).T
    boxes = _boxes(points, 200, (0.1, 30))
    truth = np.array([_inside(points, box).sum() for box in boxes])

    def error(release: dpcloak.Map) -> float:
        return 100 * rms([release.count(tuple(box)).value for box in boxes] - truth) / len(points)

    with workspace(rows, WORLD, "user_id") as users, workspace(rows.drop_columns("user_id"), WORLD) as visits:
        found = (
            [
                f"`{m}`",
                *(
                    s
                    for place in (users, visits)
                    for s in scores(place, "map", m, runs, error, lat="lat", lon="lon")
                ),
            ]
            for m in named("map", "onthemap")
        )
        print_table(headed("Map, % of all rows", "Users", "Check-ins"), found)


def flows(data: Path, runs: int) -> None:
    airports = f"'{data}/nycflights13/airports.parquet'"
    rows = duckdb.sql(
        f"SELECT tailnum, a.lat, a.lon, b.lat AS to_lat, b.lon AS to_lon FROM '{data}/nycflights13/flights.parquet' "
        f"JOIN {airports} a ON a.faa = dest JOIN {airports} b ON b.faa = origin WHERE tailnum IS NOT NULL"
    ).to_arrow_table()
    points = np.array(rows.columns[1:3]).T
    boxes = _boxes(points, 200, (5, 30))
    truth = np.array([_inside(points, box).sum() for box in boxes])

    def error(release: dpcloak.Map) -> float:
        return 100 * rms([release.count(tuple(box)).value for box in boxes] - truth) / len(points)

    names = ("lat", "lon", "to_lat", "to_lon")
    with workspace(rows, dict(zip(names, STATES * 2, strict=True)) | {"tailnum": {}}, "tailnum") as place:
        found = (
            [f"`{m}`", *scores(place, "map", m, runs, error, **{n: n for n in names})]
            for m in ("auto", "onthemap")
        )
        print_table(headed("Pairs, % of all rows", "Aircraft"), found)


def _series_cases(data: Path) -> Iterator[tuple[pa.Table, dict, str, dict, np.ndarray]]:
    rows = duckdb.sql(
        "SELECT household_id, TIMESTAMP '2018-10-29' + to_minutes(slot::INT * 15) AS time, kwh "
        f"FROM '{data}/smart_meter_swiss/readings.parquet'"
    ).to_arrow_table()
    truth = duckdb.sql(
        "SELECT sum(kwh) FROM rows GROUP BY date_trunc('hour', time) ORDER BY min(time)"
    ).to_arrow_table()
    span = {"time": {"min": datetime(2018, 10, 29), "max": date(2018, 12, 16)}}
    yield rows, span, "household_id", {"value": "kwh", "every": "hour"}, truth[0].to_numpy()
    rows = duckdb.sql(
        f"SELECT customer_id, date::DATE AS time FROM '{data}/cdnow/purchases.parquet'"
    ).to_arrow_table()
    truth = duckdb.sql("SELECT count(*) FROM rows GROUP BY time ORDER BY time").to_arrow_table()
    yield (
        rows,
        {"time": {"min": date(1997, 1, 1), "max": date(1998, 6, 30)}},
        "customer_id",
        {},
        truth[0].to_numpy(),
    )


def series(data: Path, runs: int) -> None:
    found = {method: [] for method in named("series", "spatial")}
    for rows, facts, person, options, truth in _series_cases(data):
        with workspace(rows, facts, person) as place:
            for method, own in found.items():
                target = truth.cumsum() if method == "running-total" else truth

                def error(release: dpcloak.Series, target: np.ndarray = target) -> float:
                    return 100 * rms(release.table["value"].to_numpy() - target) / target.mean()

                own += scores(place, "series", method, runs, error, time="time", **options)
    print_table(
        headed("Series, % of the mean", "Meters", "CDNOW"), ([f"`{m}`", *own] for m, own in found.items())
    )


def spatial(data: Path, runs: int) -> None:
    rows = pq.read_table(data / "gowalla/checkins.parquet", columns=["trajectory_id", "hour", "lat", "lon"])
    ranges = [(0, 24), (-90, 90), (-180, 180)]
    truth = np.histogramdd(np.array(rows.columns[1:]).T, (24, 32, 32), ranges)[0].ravel()

    def error(release: dpcloak.Series) -> float:
        return rms(release.table.drop_null()["value"].to_numpy() - truth)

    with workspace(rows, WORLD | {"hour": {"min": 0, "max": 23}}, "trajectory_id") as place:
        options = {"time": "hour", "by": "lat,lon", "bins": 32}
        found = (
            [f"`{m}`", *scores(place, "series", m, runs, error, **options)]
            for m in ("auto", "laplace", "spatial")
        )
        print_table(headed("Series by place", "Weekly trajectories"), found)


def vectors(data: Path, runs: int) -> None:
    stored = np.load(data / "har_windows/har.npz")
    signals = stored["x"].transpose(0, 2, 1).reshape(len(stored["x"]), -1).astype(np.float64)
    rows, facts = (
        pa.table({"user_id": stored["user_id"], "signal": [*signals]}),
        {"signal": {"min": -4, "max": 4}},
    )

    def mean(release: dpcloak.Vectors) -> float:
        return rms(release.mean - signals.mean(axis=0))

    with (
        workspace(rows, facts, "user_id") as users,
        workspace(rows.drop_columns("user_id"), facts) as windows,
    ):
        found = (
            [f"`{m}`", *(s for p in (users, windows) for s in scores(p, "vectors", m, runs, mean))]
            for m in named("vectors", "dppro")
        )
        print_table(
            headed(f"Mean, whose entries are about {rms(signals.mean(axis=0)):.2f}", "Users", "Windows"),
            found,
        )

        def covariance(release: dpcloak.Vectors) -> float:
            truth = np.cov(release.project(signals).T)
            return rms(release.covariance - truth) / rms(truth)

        print_table(
            headed("Covariance, relative", "Windows"),
            [["`moments`", *scores(windows, "vectors", "moments", runs, covariance)]],
        )
    pairs = np.random.default_rng(0).integers(len(signals), size=(500, 2))
    truth = ((signals[pairs[:, 0]] - signals[pairs[:, 1]]) ** 2).sum(axis=1)
    with by_value(pa.table({"id": range(len(signals)), "signal": [*signals]}), facts) as place:
        found = scores(
            place,
            "vectors",
            "dppro",
            runs,
            lambda r: rms([r.squared_distance(*p).value for p in pairs] - truth),
            with_ids=True,
        )
        print_table(
            headed(f"Squared distances of about {truth.mean():.0f}", "One value"), [["`dppro`", *found]]
        )


def main() -> None:
    parts = {part.__name__: part for part in (histograms, maps, flows, series, spatial, vectors)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--only", nargs="+", choices=parts, default=[*parts])
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name](arguments.data, arguments.runs)


if __name__ == "__main__":
    main()
