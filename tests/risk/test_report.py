import json
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import make_mall, mall_tables

from dpcloak import Error
from dpcloak.risk import report, source
from dpcloak.risk.masks import given_away


@pytest.fixture(scope="module")
def found(patients):
    return report(patients)


def test_columns_are_sorted(found):
    roles = ["direct identifier"] * 3 + ["quasi-identifier"] * 3 + ["other"] * 2
    assert [own["role"] for own in found["columns"]] == roles
    assert found["anonymity"]["sensitive"][0]["column"] == "diagnosis"


def test_uniqueness_is_exact_and_the_best_pair_is_found(found, patients):
    for own in [found["uniqueness"], *found["combinations"]]:
        sizes = Counter(zip(*patients.select(own["columns"]).to_pydict().values(), strict=True)).values()
        assert own["unique"] == pytest.approx([*sizes].count(1) / 1500)
        assert own["chance"] == pytest.approx(len(sizes) / 1500)
    assert next(own for own in found["combinations"] if len(own["columns"]) == 2)["columns"] == [
        "age",
        "postcode",
    ]


def test_a_name_gives_away_a_masked_email(found, patients):
    [own] = found["masked"]
    name = next(row["name"] for row in patients.to_pylist() if row["contact"] == own["example"][0])
    assert (own["column"], own["from"], own["fits"]) == ("contact", ["name"], 1) and own["by_chance"] < 0.1
    assert own["example"][1] == f"{name.lower().replace(' ', '.').replace('é', 'e')}@example.org"
    unrelated = patients.set_column(1, "name", patients["name"][::-1])
    assert given_away(unrelated)[0]["from"] == []


def test_attacks_succeed_on_raw_rows_and_stay_within_what_epsilon_allows(found):
    shown = found["demonstrations"]
    assert shown["question"] == "Is diagnosis “flu”?" and shown["anonymity"]["k"] >= 10
    linkage = shown["linkage"]
    assert linkage["raw"]["members"] > 0.9 > 0.6 > linkage["raw"]["outsiders"]
    assert linkage["raw"]["singled_out"] > 0.7 and linkage["anonymised"]["singled_out"] == 0
    assert linkage["private"]["members"] < 0.58 < linkage["anonymised"]["members"]
    for own in (shown["differencing"], shown["reconstruction"]):
        assert own["raw"]["members"] == 1 and own["majority"] == 0.5
        assert own["private"]["members"] < own["bound"] == pytest.approx(0.731, abs=1e-3)


def test_the_attacks_do_work_where_epsilon_protects_nobody(patients):
    shown = report(patients[:400], epsilon=10**5)["demonstrations"]
    assert min(shown[name]["private"]["members"] for name in ("differencing", "reconstruction")) > 0.95


def test_it_counts_people_and_not_rows(patients):
    once, often = (report(patients.take(np.repeat(np.arange(40), n)), person="patient_id") for n in (1, 9))
    assert often["uniqueness"] == once["uniqueness"] and (often["people"], often["rows"]) == (40, 360)
    assert often["demonstrations"] is None and "No attack was tried" in often["warnings"][-1]
    sums = [next(own for own in each["sensitivity"] if own["column"] == "bill") for each in (once, often)]
    assert sums[1]["local"] == pytest.approx(9 * sums[0]["local"]) and sums[1]["global"] is None


def test_a_second_file_is_linked_and_checked(patients, tmp_path):
    register = patients[:300].select(["name", "age", "postcode"]).rename_columns(["Name", "AGE", "postcode"])
    pq.write_table(register, tmp_path / "register.parquet")
    found = report(patients, against=tmp_path / "register.parquet")
    pairs = [*zip(patients["age"].to_pylist(), patients["postcode"].to_pylist(), strict=True)]
    assert found["second_file"]["linked_rows"] == sum(pairs.count(own) == 1 for own in pairs[:300])
    assert found["second_file"]["right"] == 1 > found["demonstrations"]["linkage"]["raw"]["members"] > 0.8
    assert found["demonstrations"]["linkage"]["targets"] == pytest.approx(300, abs=3)
    with pytest.raises(Error, match="none of the columns"):
        report(patients, against=pa.table({"years": [1]}))


def test_a_table_brings_its_people_and_ranges_and_nothing_is_charged(tmp_path):
    tables = mall_tables(40)
    workspace = make_mall(tmp_path, tables)
    before = workspace.history()
    users, lines = (report(name, workspace=workspace, k=40) for name in ("users", "lines"))
    ages = tables["users"]["age"].drop_null().to_numpy()
    moves = [abs(np.delete(ages, n).mean() - ages.mean()) for n in range(len(ages))]
    found = [
        own[side] for own in users["sensitivity"] if own["column"] == "age" for side in ("local", "global")
    ]
    assert found == pytest.approx([ages.max(), 100, max(moves), 50])
    assert lines["people"] <= 40 < lines["rows"] and workspace.history() == before


def test_values_stay_text_in_a_page_that_only_the_owner_can_read(cli, patients, tmp_path):
    evil = "<script>alert(1)</script>"
    rows = (
        patients[:200]
        .select(["age", "sex"])
        .append_column(f"{evil} result", pa.array([evil, "<img src=x>"] * 100))
    )
    pq.write_table(rows, tmp_path / "r.parquet")
    result = cli("risk", "r.parquet", "--out", "r.html", "--format", "json")
    tags, parser, page = set(), HTMLParser(), (tmp_path / "r.html").read_text()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(page)
    assert not tags & {"script", "img", "link"} and "&lt;img src=x&gt;" in page and "http" not in page
    assert json.loads(result.stdout)["people"] == 200 and (tmp_path / "r.html").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "columns",
    [
        {"a": [1]},
        {"name": ["x", "y"]},
        {"a": [None] * 60, "b": [1.5, None] * 30, "c": [True] * 59 + [False]},
        {"a": [1e308, -1e308, 5.0] * 30, "b": [2**62, -(2**62)] * 45},
    ],
)
def test_odd_tables_get_a_report(cli, tmp_path, columns):
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    assert cli("risk", "t.parquet", "--out", "t.json").stdout
    assert json.loads((tmp_path / "t.json").read_text())["people"] == len(next(iter(columns.values())))
    cli("risk", "t.parquet", "--out", "t.html")


def test_bad_requests_are_refused(cli, file, monkeypatch):
    assert "Did you mean postcode" in cli("risk", file, "--quasi", "age,post code", code=2).stderr
    assert "There is no file" in cli("risk", "none.csv", code=2).stderr
    assert ".html or .json" in cli("risk", file, "--out", "r.pdf", code=2).stderr
    monkeypatch.setattr(source, "MOST_CELLS", 100)
    assert "more than 100 cells" in cli("risk", file, code=2).stderr


def test_a_persons_rows_together_single_them_out(cli, tmp_path):
    visits = [(person, day) for person in range(1, 32) for day in range(5) if person >> day & 1]
    pq.write_table(
        pa.table(dict(zip(("who", "day"), zip(*visits, strict=True), strict=True))), tmp_path / "t.parquet"
    )
    assert "together single out 100%" in cli("risk", "t.parquet", "--person", "who", "--quasi", "day").stdout
