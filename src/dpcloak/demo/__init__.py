"""The demo's data and questions."""

from importlib.resources import files
from pathlib import Path

from dpcloak.errors import Error

CREDIT = (
    "Adult, an extract of the 1994 US census, by Barry Becker and Ronny Kohavi\n"
    "(UCI Machine Learning Repository, doi:10.24432/C5XW20, CC BY 4.0)."
)

_BY_RACE = "SELECT race, COUNT(*) AS people FROM adult GROUP BY race ORDER BY people DESC"
QUESTIONS = [
    ("How many people of each race are there?", _BY_RACE, "0.25"),
    (
        "Does education pay?",
        "SELECT education, COUNT(*) AS people,\n"
        "AVG(CASE WHEN income = '>50K' THEN 100 ELSE 0 END) AS percent_over_50k\n"
        "FROM adult GROUP BY education HAVING people > 500 ORDER BY percent_over_50k DESC LIMIT 6",
        "0.75",
    ),
    (
        "Where were immigrants born? Nobody listed the countries, so they are selected privately too.",
        "SELECT native_country, COUNT(*) AS people FROM adult\n"
        "WHERE native_country <> 'United-States' GROUP BY 1 ORDER BY 2 DESC LIMIT 5",
        "0.5",
    ),
    (
        "What are their capital gains? Nobody gave a range, so a cap is chosen privately.",
        "SELECT sex, SUM(capital_gain) AS gains FROM adult GROUP BY sex",
        "1",
    ),
    (
        "The first question again: the stored answer, free. New noise would cost again.",
        _BY_RACE,
        "0.25",
    ),
    ("One more?", "SELECT AVG(hours_per_week) FROM adult WHERE age > 85", "1"),
]


def write_workspace(folder: Path) -> None:
    names = ("dpcloak.toml", "adult.parquet")
    if any((folder / name).exists() for name in names):
        raise Error(f"{folder} holds a workspace already. Give the demo a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).write_bytes(files(__name__).joinpath(name).read_bytes())
