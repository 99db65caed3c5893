"""Every release method. `dpcloak methods` prints this list, and the privacy tests walk it."""

from dataclasses import asdict, dataclass
from typing import Any

from dpcloak.errors import Error, choices_hint


@dataclass(frozen=True)
class Method:
    kind: str
    name: str
    unit: str
    default: bool
    reference: str


METHODS = (
    Method(
        "synthetic",
        "aim",
        "person",
        True,
        "McKenna, Mullins, Sheldon and Miklau 2022, AIM: An Adaptive and Iterative Mechanism for Differentially "
        "Private Synthetic Data",
    ),
    Method("synthetic", "mst", "person", False, "McKenna, Miklau and Sheldon 2021, Winning the NIST Contest"),
    Method(
        "synthetic",
        "independent",
        "person",
        False,
        "Dwork, McSherry, Nissim and Smith 2006, Calibrating Noise to Sensitivity in Private Data Analysis",
    ),
)


def methods() -> list[dict[str, Any]]:
    """The list that `dpcloak methods --format json` prints."""
    return [asdict(method) for method in METHODS]


def find_method(kind: str, name: str | None) -> Method:
    """Without a name, the kind's default."""
    of_kind = {method.name: method for method in METHODS if method.kind == kind}
    if not of_kind:
        raise Error(f"There is no release kind {kind}. {choices_hint(str(kind), (m.kind for m in METHODS))}")
    if name is None:
        return next(method for method in of_kind.values() if method.default)
    if str(name).lower() not in of_kind:
        raise Error(f"There is no method {name} for {kind}. Choose from: {', '.join(of_kind)}.")
    return of_kind[name.lower()]
