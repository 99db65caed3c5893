"""Relations in which every row belongs to exactly one person and is computed from that person's rows alone.

Each relation carries its person beside its named columns, where no expression can overwrite it.
"""

from dataclasses import dataclass

from dpcloak.catalog.model import Catalog
from dpcloak.plan.expression import Expr


@dataclass(frozen=True)
class Scan:
    table: str
    columns: tuple[tuple[Expr, str], ...]
    """Each output column, with its name in the catalog."""


@dataclass(frozen=True)
class Filter:
    source: "Relation"
    condition: Expr


Relation = Scan | Filter


def has_one_row_per_person(relation: Relation, catalog: Catalog) -> bool:
    """Worked out from the relation itself wherever it is needed, so that it cannot outlive its cause."""
    match relation:
        case Scan(table):
            return catalog.tables[table].one_row_per_person
        case Filter(source):
            return has_one_row_per_person(source, catalog)
