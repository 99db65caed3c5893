"""The FROM clause as a relation of people's rows."""

from sqlglot import exp

from dpcloak.catalog.model import Catalog, find_name
from dpcloak.errors import choices_hint
from dpcloak.plan.expression import column
from dpcloak.plan.relation import Relation, Scan
from dpcloak.sql.parse import Node, Refusal, allow_only
from dpcloak.sql.scope import Facts, Named, Scope


def bind_source(select: Node, catalog: Catalog, facts: Facts) -> tuple[Relation, Scope]:
    clause = select.args.get("from_")
    if clause is None:
        raise Refusal(select, f"The query needs a FROM clause. Tables: {', '.join(catalog.tables)}.")
    node = clause.this
    if not isinstance(node, exp.Table) or not isinstance(node.this, exp.Identifier):
        raise Refusal(node, f"A query can read only a table of dpcloak.toml: {', '.join(catalog.tables)}.")
    allow_only(node, "this", "alias")
    name = find_name(node.name, catalog.tables)
    if name is None:
        raise Refusal(
            node, f"There is no table {node.name} in dpcloak.toml. {choices_hint(node.name, catalog.tables)}"
        )
    table = catalog.tables[name]
    if table.public:
        raise Refusal(node, f"The table {name} is public and needs no protection. Read its file directly.")
    if node.args.get("alias"):
        allow_only(node.args["alias"], "this")
    columns = {
        stored: column(f"c{len(facts.declared) + i}", c.type)
        for i, (stored, c) in enumerate(table.columns.items())
    }
    facts.declared |= {columns[stored]: declared for stored, declared in table.columns.items()}
    if table.person_column:
        facts.persons.add(columns[table.person_column])
    scope = Scope(tuple(Named(node.alias_or_name, stored, expr) for stored, expr in columns.items()))
    return Scan(name, tuple((expr, stored) for stored, expr in columns.items())), scope
