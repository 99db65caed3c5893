"""Queries over the mall's tables, put together at random. Many mix people, and must be refused."""

from hypothesis import strategies as st

# Every source has the same six columns.
_TABLES = [
    "SELECT person, region, item, day, tip AS x, points AS n FROM t",
    "SELECT person, region, item, day, spend AS x, units AS n FROM t",
    "SELECT o.person, NULL::TEXT AS region, product AS item, placed AS day, quantity / 2 AS x, quantity AS n "
    "FROM orders AS o JOIN lines ON order_id = id",
    "SELECT person, home AS region, band AS item, DATE '2025-02-01' AS day, age * 1.5 AS x, age AS n FROM users",
]
_STEPS = [
    "SELECT * FROM ({a}) WHERE {test}",
    "SELECT DISTINCT * FROM ({a})",
    "SELECT person, region, item, day, {number} AS x, n FROM ({a})",
    "SELECT {who}, max(region) AS region, min(item) AS item, min(day) AS day, {fold}(x) AS x, count(*) AS n "
    "FROM ({a}) GROUP BY 1",
    "SELECT person, region, first(item) AS item, max(day) AS day, {fold}(x) AS x, sum(n) AS n FROM ({a}) GROUP BY 1, 2",
    "SELECT person, region, lag(item) OVER w AS item, day, {fold}(x) OVER w AS x, rank() OVER w AS n "
    "FROM ({a}) WINDOW w AS (PARTITION BY {match} ORDER BY day)",
    "SELECT * FROM ({a}) QUALIFY row_number() OVER (PARTITION BY {match} ORDER BY x) <= 2",
    "SELECT a.person, b.region, a.item, b.day, a.x - b.x AS x, b.n FROM ({a}) AS a {join} ({b}) AS b "
    "ON a.{match} = b.{match} AND a.day <= b.day",
    "SELECT * FROM ({a}) WHERE {match} {negated} IN (SELECT {match} FROM ({b}) WHERE {test})",
    "SELECT * FROM ({a}) AS a WHERE {negated} EXISTS (FROM ({b}) AS b WHERE b.{match} = a.{match} AND b.x > a.x)",
    "SELECT * FROM ({a}) AS a WHERE x >= (SELECT {fold}(x) FROM ({b}) AS b WHERE b.{match} = a.{match})",
    "SELECT person, zone AS region, item, day, x * tax AS x, n FROM ({a}) {join} regions ON name {compare} region",
    "SELECT person, region, tag AS item, day, x, n FROM ({a}) {join} tags ON product {compare} item",
    "FROM ({a}) {combine} FROM ({b})",
]
_WORDS = {
    "test": ["x > 1", "n % 2 = 0", "1 / x < 1", "item LIKE '%e%'", "region IS NULL OR month(day) < 3"],
    "number": ["x * n", "ln(x)", "CAST(item AS DOUBLE)", "coalesce(x, 1e300) * 10"],
    "who": ["person"] * 7 + ["n % 7 AS person"],
    "match": ["person"] * 7 + ["region"],
    "fold": ["sum", "avg", "max", "median", "stddev"],
    "join": ["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN"],
    "negated": ["", "NOT"],
    "compare": ["=", "<>"],
    "combine": ["UNION ALL", "UNION ALL", "UNION", "EXCEPT", "INTERSECT"],
}
_AGGREGATES = [
    "COUNT(*)",
    "COUNT(DISTINCT person)",
    "COUNT(DISTINCT item)",
    "COUNT(x) FILTER (WHERE n > 2)",
    "SUM(x)",
    "AVG(n)",
    "MEDIAN(x)",
    "QUANTILE_DISC(n, [0.05, 0.75])",
    "MAX(day)",
    "STDDEV(x)",
    "CORR(x, n)",
    "MODE(region)",
]
_GROUPINGS = [
    "",
    "GROUP BY region",
    "GROUP BY item",
    "GROUP BY n > 3, month(day)",
    "GROUP BY ROLLUP (region, item)",
]


def _step(sources):
    words = {name: st.sampled_from(choices) for name, choices in _WORDS.items()}
    return st.builds(str.format, st.sampled_from(_STEPS), a=sources, b=st.sampled_from(_TABLES), **words)


_sources = _step(_step(st.sampled_from(_TABLES)) | st.sampled_from(_TABLES))
queries = st.builds(
    "SELECT {} FROM ({}) {}".format,
    st.lists(st.sampled_from(_AGGREGATES), min_size=1, max_size=2, unique=True).map(", ".join),
    _sources,
    st.sampled_from(_GROUPINGS),
)
