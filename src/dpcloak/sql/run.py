"""One query, from text to answer."""

from dpcloak.answer import Answer
from dpcloak.curator.curator import Curator, Session
from dpcloak.plan.price import Offer
from dpcloak.sql.finish import finish
from dpcloak.sql.measure import measure
from dpcloak.sql.parse import normalised, parse, placed
from dpcloak.sql.planner import plan_query
from dpcloak.sql.select import bind_query


def run_query(curator: Curator, sql: str, offer: Offer, *, max_rows: int | None, fresh: bool) -> Answer:
    catalog = curator.snapshot.catalog
    with placed(sql):
        tree = parse(sql)
        query = bind_query(tree, catalog)
        replay_key = curator.replay_key([normalised(tree), list(query.finish.outputs), str(max_rows)], offer)
        if not fresh and (stored := curator.replay(replay_key)):
            return stored
        plan = plan_query(query, catalog, offer, max_rows)

    def method(session: Session) -> Answer:
        measured = measure(plan, session)
        return finish(plan, measured, session.receipt())

    return curator.release({"kind": "query", "sql": sql}, replay_key, plan.terms, method)
