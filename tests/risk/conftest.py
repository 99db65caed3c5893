import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

FIRST = ["Ada", "Bo", "Chidi", "Dévi", "Eleni", "Farouk", "Gus", "Hana", "Ivo", "Jun", "Kalinda", "Leopold"]
LAST = ["Abara", "Brandt", "Costa", "Dang", "Ek", "Fontaine", "Gill", "Haddad", "Ito", "Jovanovic", "Kask"]


@pytest.fixture(scope="session")
def patients():
    """Made up, with one row a person."""
    rng, size = np.random.default_rng(0), 1500
    first, last = rng.choice(FIRST, size), rng.choice(LAST, size)
    plain = [f"{a}.{b}".lower().replace("é", "e") for a, b in zip(first, last, strict=True)]
    return pa.table(
        {
            "patient_id": np.arange(size) + 5000,
            "name": [f"{a} {b}" for a, b in zip(first, last, strict=True)],
            "contact": [f"{own[0]}{'*' * (len(own) - 2)}{own[-1]}@example.org" for own in plain],
            "age": pa.array(rng.integers(18, 90, size), mask=rng.random(size) < 0.02),
            "sex": rng.choice(["f", "m"], size),
            "postcode": [f"0{own}" for own in rng.integers(1000, 1060, size)],
            "bill": rng.gamma(2, 100, size).round(2),
            "diagnosis": rng.choice(["flu", "asthma", "gout"], size, p=[0.5, 0.3, 0.2]),
        }
    )


@pytest.fixture
def file(patients, tmp_path):
    pyarrow.csv.write_csv(patients, tmp_path / "patients.csv")
    return tmp_path / "patients.csv"
