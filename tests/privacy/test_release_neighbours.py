"""Neighbour replay for every method in the registry."""

import tempfile
from pathlib import Path

import pyarrow as pa
import pytest
from harness.people import HEAVY, row
from harness.replay import Leak, check_neighbours
from hypothesis import given, settings
from hypothesis import strategies as st
from support import make_workspace, shop_rows, table_of

import dpcloak
from dpcloak.curator.private_records import PrivateMarginals
from dpcloak.engines import records, snapshot

each_method = pytest.mark.parametrize("method", dpcloak.methods(), ids=lambda m: f"{m['kind']}-{m['name']}")
DEFAULT = dpcloak.methods()[0]


def pair_with(folder, added, **settings):
    rows = shop_rows(150)
    if settings:
        rows = rows.set_column(0, "person", pa.array(range(rows.num_rows), pa.int64()))
    more = pa.concat_tables([table_of([visit | {"person": -5} for visit in added]), rows])
    return [
        make_workspace(Path(folder) / name, table, **settings) for name, table in (("a", rows), ("b", more))
    ]


def check(pair, method, **options):
    options = {"epsilon": 30, "delta": 1e-5, "method": method["name"], "fresh": True} | options

    def released(workspace):
        stages = []
        release = workspace.release(method["kind"], "t", progress=stages.append, **options)
        return [release, stages, release.table.to_pylist()]

    check_neighbours(*(lambda w=w: released(w) for w in pair))


@pytest.fixture(scope="module")
def heavy(tmp_path_factory):
    return pair_with(tmp_path_factory.mktemp("heavy"), HEAVY)


@each_method
@pytest.mark.parametrize("options", [{}, {"delta": 0, "exclude": "item"}], ids=["gaussian", "pure"])
def test_a_person_with_many_odd_rows_shows_only_through_noise(heavy, method, options):
    check(heavy, method, **options)


@each_method
def test_nor_does_one_with_a_single_row(tmp_path, method):
    check(pair_with(tmp_path, HEAVY[:1], one_row_per_person=True), method)


def test_nor_with_steering_and_rules_on_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "ROWS_PER_SHARD", 100)
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    options = {"target": "member", "marginals": ["region,units,member"], "impossible": "tip > 4 AND member"}
    check(pair_with(tmp_path, HEAVY), DEFAULT, **options)


@settings(max_examples=6)
@given(st.lists(row, min_size=1, max_size=12), st.sampled_from([0.05, 30]))
def test_nor_does_any_person(added, epsilon):
    with tempfile.TemporaryDirectory() as folder:
        check(pair_with(folder, added), DEFAULT, epsilon=epsilon)


@each_method
def test_the_steps_add_up_to_the_price(heavy, method):
    receipt = (
        heavy[0]
        .release(method["kind"], "t", method=method["name"], epsilon=1, delta=0, exclude="item")
        .receipt
    )
    assert sum(step["epsilon"] for step in receipt.steps) == pytest.approx(1, abs=1e-6)


def test_the_harness_catches_rows_that_are_not_weighted(heavy, monkeypatch):
    counted = records._counted
    monkeypatch.setattr(records, "_counted", lambda cells, weights, size: counted(cells, None, size))
    with pytest.raises(Leak, match="beyond its sensitivity"):
        check(heavy, DEFAULT)


def test_the_harness_catches_a_score_that_moves_too_far(heavy, monkeypatch):
    error = PrivateMarginals._error
    monkeypatch.setattr(PrivateMarginals, "_error", lambda *args: 5 * error(*args))
    with pytest.raises(Leak, match="scores moved"):
        check(heavy, DEFAULT)
