"""A zoo's animals report the carrots that they eat, and the keeper learns totals but never who ate what.

Run it with `python examples/zoo.py`. The animals and their appetites are made up.
"""

import random
import tempfile

import pyarrow as pa

import dpcloak

APPETITES = {"rabbit": 3, "goat": 6, "donkey": 12, "elephant": 40}


def diary() -> pa.Table:
    """A row for each animal and each day on which it reported."""
    rng = random.Random(1)
    rows = []
    for animal in range(800):
        species = rng.choices(list(APPETITES), weights=[8, 5, 3, 1])[0]
        for day in rng.sample(range(1, 8), k=rng.randint(1, 7)):
            carrots = round(rng.gammavariate(4, APPETITES[species] / 4))
            rows.append({"animal": animal, "species": species, "day": day, "carrots": carrots})
    # One glutton would give herself away in an exact total. The cap on each animal hides her.
    rows += [{"animal": 800, "species": "goat", "day": day, "carrots": 900} for day in range(1, 8)]
    return pa.Table.from_pylist(rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        zoo = dpcloak.Workspace.create(
            folder,
            {"diary": diary()},
            person="animal",
            total_epsilon=4,
            # Known without reading the diary. Nobody says how many carrots or days an animal may have.
            columns={"diary": {"species": {"values": list(APPETITES)}}},
        )
        questions = [
            ("How many animals reported?", "SELECT COUNT(DISTINCT animal) AS animals FROM diary", 0.25),
            ("How many carrots went in all?", "SELECT SUM(carrots) AS carrots FROM diary", 1),
            ("Who has the appetite?", "SELECT species, AVG(carrots) AS a_day FROM diary GROUP BY species", 2),
            (
                "Did animal 800 overeat?",
                "SELECT COUNT(*) AS days FROM diary WHERE animal = 800 AND carrots > 99",
                0.5,
            ),
            ("And on Sunday?", "SELECT SUM(carrots) FROM diary WHERE day = 7", 1),
        ]
        for question, sql, epsilon in questions:
            print(f"\n{question}")
            try:
                print(zoo.query(sql, epsilon=epsilon))
            except dpcloak.BudgetExceeded as refusal:
                print(refusal)


if __name__ == "__main__":
    main()
