"""Relations as DuckDB SQL. Each has the column `person` beside its own."""

from dpcloak.engines.connection import identifier
from dpcloak.engines.render import render
from dpcloak.engines.snapshot import Snapshot
from dpcloak.plan.relation import Filter, Relation, Scan


def render_rows(relation: Relation, snapshot: Snapshot) -> str:
    match relation:
        case Scan(table, columns):
            selected = [f"{snapshot.person(table)} AS person"]
            selected += [f"{identifier(stored)} AS {render(column)}" for column, stored in columns]
            return f"SELECT {', '.join(selected)} FROM {snapshot.scan(table)} WHERE in_shard({snapshot.person(table)})"
        case Filter(source, condition):
            return f"SELECT * FROM ({render_rows(source, snapshot)}) WHERE {render(condition)}"
