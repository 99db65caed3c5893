-- people's own rows
SELECT * FROM t

-- `spend` would show people's own values
SELECT spend FROM t

-- `item` would show people's own values
SELECT item, COUNT(*) FROM t GROUP BY region

-- `spend` would show people's own values
SELECT region, COUNT(*) FROM t GROUP BY region ORDER BY spend

-- `person` would show people's own values
SELECT COUNT(*) FROM t HAVING person = 7

-- is one person
SELECT person, COUNT(*) FROM t GROUP BY person

-- asks nothing
SELECT 1 FROM t

-- only a table of dpcloak.toml
SELECT COUNT(*) FROM read_csv('dpcloak.toml')

-- There is no table
SELECT COUNT(*) FROM 'dpcloak.toml'

-- not supported
SELECT COUNT(*) FROM information_schema.tables

-- Only SELECT
COPY t TO 'rows.csv'

-- Only SELECT
DROP TABLE t

-- one SELECT statement
SELECT COUNT(*) FROM t; SELECT 1

-- read_text() is not supported
SELECT SUM(length(read_text('dpcloak.toml'))) FROM t

-- random() is not supported
SELECT COUNT(*) FROM t WHERE random() < 0.5

-- repeat() is not supported
SELECT COUNT(*) FROM t WHERE length(repeat(item, 1000000000)) > 0

-- error() is not supported
SELECT COUNT(*) FROM t WHERE CASE WHEN person = 7 THEN error('here') END

-- Did you mean lower?
SELECT COUNT(lowr(item)) FROM t

-- Did you mean spend?
SELECT SUM(spnd) FROM t

-- use single quotes
SELECT COUNT(*) FROM t WHERE region = "north"

-- curly quotes
SELECT COUNT(*) FROM t WHERE region = ‘north’

-- never closed
SELECT COUNT(*) FROM t WHERE region = 'north

-- At line 3
SELECT COUNT(*)
FROM t WHERE AND

-- Write the date itself
SELECT COUNT(*) FROM t WHERE day > current_date

-- Write dates as
SELECT COUNT(*) FROM t WHERE day > '01/02/2025'

-- mixes a whole number with text
SELECT COUNT(*) FROM t WHERE item = 12

-- needs a number
SELECT SUM(item) FROM t

-- is not a condition
SELECT COUNT(*) FROM t WHERE units

-- written in the query
SELECT COUNT(*) FROM t WHERE item LIKE region

-- does not take 3 arguments
SELECT SUM(abs(tip, 1, 2)) FROM t

-- cannot be run
SELECT COUNT(*) FROM t WHERE regexp_matches(item, '(')

-- cannot be run
SELECT strftime(seen, '%Q'), COUNT(*) FROM t GROUP BY 1

-- use HAVING
SELECT COUNT(*) FROM t WHERE COUNT(*) > 1

-- aggregate cannot stand here
SELECT SUM(COUNT(*)) FROM t

-- MAX is not supported
SELECT MAX(spend) FROM t

-- COUNT(DISTINCT person)
SELECT COUNT(DISTINCT item) FROM t

-- not supported
SELECT SUM(spend) OVER () FROM t

-- not supported
SELECT COUNT(*) FROM t WHERE spend > (SELECT AVG(spend) FROM t)

-- not supported
SELECT COUNT(*) FROM t WHERE person IN (SELECT person FROM t LIMIT 1)

-- not supported
SELECT COUNT(*) FROM t AS a JOIN t AS b ON a.region = b.region

-- only a table of dpcloak.toml
SELECT COUNT(*) FROM (SELECT * FROM t LIMIT 10)

-- not supported
SELECT COUNT(*) FROM t TABLESAMPLE 10 PERCENT

-- not supported
SELECT region, COUNT(*) FROM t GROUP BY ROLLUP (region)

-- plain SELECT
SELECT COUNT(*) FROM t UNION ALL SELECT COUNT(*) FROM t

-- no item 3
SELECT region, COUNT(*) FROM t GROUP BY 3

-- whole number
SELECT COUNT(*) FROM t LIMIT -1

-- possible groups
SELECT date_trunc('hour', seen), floor(spend), units, COUNT(*) FROM t GROUP BY 1, 2, 3
